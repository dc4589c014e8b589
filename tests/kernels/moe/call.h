// One mixture of experts with random operands, for the harness.
#ifndef TESTS_KERNELS_MOE_CALL_H
#define TESTS_KERNELS_MOE_CALL_H

#include "tests/kernels/moe/stacks.h"

enum {
  GATE_BIAS = 1,  // Where there is a gate.
  UP_BIAS = 2,
  DOWN_BIAS = 4,
  RESIDUAL = 8,
  NORM = 16,
  SHARED_GATE = 32,     // Where there are shared experts.
  WIDE_IDS = 64,        // i64
  OVER_RESIDUAL = 128,  // A residual that is `out` itself.
  OVER_X = 256,         // So is x, and N is K.
  AT_ONCE = 512,        // See stack_case.
  HAS_NAN = 1024,       // The oracle's results may be NaN.
  BIASES = GATE_BIAS | UP_BIAS | DOWN_BIAS,
  EVERY_STEP = BIASES | RESIDUAL | NORM | SHARED_GATE,
};

typedef struct moe_call moe_call;

typedef struct pair_to_route {
  int64_t token;
  int64_t choice;
  int32_t experts;  // In the model.
  uint64_t *random;
} pair_to_route;

// Gives a token's id for one choice.
typedef int64_t router(pair_to_route pair);

router route_evenly;        // At random, so a token may name an expert twice.
router route_skewed;        // Each expert is half as likely as the one before.
router route_to_the_last;   // Every choice of every token.
router route_with_padding;  // A third of the ids is negative, and all of some tokens'.
router route_nowhere;

typedef struct moe_case {
  const char *scheme;
  int64_t tokens;
  int64_t choices;
  int32_t routed;
  int64_t k;
  int64_t width;
  int64_t n;
  unsigned flags;
  nbk_activation activation;
  gating gating;
  float limit;
  int32_t shared;
  int32_t first_expert;
  int32_t all_experts;
  const char *down_scheme;  // NULL is the same.
  router *route;            // NULL is route_evenly.
  nbk_dtype x;              // 0 is bf16.
  nbk_dtype out;            // 0 is f32.
  placement x_at;
  placement stack_at;
  placement out_at;
  placement rest_at;  // The routing, the optional views and the workspace.
  uint64_t seed;      // It also picks the formats of the weights and optional views, and epsilon.
  // Optional changes to the random host copies.
  void (*edit_stacks)(moe_call *call);
  void (*edit_inputs)(const moe_call *call);
} moe_case;

// It points into itself, so it stays where it was made. Absent tensors are zeroed.
struct moe_call {
  moe_case which;
  test_stack up;
  test_stack down;
  test_tensor x;
  test_tensor ids;
  test_tensor weights;
  test_tensor biases[3];  // Of the gate, up and down.
  test_tensor residual;
  test_tensor norm;
  test_tensor shared_gate;
  test_tensor out;
  test_tensor workspace;
  nbk_moe_options options;
  // An expert that makes the tokens which take it NaN, or -1, and the fault that they meet.
  int32_t spoiled_expert;
  uint32_t spoiled_fault;
  uint64_t fills;  // Each brings new data.
  test_call call;
};

void moe_call_init(moe_call *self, moe_case which);
void moe_call_destroy(moe_call *self);

// Puts any input that is `out` itself in its place, and returns the view to pass as x.
const nbk_view *moe_call_start(const moe_call *self, void *stream);

enum { SKIPPED_CHOICE = -1, BAD_CHOICE = -2 };

// The place in the stacks of a token's choice, or one of the above. Shared experts come last.
int32_t moe_expert_of(const moe_call *self, int64_t token, int64_t choice);

// Sets the estimates of `out` from the host copies, in double precision. Where that would take
// long, it samples the tokens, and the others' results need only be finite.
void oracle_moe(const moe_call *self);

// Against the oracle, with test_directly or test_every_way.
void check_moe(moe_case which, void (*way)(const test_call *, uint64_t));

// A scheme for each codec and each way to apply quant params. It ends with NULL.
extern const char *const moe_kinds[];

#endif  // TESTS_KERNELS_MOE_CALL_H
