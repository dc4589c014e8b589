// Over 2^31 elements. Rows repeat with a prime period, so a position that wraps meets other values.
#include <inttypes.h>
#include <stdio.h>

#include "tests/kernels/matmul/call.h"

TestSuite(large_matmul, .init = test_require_backend);

static const int64_t many = INT64_C(1) << 31;

static nbk_view slice(const nbk_view *view, int32_t axis, int64_t period, int64_t index) {
  nbk_view part;
  REQUIRE_OK(nbk_view_slice(&part, view, axis, index * period, period, 1));
  return part;
}

static nbk_tensor create(nbk_dtype dtype, int64_t rows, int64_t columns) {
  nbk_tensor tensor;
  REQUIRE_OK(nbk_tensor_create(&tensor, dtype, test_device(), 2, (int64_t[]){rows, columns}, NULL));
  return tensor;
}

static nbk_tensor repeat(const nbk_view *one, int64_t periods) {
  const nbk_tensor all = create(one->dtype, periods * one->shape[0], one->shape[1]);
  for (int64_t i = 0; i < periods; ++i) {
    const nbk_view period = slice(&all.view, 0, one->shape[0], i);
    REQUIRE_OK(nbk_copy(NULL, &period, one));
  }
  return all;
}

// Samples of the periods of `out` against the estimates for one.
static void check_periods(matmul_call *one, const nbk_view *out, int32_t axis, int64_t step) {
  const int64_t period = one->out.view.shape[axis];
  const int64_t periods = out->shape[axis] / period;
  for (int64_t i = 0; i < periods; ++i) {
    if (i % step != 0 && i < periods - 3) continue;
    const nbk_view part = slice(out, axis, period, i);
    char label[sizeof one->call.label + 32];
    snprintf(label, sizeof label, "period %" PRId64 " of %s", i, one->call.label);
    REQUIRE_OK(nbk_cast(NULL, &one->out.view, &part, NULL));
    test_tensor_verify(&one->out, label);
  }
}

static void check_weight(const char *scheme, unsigned flags) {
  matmul_call one;
  matmul_call_init(&one, (matmul_case){scheme, test_on_gpu() ? 2 : 1, 61, 8192, .flags = flags});
  test_directly(&one.call, 1);
  const int64_t periods = many / (one.which.n * one.which.k) + 2;
  nbk_quantized source = one.weights[0].source;
  nbk_tensor codes = repeat(&source.codes, periods);
  nbk_tensor scales = source.scales.dtype ? repeat(&source.scales, periods) : (nbk_tensor){0};
  nbk_tensor buffer = {0};
  nbk_tensor out = create(NBK_F32, one.which.m, periods * one.which.n);
  source.codes = codes.view;
  source.scales = scales.view;
  nbk_weight weight;
  if (!source.scales.dtype) {
    REQUIRE_OK(nbk_weight_init(&weight, &codes.view));
  } else if (flags & IN_PLACE) {
    REQUIRE_OK(nbk_weight_init_quantized(&weight, &source));
  } else {
    uint64_t bytes;
    REQUIRE_OK(nbk_weight_packed_size(&bytes, &source, test_device(), NULL));
    buffer = create(NBK_U8, 1, (int64_t)bytes);
    REQUIRE_OK(nbk_weight_pack(NULL, &weight, &buffer.view, &source, NULL));
  }
  REQUIRE_OK(nbk_matmul(NULL, &out.view, &one.x.view, &weight, NULL));
  check_periods(&one, &out.view, 1, 37);
  nbk_tensor_destroy(&codes);
  nbk_tensor_destroy(&scales);
  nbk_tensor_destroy(&buffer);
  nbk_tensor_destroy(&out);
  matmul_call_destroy(&one);
}

Test(large_matmul, weight_past_two_to_the_31) {
  check_weight("e4m3 row", IN_PLACE);
  if (!test_on_gpu()) return;
  check_weight("i4 g128", 0);
  check_weight("i8 row", 0);
  check_weight("plain", IN_PLACE);
}

// The CPU would take minutes, so there a few rows lie as far apart, and most pages stay untouched.
Test(large_matmul, output_past_two_to_the_31) {
  matmul_call one;
  matmul_call_init(&one, (matmul_case){"i4 g32", 13, 8209, 32, NORM, .out = NBK_BF16});
  test_directly(&one.call, 1);
  const int64_t pitch = test_on_gpu() ? one.which.n : one.which.n * 4096;
  const int64_t periods = many / (one.which.m * pitch) + 2;
  nbk_tensor x = repeat(&one.x.view, periods);
  nbk_tensor out = create(NBK_BF16, x.view.shape[0], pitch);
  out.view.shape[1] = one.which.n;
  nbk_exec exec = nbk_exec_on(NULL);
  const nbk_weight *weight = &one.weights[0].weight;
  REQUIRE_OK(nbk_matmul_workspace(&exec.workspace_bytes, x.view.shape[0], weight, &one.options));
  nbk_tensor workspace = create(NBK_U8, 1, (int64_t)exec.workspace_bytes);
  exec.workspace = workspace.view.data;
  REQUIRE_OK(nbk_matmul(&exec, &out.view, &x.view, weight, &one.options));
  check_periods(&one, &out.view, 0, periods / 20 + 1);
  nbk_tensor_destroy(&x);
  nbk_tensor_destroy(&out);
  nbk_tensor_destroy(&workspace);
  matmul_call_destroy(&one);
}
