// out[i] = log softmax(logits[i] / temperature)[tokens[i]], and optionally each row's likeliest
// tokens with theirs.
//
// Shapes       logits is as for nbk_argmax. out is [rows] of f32, f16 or bf16, and tokens is [rows]
//              of i32 or i64.
// Tokens       A negative one is padding, and gives 0. One past the vocabulary is NBK_FAULT_INDEX
//              (see exec.h), and with a status word gives 0 too.
// Top tokens   The n greatest logits in descending order, the lower token first on a tie. Masked
//              tokens come last. n is at most the vocabulary, and at most 1,024.
// Temperature  One that is not above 0, NaN included, counts as 1, so a greedy row has the model's
//              own probabilities. No top-k, top-p or min-p is applied.
// Not finite   -infinity gives -infinity, and logits of +infinity share all the probability. Faults
//              are as for nbk_argmax. If the call runs, NaN counts as -infinity.
// Precision    f32, rounded once to the output. The exponentials are summed exactly, as multiples
//              of 2^(b - 63) for a vocabulary of b bits, which is 2^-46 for 128,256.
// Same bits    A row's results depend on its own logits and temperature only, and a token has the
//              same bits in both outputs if their formats are equal. The CPU's differ from a GPU's
//              in the last bits.
// Strides      Any, and any alignment. The outputs overlap nothing.
// Workspace    None.
#ifndef NIBKERN_KERNELS_SAMPLING_LOGPROBS_LOGPROBS_H
#define NIBKERN_KERNELS_SAMPLING_LOGPROBS_LOGPROBS_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/status.h>
#include <nibkern/tensor/view.h>

NBK_BEGIN_C

// NULL pointers are absent. The two outputs come together.
typedef struct nbk_logprobs_options {
  uint32_t struct_size;          // sizeof(nbk_logprobs_options)
  uint32_t flags;                // None yet.
  const nbk_view *temperature;   // [rows] of f32, f16 or bf16. 1 if absent.
  const nbk_view *top_tokens;    // Written: [rows, n] of i32 or i64.
  const nbk_view *top_logprobs;  // Written: [rows, n] of f32, f16 or bf16.
} nbk_logprobs_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_logprobs(const nbk_exec *exec, const nbk_view *out, const nbk_view *logits,
                                const nbk_view *tokens, const nbk_logprobs_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_SAMPLING_LOGPROBS_LOGPROBS_H
