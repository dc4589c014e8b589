// A mixture of experts. For token t, and its j-th choice e = ids[t, j]:
//
//   h = activation(x[t] * gate[e]^T + gate_bias[e]) * (x[t] * up[e]^T + up_bias[e])
//   y[j] = h * down[e]^T + down_bias[e]
//   out[t] = (the sum of weights[t, j] * y[j], in the order of j) + residual[t]
//
// If `up` is not a gated stack, h = activation(x[t] * up[e]^T + up_bias[e]). Each option that is
// absent is left out. The norm, the activations and `limit` are those of nbk_matmul.
//
// Shapes     x is [T, K], out [T, N], ids and weights [T, k], for any T and k up to 64. `up` has
//            matrices of [W, K], and `down` as many of [N, W]. For k = 0, ids and weights may be
//            NULL.
// Formats    x is f16 or bf16, and stacks that are not quantized are the same. ids are i32 or i64.
//            `out`, `weights` and each optional view is f16, bf16 or f32.
// Ids        A negative id is padding, and is skipped with its weight. So is the id of an expert
//            that another rank holds. A token may name an expert more than once. An id of
//            `all_experts` or more is a fault (see exec.h). With a status word it is skipped, and
//            without one a GPU makes the token's row NaN.
// Stacks     All tables of a stack must equal its first, and an expert's gate and up must have
//            equal group indices. If a token takes an expert that breaks this, the CPU refuses the
//            call. On a GPU it is a fault, and that token's row is NaN.
// Precision  As nbk_matmul's, with h rounded to x's format. y and the sum are f32.
// Same bits  A row of `out` depends on that token's x, ids, weights, shared gate and residual only.
// Strides    Any, and any alignment. `out` overlaps nothing, but may be exactly the residual, x or
//            both.
// Workspace  Needed on the CPU too. It grows with T * (k + shared_experts), until that is 65,536 on
//            a GPU or 2,048 on the CPU.
#ifndef NIBKERN_KERNELS_MOE_MOE_H
#define NIBKERN_KERNELS_MOE_MOE_H

#include <nibkern/kernels/common/activation.h>
#include <nibkern/kernels/moe/stack/stack.h>

NBK_BEGIN_C

// NULL pointers are absent.
typedef struct nbk_moe_options {
  uint32_t struct_size;       // sizeof(nbk_moe_options)
  uint32_t flags;             // None yet.
  const nbk_view *gate_bias;  // [E, W], for a gated stack
  const nbk_view *up_bias;    // [E, W]
  const nbk_view *down_bias;  // [E, N]
  const nbk_view *residual;   // [T, N]
  const nbk_view *norm;       // [K]
  // [T]: a shared expert's weight is the sigmoid of this, instead of 1.
  const nbk_view *shared_gate;
  float epsilon;  // Finite and not negative; 0 without a norm.
  float limit;    // For a gated stack. See activation.h.
  nbk_activation activation;
  // The stacks' last experts, up to 64, have no ids. Every token takes them, after its own choices.
  int32_t shared_experts;
  // The stacks' other experts have the ids from `first_expert` on, out of `all_experts` in the
  // model. 0 for that means that no id follows theirs.
  int32_t first_expert;
  int32_t all_experts;
} nbk_moe_options;

// The workspace for any call with T up to `tokens` and k up to `choices`. It may have any alignment
// and contents.
NBK_API nbk_status nbk_moe_workspace(uint64_t *bytes, int64_t tokens, int64_t choices,
                                     const nbk_stack *up, const nbk_stack *down,
                                     const nbk_moe_options *options);

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_moe(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                           const nbk_view *ids, const nbk_view *weights, const nbk_stack *up,
                           const nbk_stack *down, const nbk_moe_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_MOE_MOE_H
