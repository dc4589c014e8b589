// The validator's own rules. Each op's refusals are tested with that op.
#include "cpp/kernels/common/host/operands.h"

#include "tests/support/harness.h"

static nbk_view floats(float *data, int64_t count, int64_t stride) {
  nbk_view view;
  REQUIRE_OK(nbk_view_init(&view, data, NBK_F32, nbk_cpu(), 1, &count, &stride));
  return view;
}

Test(operands, refuses_more_views_than_it_has_room_for) {
  const nbk_view view = floats(&(float){0}, 1, 1);
  nbk_operands operands = {.op = "test"};
  for (int i = 0; i < NBK_MOST_OPERANDS; ++i)
    REQUIRE_OK(nbk_add_view(&operands, "in", &view, false));
  cr_expect_eq(nbk_add_view(&operands, "last", &view, false), NBK_TOO_LARGE);
  cr_expect_str_eq(nbk_last_error(), "test: last is one view too many; the limit is 32 for a call");
  cr_expect_eq(operands.count, NBK_MOST_OPERANDS);
}

Test(operands, in_place_excuses_only_the_inputs_that_it_names) {
  float data[4];
  const nbk_view view = floats(data, 4, 1);
  nbk_operands operands = {.op = "test"};
  REQUIRE_OK(nbk_add_view(&operands, "out", &view, true));
  REQUIRE_OK(nbk_add_view(&operands, "a", &view, false));
  REQUIRE_OK(nbk_add_view(&operands, "b", &view, false));
  nbk_allow_in_place(&operands, "out", "a");
  cr_expect_eq(nbk_check_overlaps(&operands), NBK_INVALID);
  cr_expect_str_eq(nbk_last_error(), "test: out and b overlap");
  nbk_allow_in_place(&operands, "out", "b");
  cr_expect_eq(nbk_check_overlaps(&operands), NBK_OK);
}

Test(operands, views_may_interleave_unless_the_op_needs_disjoint_ranges) {
  float data[8];
  const nbk_view even = floats(data, 4, 2);
  const nbk_view odd = floats(data + 1, 4, 2);
  nbk_operands operands = {.op = "test"};
  REQUIRE_OK(nbk_add_view(&operands, "out", &even, true));
  REQUIRE_OK(nbk_add_view(&operands, "in", &odd, false));
  cr_expect_eq(nbk_check_overlaps(&operands), NBK_OK);
  operands.needs_disjoint_ranges = true;
  cr_expect_eq(nbk_check_overlaps(&operands), NBK_INVALID);
}
