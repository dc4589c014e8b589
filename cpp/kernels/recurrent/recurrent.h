// The batch of a recurrent layer: which tokens each request has, and which slots of a pool hold its
// states. Its views are on the device, so one CUDA graph serves every batch of the same shapes.
//
// Slots      A request reads its start slot before it writes any, so it may write that one too.
//            Where it names a slot several times, the latest state stays. Several requests may read
//            one slot, but a slot that one writes is used by no other: that is not checked. A
//            request with no tokens reads and writes nothing.
// Padding    Tokens before the first request or after the last give zeros, and keep no state.
// Indices    These are faults (see exec.h), unless there are no tokens. With a status word:
//            - A slot past the pool counts as a negative one.
//            - A request whose query_starts are outside the tokens or in the wrong order has no
//              tokens. Those that this leaves to no request give zeros. Those that then lie in
//              several requests, or also in the padding, give unspecified rows.
//            Without one, a GPU starts from a state of NaN for a bad start slot, and gives NaN for
//            the tokens that a bad request leaves.
// Limits     2^30 tokens and 2^30 requests.
#ifndef NIBKERN_KERNELS_RECURRENT_RECURRENT_H
#define NIBKERN_KERNELS_RECURRENT_RECURRENT_H

#include <nibkern/kernels/common/activation.h>
#include <nibkern/tensor/view.h>

// Each view is of i32 or i64, with any stride.
typedef struct nbk_state_batch {
  uint32_t struct_size;  // sizeof(nbk_state_batch)
  uint32_t flags;        // None yet.
  // [batch]: the state before each request's first token. A negative slot is a state of zeros.
  const nbk_view *start_slots;
  // [batch]: where the state after its last token goes, or negative for nowhere. To update states
  // in place, give start_slots again.
  const nbk_view *final_slots;
  // Optional, [batch + 1]: request b has the tokens from query_starts[b] up to the next. Without
  // it, the requests have tokens / batch each.
  const nbk_view *query_starts;
  // Optional, [tokens]: where the state after each token goes, or negative for nowhere.
  const nbk_view *kept_slots;
} nbk_state_batch;

// One layer's convolution, for both ops. conv/conv.h has its formula.
typedef struct nbk_conv {
  uint32_t struct_size;       // sizeof(nbk_conv)
  uint32_t flags;             // None yet.
  const nbk_view *weight;     // [channels, width] of f32, f16 or bf16.
  const nbk_view *states;     // [slots, channels, width - 1] in x's format, read and written.
  const nbk_view *bias;       // Optional: [channels] of f32, f16 or bf16.
  nbk_activation activation;  // NBK_ACTIVATION_NONE or NBK_ACTIVATION_SILU.
  uint32_t reserved;          // 0
} nbk_conv;

#endif  // NIBKERN_KERNELS_RECURRENT_RECURRENT_H
