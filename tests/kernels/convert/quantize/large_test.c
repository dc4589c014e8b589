// Over 2^31 elements. Rows repeat with a prime period, so a position that wraps meets other values.
#include <inttypes.h>

#include "tests/support/harness.h"

TestSuite(large_quantize, .init = test_require_backend);

enum { PERIOD = 251, COLUMNS = 8192, GROUP = 128 };

typedef struct stack {
  nbk_tensor plain;
  nbk_tensor codes;
  nbk_tensor scales;
  nbk_quantized quantized;
} stack;

// `periods` matrices of PERIOD rows.
static stack create(nbk_device device, nbk_dtype plain, int64_t periods) {
  stack self = {.quantized = {.struct_size = sizeof(nbk_quantized), .group = {1, 1, GROUP}}};
  const int64_t shape[] = {periods, PERIOD, COLUMNS};
  REQUIRE_OK(nbk_tensor_create(&self.plain, plain, device, 3, shape, NULL));
  REQUIRE_OK(nbk_tensor_create(&self.codes, NBK_I4, device, 3, shape, NULL));
  REQUIRE_OK(nbk_tensor_create(&self.scales, NBK_F32, device, 3,
                               (int64_t[]){periods, PERIOD, COLUMNS / GROUP}, NULL));
  self.quantized.codes = self.codes.view;
  self.quantized.scales = self.scales.view;
  return self;
}

static void destroy(stack *self) {
  nbk_tensor_destroy(&self->plain);
  nbk_tensor_destroy(&self->codes);
  nbk_tensor_destroy(&self->scales);
}

static nbk_view period_of(const nbk_tensor *tensor, int64_t index) {
  nbk_view view;
  REQUIRE_OK(nbk_view_slice(&view, &tensor->view, 0, index, 1, 1));
  return view;
}

static void round_trip(const stack *self) {
  REQUIRE_OK(nbk_quantize(NULL, &self->quantized, &self->plain.view, NULL));
  REQUIRE_OK(nbk_dequantize(NULL, &self->plain.view, &self->quantized, NULL));
}

// Each period must come back as one alone does on the CPU, which the oracle tests cover.
static void check(nbk_dtype plain) {
  const int64_t periods = (INT64_C(1) << 31) / ((int64_t)PERIOD * COLUMNS) + 2;
  stack one = create(nbk_cpu(), plain, 1);
  stack got = create(nbk_cpu(), plain, 1);
  stack all = create(test_device(), plain, periods);
  const size_t bytes = (size_t)nbk_view_bytes(&one.plain.view);
  // No byte is that of an infinity or a NaN.
  for (size_t i = 0; i < bytes; ++i)
    ((uint8_t *)one.plain.view.data)[i] = (uint8_t)(i * 2654435761U >> 13 & 0xBF);
  for (int64_t i = 0; i < periods; ++i) {
    const nbk_view period = period_of(&all.plain, i);
    REQUIRE_OK(nbk_copy(NULL, &period, &one.plain.view));
  }
  round_trip(&all);
  round_trip(&one);
  for (int64_t i = 0; i < periods; ++i) {
    const nbk_view period = period_of(&all.plain, i);
    REQUIRE_OK(nbk_copy(NULL, &got.plain.view, &period));
    REQUIRE_OK(nbk_synchronize(test_device(), NULL));
    REQUIRE(memcmp(got.plain.view.data, one.plain.view.data, bytes) == 0,
            "period %" PRId64 " is wrong", i);
  }
  destroy(&one);
  destroy(&got);
  destroy(&all);
}

// fp8 input has no packets, so on a GPU the two take different kernels.
Test(large_quantize, past_two_to_the_31) {
  check(NBK_F8_E5M2);
  if (test_on_gpu()) check(NBK_BF16);
}
