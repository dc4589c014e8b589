// Applies a sparse bias, the three penalties and a grammar's mask to logits. With x a logit and c
// the times that its token is in the request's output, the steps are vLLM's, in its order:
//
//   1. x += bias
//   2. x = x > 0 ? x / repetition : x * repetition, if the token is in the prompt or the output
//   3. x -= frequency * c, and then x -= presence, if c > 0
//   4. x = -infinity, if the token's bit in the mask is clear
//
// Shapes     logits and out are [rows, vocabulary], each of f32, f16 or bf16. The vocabulary is at
//            most 2^30.
// Slots      What belongs to a request lies in tables with an entry for each slot. Row i uses entry
//            slots[i], or with no `slots` entry i. A row with a negative slot gets only the mask.
// History    A slot's prompt, and then its output. Row i sees the first lengths[i] tokens, so the
//            rows of speculated tokens can share a history that ends in the drafts. A negative
//            token is padding. A history has up to 2^30 columns.
// Bias       A list of up to 2^30 tokens, each with a value. A negative token is padding, and of a
//            token's several entries the last one counts.
// Mask       Token t is allowed if bit t % 32 of word t / 32 is set, as in XGrammar and llguidance.
//            Tokens past the last word are masked.
// Precision  f32, with the frequency's step fused, and rounded once to `out`; overflow gives
//            infinity. The CPU and a GPU give the same bits. NaN stays NaN, unless it is masked.
// Faults     These are NBK_FAULT_INDEX (see exec.h): a token past the vocabulary in the bias or in
//            what a row sees of the history, which is then skipped; and a slot past the tables, a
//            length outside the history or a negative prompt length, whose row gets only the mask.
//            On a GPU with no status word, such a row is all NaN.
// Strides    Any, and any alignment. `out` may be exactly logits, and otherwise overlaps nothing.
// Workspace  None.
#ifndef NIBKERN_KERNELS_SAMPLING_ADJUST_LOGITS_ADJUST_LOGITS_H
#define NIBKERN_KERNELS_SAMPLING_ADJUST_LOGITS_ADJUST_LOGITS_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/status.h>
#include <nibkern/tensor/view.h>

NBK_BEGIN_C

// NULL pointers are absent. Indices are i32 or i64, and floats f32, f16 or bf16.
typedef struct nbk_adjust_logits_options {
  uint32_t struct_size;   // sizeof(nbk_adjust_logits_options)
  uint32_t flags;         // None yet.
  const nbk_view *slots;  // [rows] of indices. It needs a history or a bias.

  // The next five need a history, and a history needs a penalty.
  const nbk_view *history;         // [slots, columns] of indices.
  const nbk_view *lengths;         // [rows] of indices. All the columns if absent.
  const nbk_view *prompt_lengths;  // [slots] of indices. If absent, all of the history is output.
  const nbk_view *repetition;      // [slots] of floats. One that is not above 0 counts as 1.
  const nbk_view *frequency;       // [slots] of floats.
  const nbk_view *presence;        // [slots] of floats.

  const nbk_view *bias_tokens;  // [slots, n] of indices.
  const nbk_view *bias;         // [slots, n] of floats. It comes with bias_tokens.

  const nbk_view *mask;  // [rows, words] of i32 or u32.
} nbk_adjust_logits_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_adjust_logits(const nbk_exec *exec, const nbk_view *out,
                                     const nbk_view *logits,
                                     const nbk_adjust_logits_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_SAMPLING_ADJUST_LOGITS_ADJUST_LOGITS_H
