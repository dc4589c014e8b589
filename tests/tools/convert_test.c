// `nibkern convert` and the examples, on each back end.
#include <inttypes.h>
#include <nibkern/io/safetensors.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/files.h"
#include "tests/support/harness.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"
#include "tests/tools/program.h"

static void set_up(void) {
  test_require_backend();
  test_enter_scratch_folder();
}

TestSuite(convert, .init = set_up, .fini = test_remove_scratch_folder);

// The bool puts the rest at odd addresses, and "long" spans two of the tool's chunks.
static void write_model(void) {
  enum { BYTES = 4200025 };
  uint8_t *data = malloc(BYTES);
  cr_assert_not_null(data);
  uint64_t random = 1;
  for (int i = 0; i < BYTES; ++i) data[i] = (uint8_t)random_bits(&random);
  test_write_safetensors("in",
                         "{\"__metadata__\":{\"format\":\"pt\"},\"mask\":[\"BOOL\",[1],[0,1]],"
                         "\"steps\":[\"I64\",[],[1,9]],\"empty\":[\"F16\",[0,4],[9,9]],"
                         "\"nibbles\":[\"F4\",[2,8],[9,17]],\"pair\":[\"F32\",[2],[17,25]],"
                         "\"long\":[\"BF16\",[2100,1000],[25,4200025]]}",
                         data, BYTES);
  free(data);
}

static void check_tensor(const nbk_view *out, const nbk_view *in, nbk_dtype to,
                         nbk_overflow overflow) {
  const bool is_float = nbk_format_of(in->dtype).kind == NBK_KIND_FLOAT;
  cr_assert_eq(out->dtype, is_float ? to : in->dtype);
  cr_assert(out->rank == in->rank && memcmp(out->shape, in->shape, sizeof in->shape) == 0);
  for (int64_t i = 0; i < nbk_view_count(in); ++i) {
    uint64_t right = test_get(in, i);
    if (is_float)
      right = oracle_code(to, oracle_value(in->dtype, right), overflow, NBK_ROUND_NEAREST_EVEN);
    REQUIRE(oracle_same(out->dtype, test_get(out, i), right), "element %" PRId64 " is wrong", i);
  }
}

static void check_conversion(const char *options, nbk_dtype to, nbk_overflow overflow) {
  char command[128];
  snprintf(command, sizeof command, NIBKERN "convert in out --force --lossy --device $DEVICE %s",
           options);
  expect_shell(command, 0, ", 2 copied");
  nbk_safetensors *in;
  nbk_safetensors *out;
  REQUIRE_OK(nbk_safetensors_open(&in, "in"));
  REQUIRE_OK(nbk_safetensors_open(&out, "out"));
  const nbk_safetensors_contents *contents = nbk_safetensors_list(out);
  cr_assert(contents->tensor_count == 6 && contents->metadata_count == 1);
  cr_expect_str_eq(contents->metadata[0].value, "pt");
  cr_expect_str_eq(contents->tensors[2].type, "BOOL");
  for (int64_t i = 0; i < contents->tensor_count; ++i) {
    nbk_view views[2];
    REQUIRE_OK(nbk_safetensors_view(&views[0], out, contents->tensors[i].name));
    REQUIRE_OK(nbk_safetensors_view(&views[1], in, contents->tensors[i].name));
    check_tensor(&views[0], &views[1], to, overflow);
  }
  nbk_safetensors_close(in);
  nbk_safetensors_close(out);
}

Test(convert, converts_floats_and_copies_the_rest) {
  write_model();
  check_conversion("--to f32", NBK_F32, NBK_OVERFLOW_DEFAULT);
  check_conversion("--to=float16 --overflow saturate", NBK_F16, NBK_OVERFLOW_SATURATE);
  check_conversion("--to F8_E4M3 --overflow nonfinite", NBK_F8_E4M3, NBK_OVERFLOW_NONFINITE);
  check_conversion("--to f4_e2m1", NBK_F4_E2M1, NBK_OVERFLOW_DEFAULT);
  cr_assert_eq(test_count_files("."), 2);
}

Test(convert, examples) {
  expect_shell("\"$ROOT/examples/quickstart\"", 0, test_on_gpu() ? "on the GPU" : "bf16 -> f32");
  test_write_safetensors("in", "{\"w\":[\"BF16\",[2],[0,4]]}", (uint16_t[]){0x3FC0, 0xC000}, 4);
  expect_shell("\"$ROOT/examples/load_tensor\" in w", 0, "1.5\n-2\n");
}
