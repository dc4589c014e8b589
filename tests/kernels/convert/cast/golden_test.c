// Every code of every format of 16 bits or fewer: the floats against tests/golden, and all of them
// against the oracle, which the same files check.
#include <inttypes.h>
#include <nibkern/io/safetensors.h>
#include <stdio.h>

#include "tests/kernels/convert/cast/call.h"
#include "tests/support/oracle.h"

TestSuite(cast_golden, .init = test_require_backend);

static const struct {
  nbk_dtype dtype;
  const char *name;
} files[] = {
    {NBK_F16, "float16"},
    {NBK_BF16, "bfloat16"},
    {NBK_F8_E4M3, "float8_e4m3fn"},
    {NBK_F8_E5M2, "float8_e5m2"},
    {NBK_F8_E4M3FNUZ, "float8_e4m3fnuz"},
    {NBK_F8_E5M2FNUZ, "float8_e5m2fnuz"},
    {NBK_F8_E8M0, "float8_e8m0fnu"},
    {NBK_F6_E2M3, "float6_e2m3fn"},
    {NBK_F6_E3M2, "float6_e3m2fn"},
    {NBK_F4_E2M1, "float4_e2m1fn"},
};

static nbk_tensor all_codes(nbk_dtype dtype) {
  const int64_t count = INT64_C(1) << oracle_bits(dtype);
  nbk_tensor codes;
  REQUIRE_OK(nbk_tensor_create(&codes, dtype, nbk_cpu(), 1, &count, NULL));
  memset(codes.view.data, 0, (size_t)nbk_view_bytes(&codes.view));
  for (int64_t i = 0; i < count; ++i) test_set(&codes.view, i, (uint64_t)i);
  return codes;
}

static nbk_view golden(const nbk_safetensors *file, const char *name) {
  nbk_view view;
  REQUIRE_OK(nbk_safetensors_view(&view, file, name));
  REQUIRE_OK(nbk_view_reshape(&view, &view, 1, (int64_t[]){-1}));
  return view;
}

// The golden code, as nibkern's rules read it.
static uint64_t wanted(nbk_dtype to, long double input, uint64_t code, nbk_overflow overflow) {
  const nbk_format format = nbk_format_of(to);
  if (isnan(input)) return nbk_has_nan(format) ? code : 0;
  if (overflow != NBK_OVERFLOW_SATURATE || isfinite(oracle_value(to, code))) return code;
  if (to == NBK_F8_E8M0 && input <= 0) return code;
  const long double max = nbk_limits_of(format).max;
  return oracle_code(to, input < 0 ? -max : max, overflow, NBK_ROUND_NEAREST_EVEN);
}

static void check(nbk_dtype to, const nbk_view *in, nbk_view codes) {
  cr_assert_eq(nbk_view_count(in), nbk_view_count(&codes));
  const nbk_overflow last =
      nbk_has_nan(nbk_format_of(to)) ? NBK_OVERFLOW_NONFINITE : NBK_OVERFLOW_SATURATE;
  for (nbk_overflow overflow = NBK_OVERFLOW_SATURATE; overflow <= last; ++overflow) {
    nbk_tensor out = cast_on_backend(to, in, overflow);
    for (int64_t i = 0; i < nbk_view_count(in); ++i) {
      const long double input = oracle_value(in->dtype, test_get(in, i));
      const uint64_t right = wanted(to, input, test_get(&codes, i), overflow);
      const uint64_t got = test_get(&out.view, i);
      const uint64_t oracle = oracle_code(to, input, overflow, NBK_ROUND_NEAREST_EVEN);
      REQUIRE(oracle_same(to, got, right) && oracle_same(to, oracle, right),
              "%s %La to %s, overflow %d: golden 0x%" PRIx64 ", cast 0x%" PRIx64
              ", oracle 0x%" PRIx64,
              nbk_dtype_name(in->dtype), input, nbk_dtype_name(to), overflow, right, got, oracle);
    }
    nbk_tensor_destroy(&out);
  }
}

static void check_all_codes(nbk_dtype to, nbk_dtype from, nbk_view codes) {
  nbk_tensor in = all_codes(from);
  check(to, &in.view, codes);
  nbk_tensor_destroy(&in);
}

static void check_inputs(nbk_dtype to, const nbk_safetensors *file, const char *inputs,
                         const char *codes) {
  const nbk_view in = golden(file, inputs);
  check(to, &in, golden(file, codes));
}

Test(cast_golden, float_formats) {
  for (int i = 0; i < COUNT_OF(files); ++i) {
    const nbk_dtype dtype = files[i].dtype;
    char path[80];
    snprintf(path, sizeof path, "tests/golden/%s.safetensors", files[i].name);
    nbk_safetensors *file;
    REQUIRE_OK(nbk_safetensors_open(&file, path));
    if (dtype != NBK_BF16) check_all_codes(NBK_F32, dtype, golden(file, "decode"));
    if (dtype != NBK_BF16) check_all_codes(dtype, NBK_BF16, golden(file, "from_bf16"));
    if (dtype != NBK_F16) check_all_codes(dtype, NBK_F16, golden(file, "from_f16"));
    check_inputs(dtype, file, "specials.input", "specials.code");
    if (oracle_bits(dtype) == 16) {
      check_inputs(dtype, file, "f32.input", "f32.exact");
      check_inputs(dtype, file, "f64.input", "f64.exact");
    } else {
      check_inputs(dtype, file, "ties.input", "ties.code");
    }
    nbk_safetensors_close(file);
  }
}

Test(cast_golden, every_short_code_to_every_format) {
  for (nbk_dtype from = 1; from < NBK_DTYPE_END; ++from) {
    if (oracle_bits(from) > 16) continue;
    nbk_tensor in = all_codes(from);
    for (nbk_dtype to = 1; to < NBK_DTYPE_END; ++to) {
      nbk_tensor out = cast_on_backend(to, &in.view, NBK_OVERFLOW_DEFAULT);
      for (int64_t code = 0; code < in.view.shape[0]; ++code) {
        const uint64_t right = oracle_code(to, oracle_value(from, (uint64_t)code),
                                           NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN);
        REQUIRE(oracle_same(to, test_get(&out.view, code), right),
                "%s 0x%" PRIx64 " to %s is not 0x%" PRIx64, nbk_dtype_name(from), code,
                nbk_dtype_name(to), right);
      }
      nbk_tensor_destroy(&out);
    }
    nbk_tensor_destroy(&in);
  }
}
