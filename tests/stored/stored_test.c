// What a released `nibkern convert` or `nibkern quantize` wrote opens for ever, whole and with the
// values that the release read from it. generate.py recorded both.
#include <glob.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/io/models.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"
#include "tests/tools/program.h"

static const char *const releases[] = {"1.0", "1.1"};

static void set_up(void) {
  char path[PATH_MAX];
  test_enter_scratch_folder();
  for (int i = 0; i < COUNT_OF(releases); ++i) {
    snprintf(path, sizeof path, "%s/tests/stored/%s", test_start_folder(), releases[i]);
    cr_assert_eq(symlink(path, releases[i]), 0);
  }
}

TestSuite(stored, .init = set_up, .fini = test_remove_scratch_folder);

static void expect_same_tensor(const char *path, const nbk_model *got, const nbk_model *expected,
                               int64_t index) {
  const nbk_safetensors_entry *tensor = &nbk_model_list(expected)->tensors[index];
  REQUIRE(nbk_model_find(got, tensor->name) == index, "%s lacks %s", path, tensor->name);
  nbk_tensor ours = test_dequantize_rows(got, index, 0, tensor->shape[0]);
  nbk_tensor theirs = test_dequantize_rows(expected, index, 0, tensor->shape[0]);
  REQUIRE(memcmp(ours.view.shape, theirs.view.shape, sizeof ours.view.shape) == 0,
          "%s: the shape of %s", path, tensor->name);
  const float *a = ours.view.data;
  const float *b = theirs.view.data;
  for (int64_t i = 0; i < tensor->count; ++i)
    REQUIRE(a[i] == b[i] || (isnan(a[i]) && isnan(b[i])), "%s: %s has %g for %g", path,
            tensor->name, a[i], b[i]);
  nbk_tensor_destroy(&ours);
  nbk_tensor_destroy(&theirs);
}

static void expect_values(const char *path, const char *values) {
  nbk_model *got;
  nbk_model *expected;
  REQUIRE_OK(nbk_model_open(&got, path));
  REQUIRE_OK(nbk_model_open(&expected, values));
  const int64_t count = nbk_model_list(expected)->tensor_count;
  cr_assert(count > 0 && nbk_model_list(got)->tensor_count == count, "%s", path);
  for (int64_t i = 0; i < count; ++i) expect_same_tensor(path, got, expected, i);
  nbk_model_close(got);
  nbk_model_close(expected);
}

Test(stored, outputs_open_in_the_library_and_the_tool) {
  glob_t found;
  cr_assert_eq(glob("1.*/outputs/*", 0, NULL, &found), 0);
  cr_assert_eq(found.gl_pathc, 32 + 13);
  for (size_t i = 0; i < found.gl_pathc; ++i) {
    const char *path = found.gl_pathv[i];
    const char *name = strrchr(path, '/') + 1;
    char values[256];
    char command[256];
    snprintf(values, sizeof values, "%.*s/values/%.*s.safetensors", (int)strcspn(path, "/"), path,
             (int)strcspn(name, "."), name);
    expect_values(path, values);
    snprintf(command, sizeof command, NIBKERN "convert %s out.safetensors --to f32 --force", path);
    expect_shell(command, 0, "converted to f32");
    expect_values("out.safetensors", values);
  }
  globfree(&found);
}

// `convert` of a quantized model's one file kept its codes, and cast their scales.
Test(stored, codes_with_no_config_open_as_stored) {
  expect_shell(NIBKERN "inspect 1.0/codes.safetensors", 0, "up_proj.weight_packed  I32");
  expect_shell(NIBKERN "convert 1.0/codes.safetensors out --to f32", 1, "--as-stored");
  expect_shell(NIBKERN
               "convert 1.0/codes.safetensors out --to f32 --as-stored && "
               "cmp out 1.0/codes.safetensors",
               0, "converted to f32");
}

Test(stored, quantize_can_still_write_the_same_bytes) {
  static const char *const cases[][2] = {
      {"int4", "int4 --symmetric"},
      {"int4_groups_of_8", "int4 --symmetric --group-size 8"},
      {"int4_rows", "int4 --symmetric --group-size row"},
      {"int8", "int8"},
      {"int8_groups_of_32", "int8 --group-size 32"},
      {"fp8", "fp8"},
      {"fp8_dynamic", "fp8-dynamic"},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    char command[512];
    snprintf(command, sizeof command,
             NIBKERN
             "quantize 1.0/wide out --force --scheme %s && old=1.0/outputs/%s && "
             "cmp $old/model.safetensors out/model.safetensors && "
             "test \"$(tr -d ' \\n' <$old/config.json)\" = \"$(tr -d ' \\n' <out/config.json)\"",
             cases[i][1], cases[i][0]);
    expect_shell(command, 0, "1 quantized");
  }
}
