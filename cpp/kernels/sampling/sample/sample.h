// Draws a token from softmax(logits / temperature) for each row, after min-p, top-k and top-p in
// that order, which is vLLM's.
//
// Shapes       logits and out are as for nbk_argmax. Every other view is [rows], and is read where
//              the op runs; a stride of 0 gives all rows one value. seeds and positions are i32 or
//              i64, and are widened with their sign.
// Temperature  One that is not above 0, NaN included, gives nbk_argmax's result.
// Min-p        Keeps a token if it is at least min_p times as likely as the likeliest: if its logit
//              is at least greatest + temperature * ln(min_p), in f32. A min_p that is not above 0
//              keeps all, and one above 1 counts as 1.
// Top-k        Keeps a token if fewer than k logits are greater. A k of 0 or less keeps all.
// Top-p        Of those, keeps a token if the greater ones have less than p of their probability.
//              The greatest always stays, and a p of 1 or more, or NaN, keeps all.
// Ties         So at each cut, equal logits all stay.
// Not finite   -infinity is never drawn, and logits of +infinity share all the probability. Faults
//              are as for nbk_argmax.
// Draw         A token's mass is exp((logit - greatest) / temperature) in f32, rounded to a
//              multiple of 2^-32; sums of masses are exact. With u the 64 bits at offset
//              4 * position of the seed's stream (see fill.h), the result is the first token at
//              which the kept masses add up to more than u / 2^64 of their total.
// Same bits    A row's token depends on its own logits, settings, seed and position only. The CPU's
//              exponential and logarithm differ from a GPU's in the last bits, so rarely their
//              tokens do.
// Strides      Any, and any alignment. `out` overlaps nothing.
// Workspace    None.
#ifndef NIBKERN_KERNELS_SAMPLING_SAMPLE_SAMPLE_H
#define NIBKERN_KERNELS_SAMPLING_SAMPLE_SAMPLE_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/status.h>
#include <nibkern/tensor/view.h>

NBK_BEGIN_C

// NULL pointers are absent.
typedef struct nbk_sample_options {
  uint32_t struct_size;         // sizeof(nbk_sample_options)
  uint32_t flags;               // None yet.
  const nbk_view *temperature;  // f32, f16 or bf16. 1 if absent.
  const nbk_view *top_k;        // i32 or i64.
  const nbk_view *top_p;        // f32, f16 or bf16.
  const nbk_view *min_p;        // f32, f16 or bf16.
} nbk_sample_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_sample(const nbk_exec *exec, const nbk_view *out, const nbk_view *logits,
                              const nbk_view *seeds, const nbk_view *positions,
                              const nbk_sample_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_SAMPLING_SAMPLE_SAMPLE_H
