// The validator's own rules. Each op's refusals are tested with that op.
#include "cpp/kernels/common/host/operands.h"

#include "tests/support/harness.h"
#include "tests/support/random.h"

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

// [tokens, heads, size], in rows of `row` with `pitch` between heads.
static nbk_view heads(float *data, const int64_t shape[3], int64_t row, int64_t pitch) {
  nbk_view view;
  REQUIRE_OK(nbk_view_init(&view, data, NBK_F32, nbk_cpu(), 3, shape, (int64_t[]){row, pitch, 1}));
  return view;
}

Test(operands, heads_may_interleave_in_rows_of_any_length) {
  float data[3 * 19];
  const int64_t shape[] = {3, 2, 4};
  const nbk_view q = heads(data, shape, 19, 8);
  const nbk_view gate = heads(data + 4, shape, 19, 8);
  const nbk_view shifted = heads(data + 3, shape, 19, 8);
  cr_expect_not(nbk_may_share_elements(&q, &gate));
  cr_expect(nbk_may_share_elements(&q, &shifted));
}

Test(operands, views_that_share_an_element_are_never_called_apart) {
  enum { ROOM = 256 };
  float data[ROOM];
  uint64_t random = 1;
  int interleaved = 0;
  for (int turn = 0; turn < 20000; ++turn) {
    const int64_t tokens = random_int(&random, 1, 4);
    const int64_t row = random_int(&random, 1, 40);
    const int64_t pitch = random_int(&random, 1, 12);
    unsigned owners[ROOM] = {0};
    bool is_shared = false;
    nbk_view views[2];
    for (int i = 0; i < 2; ++i) {
      const int64_t count = random_int(&random, 1, 3);
      const int64_t shape[] = {tokens, count, random_int(&random, 1, 4)};
      const int64_t start = random_int(&random, 0, 47);
      views[i] = heads(data + start, shape, row, pitch);
      for (int64_t n = 0; n < nbk_view_count(&views[i]); ++n) {
        const int64_t head = n / shape[2];
        const int64_t at = start + head / count * row + head % count * pitch + n % shape[2];
        is_shared |= (owners[at] |= 1U << i) == 3;
      }
    }
    if (nbk_may_share_elements(&views[0], &views[1])) continue;
    cr_assert_not(is_shared, "turn %d", turn);
    interleaved += nbk_views_meet(&views[0], &views[1]);
  }
  cr_expect_gt(interleaved, 1000);
}
