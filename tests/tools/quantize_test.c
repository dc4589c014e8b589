// What `nibkern quantize` writes, on each back end, read by the layout's definition.
#include <inttypes.h>
#include <math.h>
#include <nibkern/io/safetensors.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/files.h"
#include "tests/support/harness.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"
#include "tests/tools/program.h"

#define LAYER "model.layers.0.mlp.up_proj"

static void set_up(void) {
  test_require_backend();
  test_enter_scratch_folder();
}

TestSuite(quantize_tool, .init = set_up, .fini = test_remove_scratch_folder);

typedef struct quantize_case {
  const char *options;
  nbk_dtype codes;
  int64_t group;
  nbk_dtype dtype;
  int64_t rows, width;
} quantize_case;

// The mask puts the weights at an odd address. Magnitudes vary by row and along it, so that a
// scale from the wrong group shows; row 1 is zeros.
static void write_model(const quantize_case *c) {
  const int64_t count = c->rows * c->width;
  const int64_t bytes = 1 + count * nbk_dtype_bits(c->dtype) / 8;
  uint8_t *data = calloc((size_t)bytes, 1);
  cr_assert_not_null(data);
  nbk_view weights;
  REQUIRE_OK(nbk_view_init(&weights, data + 1, c->dtype, nbk_cpu(), 1, &count, NULL));
  uint64_t random = 1;
  for (int64_t i = 0; i < count; ++i) {
    const int exponent = (int)(i / c->width % 5 + i / 32 % 3) - 12;
    const float value =
        i / c->width == 1 ? 0 : ldexpf((float)random_int(&random, -999, 999), exponent);
    test_set(&weights, i,
             oracle_code(c->dtype, value, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
  }
  char header[256];
  snprintf(header, sizeof header,
           "{\"mask\":[\"BOOL\",[1],[0,1]],\"" LAYER ".weight\":[\"%s\",[%" PRId64 ",%" PRId64
           "],[1,%" PRId64 "]]}",
           nbk_safetensors_type(c->dtype), c->rows, c->width, bytes);
  expect_shell("rm -rf in out && mkdir in && echo {} >in/config.json", 0, "");
  test_write_safetensors("in/model.safetensors", header, data, (size_t)bytes);
  free(data);
}

static nbk_view matrix(const nbk_safetensors *file, const char *name, nbk_dtype dtype, int64_t rows,
                       int64_t columns) {
  nbk_view view;
  REQUIRE_OK(nbk_safetensors_view(&view, file, name));
  REQUIRE(
      view.dtype == dtype && view.rank == 2 && view.shape[0] == rows && view.shape[1] == columns,
      "%s has the wrong type or shape", name);
  return view;
}

static double value_at(const nbk_view *view, int64_t index) {
  return (double)oracle_value(view->dtype, test_get(view, index));
}

static double level_at(const quantize_case *c, const nbk_view *codes, int64_t row, int64_t column) {
  if (c->codes == NBK_F8_E4M3) return value_at(codes, row * c->width + column);
  const int bits = oracle_bits(c->codes);
  const uint64_t word = test_get(codes, row * codes->shape[1] + column * bits / 32);
  return (double)(word >> (column * bits % 32) & nbk_low_bits(bits)) - ldexp(1, bits - 1);
}

static nbk_view stored_codes(const quantize_case *c, const nbk_safetensors *out) {
  if (c->codes == NBK_F8_E4M3) return matrix(out, LAYER ".weight", c->codes, c->rows, c->width);
  const int64_t per_word = 32 / oracle_bits(c->codes);
  const int64_t words = nbk_div_ceil(c->width, per_word);
  const nbk_view codes = matrix(out, LAYER ".weight_packed", NBK_I32, c->rows, words);
  for (int64_t column = c->width; column < words * per_word; ++column)
    cr_expect_eq(level_at(c, &codes, 0, column), -ldexp(1, oracle_bits(c->codes) - 1), "padding");
  nbk_view shape;
  REQUIRE_OK(nbk_safetensors_view(&shape, out, LAYER ".weight_shape"));
  cr_expect(shape.dtype == NBK_I64 && value_at(&shape, 0) == c->rows &&
            value_at(&shape, 1) == c->width);
  cr_expect_neq(nbk_safetensors_view(&shape, out, LAYER ".weight"), NBK_OK);
  return codes;
}

// Returns the report's line for the layer.
static const char *check_values(const quantize_case *c, const nbk_view *weights,
                                const nbk_view *codes, const nbk_view *scales) {
  const double top = c->codes == NBK_I4 ? 7.5 : c->codes == NBK_I8 ? 127.5 : 448;
  const double scale_tolerance = nbk_limits_of(nbk_format_of(c->dtype)).epsilon;
  double squared_errors = 0, squared_values = 0, largest_error = 0;
  for (int64_t group = 0; group < nbk_view_count(scales); ++group) {
    const double scale = value_at(scales, group);
    double amax = 0;
    for (int64_t i = group * c->group; i < (group + 1) * c->group; ++i) {
      const double value = value_at(weights, i);
      const double level = level_at(c, codes, i / c->width, i % c->width);
      const uint64_t nearest = oracle_code(c->codes, (float)value / (float)scale,
                                           NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN);
      REQUIRE(level == oracle_value(c->codes, nearest), "%s: code %" PRId64, c->options, i);
      const double error = fabsf((float)(level * scale) - (float)value);
      amax = fmax(amax, fabs(value));
      largest_error = fmax(largest_error, error);
      squared_errors += error * error;
      squared_values += value * value;
    }
    REQUIRE(amax == 0 || fabs(scale * top / amax - 1) <= scale_tolerance, "%s: scale %" PRId64,
            c->options, group);
  }
  static char line[128];
  snprintf(line, sizeof line, " %.3f%%  %.3e  " LAYER ".weight\n",
           100 * sqrt(squared_errors / squared_values), largest_error);
  return line;
}

// Each value is within half a step of its code, and the steps span the group and 0.
static void check_zero_points(const quantize_case *c, const nbk_view *weights,
                              const nbk_view *codes, const nbk_safetensors *out) {
  const int64_t groups = c->width / c->group;
  const nbk_dtype dtype = c->dtype == NBK_F32 ? NBK_BF16 : c->dtype;
  const nbk_view scales = matrix(out, LAYER ".weight_scale", dtype, c->rows, groups);
  const nbk_view zeros =
      matrix(out, LAYER ".weight_zero_point", NBK_I32, nbk_div_ceil(c->rows, 8), groups);
  const double tolerance = nbk_limits_of(nbk_format_of(dtype)).epsilon;
  for (int64_t group = 0; group < c->rows * groups; ++group) {
    const int64_t row = group / groups;
    const double scale = value_at(&scales, group);
    const double zero =
        (double)(test_get(&zeros, row / 8 * groups + group % groups) >> (row % 8 * 4) & 15) - 8;
    double low = 0, high = 0;
    for (int64_t i = group * c->group; i < (group + 1) * c->group; ++i) {
      const double value = value_at(weights, i);
      const double restored = (level_at(c, codes, row, i % c->width) - zero) * scale;
      REQUIRE(fabs(restored - value) <= (0.5 + 15 * tolerance) * scale, "%s: code %" PRId64,
              c->options, i);
      low = fmin(low, value);
      high = fmax(high, value);
    }
    REQUIRE(high == low || fabs(scale * 15 / (high - low) - 1) <= tolerance, "%s: scale %" PRId64,
            c->options, group);
  }
}

static void check(quantize_case c) {
  write_model(&c);
  char command[128];
  snprintf(command, sizeof command, NIBKERN "quantize in out --device $DEVICE %s", c.options);
  const outcome result = run_shell(command);
  cr_assert_eq(result.status, 0, "%s: %s", c.options, result.output);
  nbk_safetensors *in;
  nbk_safetensors *out;
  REQUIRE_OK(nbk_safetensors_open(&in, "in"));
  REQUIRE_OK(nbk_safetensors_open(&out, "out"));
  const nbk_view weights = matrix(in, LAYER ".weight", c.dtype, c.rows, c.width);
  const nbk_view codes = stored_codes(&c, out);
  if (c.codes == NBK_I4 && !strstr(c.options, "--symmetric")) {
    check_zero_points(&c, &weights, &codes, out);
  } else {
    const nbk_view scales = matrix(out, LAYER ".weight_scale", c.dtype, c.rows, c.width / c.group);
    const char *line = check_values(&c, &weights, &codes, &scales);
    cr_expect(strstr(result.output, line), "%s: wanted%sgot %s", c.options, line, result.output);
  }
  nbk_safetensors_close(in);
  nbk_safetensors_close(out);
}

Test(quantize_tool, int4_has_zero_points_and_groups_of_32) {
  check((quantize_case){"--scheme int4", NBK_I4, 32, NBK_BF16, 3701, 576});
  check((quantize_case){"--scheme int4", NBK_I4, 32, NBK_F16, 16, 128});
  check((quantize_case){"--scheme int4", NBK_I4, 32, NBK_F32, 7, 96});
  check((quantize_case){"--scheme int4 --group-size 7", NBK_I4, 7, NBK_BF16, 9, 35});
  check((quantize_case){"--scheme int4 --group-size row", NBK_I4, 270001, NBK_BF16, 9, 270001});
}

Test(quantize_tool, the_symmetric_int4_group_is_the_largest_that_fits) {
  check((quantize_case){"--scheme int4 --symmetric", NBK_I4, 128, NBK_BF16, 7, 512});
  check((quantize_case){"--scheme int4 --symmetric", NBK_I4, 64, NBK_F16, 7, 576});
  check((quantize_case){"--scheme int4 --symmetric", NBK_I4, 32, NBK_F32, 7, 96});
}

Test(quantize_tool, rows_that_end_inside_a_word) {
  check((quantize_case){"--scheme int4 --symmetric --group-size 7", NBK_I4, 7, NBK_BF16, 5, 35});
  check((quantize_case){"--scheme int4 --symmetric --group-size row", NBK_I4, 1, NBK_BF16, 3, 1});
  check((quantize_case){"--scheme int8", NBK_I8, 37, NBK_BF16, 5, 37});
  check((quantize_case){"--scheme fp8", NBK_F8_E4M3, 37, NBK_F16, 5, 37});
}

Test(quantize_tool, eight_bits) {
  check((quantize_case){"--scheme int8 --group-size 32", NBK_I8, 32, NBK_F32, 6, 256});
  check((quantize_case){"--scheme fp8-dynamic", NBK_F8_E4M3, 576, NBK_BF16, 9, 576});
}

// The second also needs a workspace on a GPU.
Test(quantize_tool, tensors_of_several_chunks) {
  check((quantize_case){"--scheme int4 --symmetric", NBK_I4, 64, NBK_BF16, 3700, 576});
  check((quantize_case){"--scheme fp8", NBK_F8_E4M3, 700001, NBK_BF16, 3, 700001});
}

Test(quantize_tool, weights_that_are_not_finite_are_refused) {
  expect_shell("mkdir in && echo {} >in/config.json", 0, "");
  for (int i = 0; i < 2; ++i) {
    test_write_safetensors("in/model.safetensors", "{\"" LAYER ".weight\":[\"F32\",[2,2],[0,16]]}",
                           (float[]){1, 2, i ? NAN : -INFINITY, 4}, 16);
    expect_shell(NIBKERN "quantize in out --scheme int8 --device $DEVICE", 1,
                 LAYER ".weight\" holds a NaN or an infinity");
    cr_expect_eq(test_count_files("."), 1);
  }
}
