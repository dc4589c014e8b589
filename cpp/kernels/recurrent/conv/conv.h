// The short causal convolution of Qwen3.5, Kimi Linear, LFM2 and Mamba. For each channel:
//
//   out[t] = activation(bias + sum over i of weight[i] * x[t - (width - 1) + i])
//
// Inputs before a request's first token come from its state, which holds the last width - 1 of
// them, the oldest first. recurrent.h has the rules for slots, padding and faults.
//
// Shapes     x and out are [tokens, channels], each of f32, f16 or bf16.
// Strides    Any, and any alignment. `out` and the states share no element with any other view. A
//            GPU is fastest where channels are contiguous in x, `out` and the states.
// Precision  f32: one FMA for each weight, from the bias and the oldest input on, rounded once to
//            `out`; overflow gives infinity. The CPU's exponential differs from a GPU's in the last
//            bits.
// Same bits  A token's result and the state after it depend only on the inputs up to it: not on how
//            its request is cut into calls, the batch, slots or strides. A NaN's payload may vary.
// Limits     A width from 1 to 4.
// Workspace  None.
#ifndef NIBKERN_KERNELS_RECURRENT_CONV_CONV_H
#define NIBKERN_KERNELS_RECURRENT_CONV_CONV_H

#include <nibkern/kernels/recurrent/recurrent.h>
#include <nibkern/tensor/exec.h>

NBK_BEGIN_C

// `exec` may be NULL, for the defaults.
NBK_API nbk_status nbk_causal_conv(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                                   const nbk_conv *conv, const nbk_state_batch *batch);

NBK_END_C

#endif  // NIBKERN_KERNELS_RECURRENT_CONV_CONV_H
