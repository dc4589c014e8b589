// MXFP4 at the ends of its scales' range, where a codec that works on bits can go wrong.
#include "tests/kernels/moe/call.h"

TestSuite(moe_mxfp4, .init = test_require_backend);

enum { LEAST = 0, NEAR_GREATEST = 252, NAN_SCALE = 255 };

// Gives each scale one of three bytes from `least` on. Levels stay below 2 under the greatest
// scales, or the weights themselves would overflow f32.
static void set_scales(const test_stack *stack, uint64_t least) {
  for (int64_t i = 0; i < stack->count; ++i) {
    const nbk_view *scales = &stack->sources[i].parts[SCALES].expected;
    const nbk_view *codes = &stack->sources[i].parts[CODES].expected;
    for (int64_t j = 0; j < nbk_view_count(scales); ++j)
      test_set(scales, j, least + (uint64_t)(j + j / 7) % 3);
    for (int64_t j = 0; least == NEAR_GREATEST && j < nbk_view_count(codes); ++j)
      test_set(codes, j, test_get(codes, j) & 0xB);
  }
}

static void least_in_up(moe_call *call) { set_scales(&call->up, LEAST); }
static void least_in_down(moe_call *call) { set_scales(&call->down, LEAST); }
static void greatest_in_up(moe_call *call) { set_scales(&call->up, NEAR_GREATEST); }
static void greatest_in_down(moe_call *call) { set_scales(&call->down, NEAR_GREATEST); }

static void huge_x(const moe_call *call) { fill_floats(&call->x.expected, 110, 1); }
static void tiny_x(const moe_call *call) { fill_floats(&call->x.expected, -100, 1); }

static void nan_scales(moe_call *call) {
  set_code_at(&call->up.sources[0].parts[SCALES].expected, 70, 4, NAN_SCALE);
  set_code_at(&call->down.sources[2].parts[SCALES].expected, 9, 1, NAN_SCALE);
}

// In down, the extreme scales meet an h that is as extreme as x, so up has no gate.
Test(moe_mxfp4, extreme_scales) {
  const moe_case cases[] = {
      {.edit_stacks = least_in_up, .edit_inputs = huge_x},
      {.edit_stacks = greatest_in_up, .edit_inputs = tiny_x},
      {.gating = UNGATED, .edit_stacks = least_in_down, .edit_inputs = huge_x},
      {.gating = UNGATED, .edit_stacks = greatest_in_down, .edit_inputs = tiny_x},
      {.flags = HAS_NAN, .edit_stacks = nan_scales}};
  const int64_t tokens[] = {3, 9, 90};
  for (int i = 0; i < 3 * COUNT_OF(cases); ++i) {
    const moe_case *own = &cases[i / 3];
    check_moe((moe_case){"mxfp4", tokens[i % 3], 2, 4, 160, 64, 24, own->flags,
                         .gating = own->gating, .seed = (uint64_t)i,
                         .edit_stacks = own->edit_stacks, .edit_inputs = own->edit_inputs},
              test_directly);
  }
}
