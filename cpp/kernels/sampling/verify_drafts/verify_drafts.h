// Verifies speculated tokens. Request b gains the counts[b] tokens of `out` from query_starts[b]
// on: its accepted drafts, and one more. Its other rows of `out` follow a rejected draft, and are
// void.
//
// Shapes       logits, out, seeds, positions and the settings are as for nbk_sample, with an
//              element for each row. drafts is [rows], query_starts [batch + 1] and counts [batch],
//              each of i32 or i64. Request b has the rows from query_starts[b] up to the next.
// Drafts       drafts[i] is the token proposed for the choice that row i makes, so it was the input
//              of row i + 1. A negative one is no draft, as in a request's last row.
// Counts       A request ends with its first row where out[i] is not drafts[i], or else with its
//              last. One with no rows has a count of 0.
// Exact        With no draft distribution, and in any greedy row or row with no draft, out[i] is
//              nbk_sample's token. So a request gains the very tokens that it would without drafts.
// Rejection    With one, let p be nbk_sample's distribution and q the draft's. Of the four words at
//              offset 4 * position of the seed's stream, u is the third and v the fourth, over
//              2^32. The draft x is accepted if u * q(x) < p(x). Otherwise v draws from max(p - q,
//              0), or from p if nothing is left of that. The tokens then have p's distribution, if
//              the drafts have q's. nbk_sample uses the first two words, so it may draw the drafts
//              with the same seeds and positions.
// Faults       Those of nbk_argmax, also in the rows of a draft distribution that are used. A draft
//              past the vocabulary is NBK_FAULT_INDEX (see exec.h), and counts as none. So are
//              query_starts outside the rows or out of order, and that request's count is 0.
// Same bits    A row's token depends on its own inputs only. The CPU and a GPU differ as for
//              nbk_sample.
// Strides      Any, and any alignment. The outputs overlap nothing.
// Workspace    None.
#ifndef NIBKERN_KERNELS_SAMPLING_VERIFY_DRAFTS_VERIFY_DRAFTS_H
#define NIBKERN_KERNELS_SAMPLING_VERIFY_DRAFTS_VERIFY_DRAFTS_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/status.h>
#include <nibkern/tensor/view.h>

NBK_BEGIN_C

// NULL pointers are absent.
typedef struct nbk_verify_drafts_options {
  uint32_t struct_size;         // sizeof(nbk_verify_drafts_options)
  uint32_t flags;               // None yet.
  const nbk_view *temperature;  // This and the next three are as in nbk_sample_options.
  const nbk_view *top_k;
  const nbk_view *top_p;
  const nbk_view *min_p;
  // At most one of these gives q. It has the shape of logits, in f32, f16 or bf16. Only sampled
  // rows that have a draft are read. Each is clamped to [0, 1] and rounded to a multiple of 2^-32,
  // and q is its share of the row's sum. A row of zeros counts as having no draft distribution.
  const nbk_view *draft_probs;
  // q is what nbk_sample makes of them with the row's settings.
  const nbk_view *draft_logits;
} nbk_verify_drafts_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_verify_drafts(const nbk_exec *exec, const nbk_view *out,
                                     const nbk_view *counts, const nbk_view *logits,
                                     const nbk_view *drafts, const nbk_view *query_starts,
                                     const nbk_view *seeds, const nbk_view *positions,
                                     const nbk_verify_drafts_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_SAMPLING_VERIFY_DRAFTS_VERIFY_DRAFTS_H
