// out = activation(gate) * up, element by element, with nbk_matmul's activations.
//
// Shapes     All three are [rows, columns], each of f32, f16 or bf16.
// Precision  f32, rounded once to `out`; overflow gives infinity. The CPU's exponential differs
//            from a GPU's in the last bits.
// Strides    Any, and any alignment, so `gate` and `up` may be slices of one tensor. `out` shares
//            no element with them, or is exactly one of them.
// Workspace  None.
#ifndef NIBKERN_KERNELS_LAYERS_GATE_GATE_H
#define NIBKERN_KERNELS_LAYERS_GATE_GATE_H

#include <nibkern/kernels/common/activation.h>
#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/quantized.h>

NBK_BEGIN_C

typedef struct nbk_gate_options {
  uint32_t struct_size;  // sizeof(nbk_gate_options)
  uint32_t flags;        // None yet.
  float limit;           // See activation.h.
} nbk_gate_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_gate(const nbk_exec *exec, const nbk_view *out, const nbk_view *gate,
                            const nbk_view *up, nbk_activation activation,
                            const nbk_gate_options *options);

// The same in one kernel with nbk_quantize, for nbk_matmul_quantized. It has the bits of that op on
// a result in gate's format, which is f16 or bf16. `out` has f8_e4m3 codes, f32 scales for each row
// or each 128 columns of one, and no other part. It overlaps nothing.
NBK_API nbk_status nbk_gate_quantized(const nbk_exec *exec, const nbk_quantized *out,
                                      const nbk_view *gate, const nbk_view *up,
                                      nbk_activation activation, const nbk_gate_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_LAYERS_GATE_GATE_H
