// Attention of new tokens to a paged KV cache that already holds them. For one query head and the
// tokens j that its query sees, with K and V of KV head (query head / ratio of the head counts):
//
//   score[j] = soft_cap * tanh(scale * q . k[j] / soft_cap) + slope * (j - position)
//   total    = exp(sink) + sum of exp(score[j])
//   out      = sum of exp(score[j]) * v[j] / total,   lse = log(total)
//
// Each option that is absent is left out. Query i of a request's n is at position length - n + i,
// and sees the tokens up to its own. One that sees none gives zeros, and an lse of -infinity or its
// sink.
//
// Shapes     q is [tokens, query heads, K's head size] of f16 or bf16, and out is [tokens, query
//            heads, V's head size] of f16, bf16 or f32. The caches agree in pages, page size and
//            heads, which divide the query heads. A head size is a multiple of 8, up to 576 for K
//            and 512 for V. Only K may have a tail or NBK_CACHE_HADAMARD. The caches may share
//            memory: in MLA, V is a view of the first 512 elements of K.
// Strides    Any, and any alignment. Outputs share no element with any other view.
// Precision  Scores and sums are f32, and past its range give infinity or NaN. A finite result
//            saturates in `out`. A GPU rounds to 11 bits:
//            - each exp(score) * scale of V, with fewer bits below 2^-27 of V's largest scale, and
//              to 8 bits for a bf16 V;
//            - each zero point, as counted from the least code, which keeps whole codes exact;
//            - with other zero points or several groups in a head, each value of the cache, with
//              fewer bits in a group whose scale is below 2^-12 of the head's largest (sooner for
//              the small values of fp8);
//            - with NBK_CACHE_HADAMARD, each element of the rotated q.
//            If K has a tail, a GPU instead rounds each code * scale of K, and of an f8_e4m3 V, to
//            bf16, and treats them as it does a bf16 cache.
// Same bits  With a given number of heads, a token's results depend only on its query, its position
//            and the cached values that it sees. They are the same in one prefill, in any chunking
//            of it, as one of several speculated tokens and as a decode step. They do not depend on
//            the batch, the pages' places or size, the table's form, strides, memory that V shares
//            with K, `max_length`, the workspace or launch overlap. Under a mask they may also
//            depend on which of the request's tokens are new. A NaN's payload may vary. The CPU has
//            its own order of summation.
// Unused     A token that a query does not see cannot reach its results, even with an infinity or
//            NaN in K, V, their scales or zero points. A slot that no query sees may hold anything,
//            as may a table entry past a request's length or before all of its queries' windows.
// Indices    These are faults (see exec.h), unless q has no tokens. With a status word:
//            - A request whose length or indptr is negative, or more than the table or `max_length`
//              allows, is empty.
//            - The tokens of a page that the cache lacks are left out.
//            - A request whose query_starts are outside q or in the wrong order has no queries, and
//              the rows of requests that then overlap are unspecified.
//            Without one, a GPU gives NaN for the bad request's queries, or those that see the bad
//            page. Bad query_starts make NaN of the requests on either side, and of all padding.
// Limits     2^30 tokens in a request, 2^30 for tokens * query heads, 2^30 requests and 2^31 - 1
//            pages.
// Workspace  Optional. A GPU keeps partial sums there, to spread a few long requests over the card.
//            With less or none it spreads them less. The call leaves it undefined.
#ifndef NIBKERN_KERNELS_ATTENTION_ATTENTION_H
#define NIBKERN_KERNELS_ATTENTION_ATTENTION_H

#include <nibkern/kernels/common/cache.h>

NBK_BEGIN_C

enum {
  // lse = log2(total).
  NBK_ATTENTION_LSE_BASE_2 = 1,
  // Every query sees all of its request's tokens, as for a prefix whose result is merged with the
  // rest. With a window, it sees those less than `window` away on either side. It goes with neither
  // slopes nor a mask.
  NBK_ATTENTION_NOT_CAUSAL = 2,
  // A promise that no kernel still in flight writes the table's pages, lengths or indptr or the
  // query_starts, or clears the status word. With NBK_EXEC_OVERLAP they are then used while earlier
  // kernels are running.
  NBK_ATTENTION_CONSTANT_TABLE = 4,
  // For nbk_append_attention, a promise that no kernel still in flight writes the cached tokens
  // that the call reads, cos, sin, the norms' weights or the sinks. With NBK_EXEC_OVERLAP they may
  // then be fetched while earlier kernels are running. nbk_attention accepts it and gains nothing.
  NBK_ATTENTION_CONSTANT_CACHE = 8,
};

// NULL pointers and zeros are absent.
typedef struct nbk_attention_options {
  uint32_t struct_size;  // sizeof(nbk_attention_options)
  uint32_t flags;
  // [batch + 1] of i32 or i64: request b has the tokens of q from query_starts[b] up to the next.
  // Tokens of no request are padding: zeros, with an lse of -infinity. Without it, the requests
  // have tokens / batch each.
  const nbk_view *query_starts;
  const nbk_view *sinks;   // [query heads] of f32, f16 or bf16.
  const nbk_view *slopes;  // Likewise, for ALiBi.
  const nbk_view *lse;     // An output: [tokens, query heads] of f32.
  int64_t window;          // The most tokens that a query sees, its own included.
  // The longest request, where that is less than the table could hold. It saves workspace.
  int64_t max_length;
  float scale;     // Positive and finite. By default 1 / sqrt(K's head size).
  float soft_cap;  // From 1e-30 to 1e30.
  // [tokens, words] of i32 or u32, for trees of speculation and spans that see each other. Bit
  // j % 32 of word j / 32 says whether the query sees new token j of its request, which may come
  // after it. New tokens past the last word are seen as without a mask, as are all older ones. A
  // window still hides the tokens before it.
  const nbk_view *mask;
  // Shaped as `out`, of f32, f16 or bf16. `out` is multiplied by its sigmoid, with the bits that
  // nbk_gate would then give. Padding stays zeros.
  const nbk_view *gate;
} nbk_attention_options;

// The workspace that gives full speed to this call, and to any with fewer tokens, requests or table
// entries. It is under 256 MB, and may have any alignment and contents. Views are checked as for
// the call, but their data is not read.
NBK_API nbk_status nbk_attention_workspace(uint64_t *bytes, const nbk_view *q,
                                           const nbk_cache *k_cache, const nbk_cache *v_cache,
                                           const nbk_page_table *table,
                                           const nbk_attention_options *options);

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_attention(const nbk_exec *exec, const nbk_view *out, const nbk_view *q,
                                 const nbk_cache *k_cache, const nbk_cache *v_cache,
                                 const nbk_page_table *table, const nbk_attention_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_ATTENTION_ATTENTION_H
