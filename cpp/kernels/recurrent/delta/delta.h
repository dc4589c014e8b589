// The gated delta rule: the linear attention of Qwen3.5 and Qwen3-Next, and Kimi's KDA. Each V head
// has a state S of [V, K], and takes q and k from K head (V head / ratio of the head counts). For
// each token of a request in turn:
//
//   q = scale * q / sqrt(q . q + 1e-6),   k = k / sqrt(k . k + 1e-6)
//   g = -exp(a_log) * softplus(a + dt_bias)
//   S = S * exp(g)                        with one g for the head, or one for each column
//   S = S + sigmoid(b) * (v - S k) k^T
//   o = S q
//
// `out` is o, or with the gated norm: norm * o / sqrt(mean(o^2) + epsilon) * activation(z).
// recurrent.h has the rules for slots, padding and faults.
//
// Shapes     q and k are [tokens, K heads, K], and v and out [tokens, V heads, V]. b is [tokens,
//            V heads]. So is a, or for KDA [tokens, V heads, K]. All are of f32, f16 or bf16, the
//            same for q, k and v. The K heads divide the V heads.
// States     [slots, V heads, V, K], of f32 only: a narrower state would be rounded between calls
//            and not within one, so that results would depend on where a request is cut.
// Strides    Any, and any alignment, so the inputs may be slices of one projection. `out` and the
//            states share no element with any other view.
// Precision  f32. o is rounded to out's format, also where the norm then reads it, and the norm's
//            result once more; overflow gives infinity.
// Same bits  A token's result and the state after it depend only on the start state and the inputs
//            up to it. They are the same in one prefill, in any chunking of it, as one of several
//            speculated tokens and as a decode step. They do not depend on the batch, slots,
//            strides or launch overlap. A NaN's payload may vary. The CPU has its own order of
//            summation.
// Limits     K and V from 1 to 256, and from 1 to 65,536 heads.
// Workspace  None.
#ifndef NIBKERN_KERNELS_RECURRENT_DELTA_DELTA_H
#define NIBKERN_KERNELS_RECURRENT_DELTA_DELTA_H

#include <nibkern/kernels/recurrent/conv/conv.h>

NBK_BEGIN_C

enum {
  // A promise that no kernel still in flight writes the states that this call starts from. With
  // NBK_EXEC_OVERLAP they may then be read while earlier kernels are running.
  NBK_DELTA_CONSTANT_STATES = 1,
};

// NULL pointers and zeros are absent. Views are of f32, f16 or bf16.
typedef struct nbk_delta_rule_options {
  uint32_t struct_size;  // sizeof(nbk_delta_rule_options)
  uint32_t flags;
  const nbk_view *a_log;    // [V heads]. Without it, a is g itself.
  const nbk_view *dt_bias;  // The shape of one token of a. It needs a_log.
  // A convolution of q, k and v before all else, with the bits of nbk_causal_conv into their own
  // format. Its channels are those of q, then k, then v, and it has as many slots as `states`.
  const nbk_conv *conv;
  // The gated norm takes all four of these, or none.
  const nbk_view *norm;       // [V]
  const nbk_view *z;          // [tokens, V heads, V]
  nbk_activation activation;  // NBK_ACTIVATION_SILU or NBK_ACTIVATION_SIGMOID.
  float epsilon;              // Positive and finite.
  float scale;                // Positive and finite. By default 1 / sqrt(K).
  uint32_t reserved;          // 0
} nbk_delta_rule_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_delta_rule(const nbk_exec *exec, const nbk_view *out, const nbk_view *states,
                                  const nbk_view *q, const nbk_view *k, const nbk_view *v,
                                  const nbk_view *a, const nbk_view *b,
                                  const nbk_state_batch *batch,
                                  const nbk_delta_rule_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_RECURRENT_DELTA_DELTA_H
