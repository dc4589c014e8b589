// nbk_cache_append and then nbk_attention, as one op:
//
//   nbk_cache_append(exec, k_cache, v_cache, k, v, slots, append_options);
//   nbk_attention(exec, out, q, k_cache, v_cache, table, attention_options);
//
// Its results and faults are theirs, bit for bit, and their headers apply. A GPU can then run a
// decode step of a small batch as one kernel.
//
// Arguments  Whatever the two take. To attend with the rotated queries, pass rope->q_out as `q`.
//            With `v` NULL, only K is stored, and v_cache is just read: in MLA it is a view of K.
//            The caches, and so both parts, are on one device.
// Refusals   Both parts are checked before anything is written or launched. A message's "options"
//            is whichever of the two has the field that it names.
// Faults     If both parts find one and there is no status word, the message may name either.
// Workspace  That of nbk_attention_workspace.
#ifndef NIBKERN_KERNELS_ATTENTION_APPEND_ATTENTION_APPEND_ATTENTION_H
#define NIBKERN_KERNELS_ATTENTION_APPEND_ATTENTION_APPEND_ATTENTION_H

#include <nibkern/kernels/attention/attention.h>
#include <nibkern/kernels/attention/kv_cache/append/append.h>

NBK_BEGIN_C

// It writes `out`, the caches and the options' outputs. `exec` and either options may be NULL, for
// the defaults.
NBK_API nbk_status nbk_append_attention(const nbk_exec *exec, const nbk_view *out,
                                        const nbk_cache *k_cache, const nbk_cache *v_cache,
                                        const nbk_view *k, const nbk_view *v, const nbk_view *slots,
                                        const nbk_view *q, const nbk_page_table *table,
                                        const nbk_cache_append_options *append_options,
                                        const nbk_attention_options *attention_options);

NBK_END_C

#endif  // NIBKERN_KERNELS_ATTENTION_APPEND_ATTENTION_APPEND_ATTENTION_H
