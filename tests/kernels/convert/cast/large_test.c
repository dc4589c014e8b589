// Sizes past 32 bits and past a grid's short dimensions. Inputs repeat with a prime period, so a
// position that wraps around lands on a different value, and each output row is one memcmp.
#include <inttypes.h>
#include <stdlib.h>

#include "tests/support/harness.h"
#include "tests/support/oracle.h"

TestSuite(large_cast, .init = test_require_backend);

enum { PERIOD = 251, FILL_PERIODS = 1 << 16, CHECK_BYTES = 1 << 24 };

typedef struct large_case {
  nbk_dtype from;
  nbk_dtype to;  // Whole bytes. The output is contiguous.
  int64_t shape[2];
  int64_t in_strides[2];
} large_case;

// Finite in every format used here.
static uint64_t code_at(nbk_dtype dtype, int64_t position) {
  return (uint64_t)(position % PERIOD % 113) & nbk_low_bits(oracle_bits(dtype));
}

static nbk_tensor flat(nbk_dtype dtype, nbk_device device, int64_t count) {
  nbk_tensor tensor;
  REQUIRE_OK(nbk_tensor_create(&tensor, dtype, device, 1, &count, NULL));
  return tensor;
}

static nbk_tensor periodic_input(nbk_dtype dtype, int64_t count) {
  const int64_t block = (int64_t)PERIOD * FILL_PERIODS;
  nbk_tensor pattern = flat(dtype, nbk_cpu(), block);
  nbk_tensor input = flat(dtype, test_device(), nbk_round_up(count, block));
  uint8_t *bytes = pattern.view.data;
  const int64_t eight_periods = (int64_t)PERIOD * oracle_bits(dtype);
  memset(bytes, 0, (size_t)eight_periods);
  for (int i = 0; i < 8 * PERIOD; ++i) test_set(&pattern.view, i, code_at(dtype, i));
  for (int64_t i = eight_periods; i < nbk_view_bytes(&pattern.view); ++i)
    bytes[i] = bytes[i - eight_periods];
  for (int64_t done = 0; done < count; done += block) {
    nbk_view part;
    REQUIRE_OK(nbk_view_slice(&part, &input.view, 0, done, block, 1));
    REQUIRE_OK(nbk_copy(NULL, &part, &pattern.view));
  }
  nbk_tensor_destroy(&pattern);
  return input;
}

static void check_rows(const large_case *test, const nbk_view *out) {
  const int64_t length = test->shape[1];
  const int64_t size = oracle_bits(test->to) / 8;
  // Every row is a window into the outputs of one long row.
  nbk_tensor sequence = flat(test->to, nbk_cpu(), length + PERIOD);
  int64_t window_of_phase[PERIOD] = {0};
  for (int64_t i = length + PERIOD - 1; i >= 0; --i) {
    const long double value =
        oracle_value(test->from, code_at(test->from, i * test->in_strides[1]));
    test_set(&sequence.view, i,
             oracle_code(test->to, value, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
    window_of_phase[i * test->in_strides[1] % PERIOD] = i;
  }
  const int64_t batch = nbk_max(CHECK_BYTES / (length * size), 1);
  nbk_tensor got = flat(test->to, nbk_cpu(), batch * length);
  for (int64_t first = 0; first < test->shape[0]; first += batch) {
    nbk_view rows;
    REQUIRE_OK(nbk_view_slice(&rows, out, 0, first, nbk_min(batch, test->shape[0] - first), 1));
    REQUIRE_OK(nbk_copy_first(NULL, &got.view, &rows, nbk_view_count(&rows)));
    REQUIRE_OK(nbk_synchronize(test_device(), NULL));
    for (int64_t i = 0; i < rows.shape[0]; ++i) {
      const int64_t window = window_of_phase[(first + i) * test->in_strides[0] % PERIOD];
      REQUIRE(memcmp((uint8_t *)got.view.data + i * length * size,
                     (uint8_t *)sequence.view.data + window * size, (size_t)(length * size)) == 0,
              "%s to %s: row %" PRId64 " is wrong", nbk_dtype_name(test->from),
              nbk_dtype_name(test->to), first + i);
    }
  }
  nbk_tensor_destroy(&got);
  nbk_tensor_destroy(&sequence);
}

static void check(large_case test) {
  const int64_t span =
      (test.shape[0] - 1) * test.in_strides[0] + (test.shape[1] - 1) * test.in_strides[1] + 1;
  nbk_tensor input = periodic_input(test.from, span);
  // It starts with other values than the results, whatever an earlier case left in that memory.
  nbk_tensor output =
      periodic_input(NBK_U1, (test.shape[0] * test.shape[1] + 1) * oracle_bits(test.to));
  nbk_view in;
  nbk_view out;
  REQUIRE_OK(nbk_view_init(&in, input.view.data, test.from, test_device(), 2, test.shape,
                           test.in_strides));
  REQUIRE_OK(nbk_view_init(&out, output.view.data, test.to, test_device(), 2, test.shape, NULL));
  out.offset = 1;
  REQUIRE_OK(nbk_cast(NULL, &out, &in, NULL));
  check_rows(&test, &out);
  nbk_tensor_destroy(&input);
  nbk_tensor_destroy(&output);
}

Test(large_cast, more_rows_than_a_grid_has) {
  check((large_case){NBK_BF16, NBK_F32, {65537, 128}, {160, 1}});
  check((large_case){NBK_I4, NBK_F16, {65537, 128}, {160, 1}});
}

// The CPU writes such outputs around its cache.
Test(large_cast, long_widenings) {
  check((large_case){NBK_F16, NBK_F32, {1031, 4099}, {4099, 1}});
  check((large_case){NBK_BF16, NBK_F32, {1031, 4099}, {4100, 1}});
}

Test(large_cast, around_two_to_the_31) {
  for (int64_t rows = test_on_gpu() ? 32767 : 32769; rows <= 32769; ++rows) {
    check((large_case){NBK_F8_E4M3, NBK_BF16, {rows, 65536}, {65536, 1}});
  }
}

Test(large_cast, each_kernel_past_32_bits) {
  // Two rows, far apart.
  check((large_case){NBK_U4, NBK_U8, {2, 999}, {(INT64_C(1) << 32) + 5, 1}});
  if (!test_on_gpu()) return;
  check((large_case){NBK_U8, NBK_U8, {65537, 65536}, {65536, 1}});
  check((large_case){NBK_U8, NBK_U8, {65537, 65536}, {65537, 1}});
  check((large_case){NBK_U8, NBK_U8, {65552, 65536}, {1, 65552}});
  // Two packets for each row, which is more than the row kernel's index can count.
  check((large_case){NBK_U8, NBK_U8, {(1 << 30) + 1, 2}, {3, 1}});
  check((large_case){NBK_U4, NBK_I8, {65537, 65536}, {65536, 1}});
}
