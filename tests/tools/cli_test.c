// The tool's messages, and what it leaves on disk when it fails.
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/support/expect.h"
#include "tests/support/files.h"
#include "tests/tools/program.h"

static void set_up(void) {
  test_enter_scratch_folder();
  test_write_safetensors(
      "in", "{\"__metadata__\":{\"by\":\"\\u001b[2J\"},\"w\":[\"F16\",[3,999],[0,5994]]}", NULL,
      5994);
}

TestSuite(cli, .init = set_up, .fini = test_remove_scratch_folder);

Test(cli, info_inspect_and_help) {
  expect_shell(NIBKERN "info", 0, "nibkern 1.1.0\narchitectures: ");
  expect_shell(NIBKERN "inspect in", 0,
               "w  F16          [3, 999]\nmetadata: by = \\x1b[2J\ntensors: 1, elements: 2997, "
               "bytes: 5994\n");
  expect_shell(NIBKERN "inspect missing", 1, "nibkern: missing: cannot open it: No such file");
  expect_shell(NIBKERN "inspect in >/dev/full", 1, "cannot write to standard output");
  expect_shell(NIBKERN "convert --help", 0, "f8_e5m2");
}

#define ODD "\\u009b\\u202e\\u200b"
#define ODD_BYTES "$(printf '\\302\\233\\342\\200\\256\\377')"

static void expect_only_ascii(const char *command, const char *words) {
  const outcome result = run_shell(command);
  cr_expect(strstr(result.output, words), "%s: %s", command, result.output);
  for (const char *at = result.output; *at; ++at)
    REQUIRE(*at == '\n' || (*at >= ' ' && *at <= '~'), "%s: %s", command, result.output);
}

Test(cli, names_stay_text) {
  expect_shell("mkdir m && echo {} >m/config.json && touch m/" ODD_BYTES ".gguf", 0, "");
  test_write_safetensors("m/model.safetensors",
                         "{\"__metadata__\":{\"" ODD "\":\"" ODD "\"},\"h.0." ODD
                         ".weight\":[\"F32\",[1,1],[0,4]]}",
                         (float[]){7e4F}, 4);
  expect_only_ascii(NIBKERN "inspect m", "\\u202e\\u200b.weight  F32");
  expect_only_ascii(NIBKERN "inspect " ODD_BYTES, "\\u202e\\xff: cannot open");
  expect_only_ascii(NIBKERN "convert m a" ODD_BYTES " --to f16 --lossy",
                    "\\u202e\\xff: 1 converted");
  expect_only_ascii(NIBKERN "quantize m b" ODD_BYTES " --scheme int8", "\\u202e\\xff: 1 quantized");
  expect_only_ascii(NIBKERN "convert m c --to " ODD_BYTES, "\\u202e\\xff\", which");
  test_write_safetensors("in", "{\"\\u5c42\":[\"U8\",[],[0,1]]}", NULL, 1);
  expect_shell(NIBKERN "inspect in", 0, "\xE5\xB1\x82  U8");
}

Test(cli, usage_errors) {
  expect_shell(NIBKERN, 2, "Usage:");
  expect_shell(NIBKERN "transmute", 2, "no command \"transmute\"");
  expect_shell(NIBKERN "convert in out", 2, "needs --to");
  expect_shell(NIBKERN "convert in --to f32", 2, "two paths");
  expect_shell(NIBKERN "convert in out --to", 2, "--to needs a value");
  expect_shell(NIBKERN "convert in out --to f17", 2, "\"f17\", which is not a type");
  expect_shell(NIBKERN "convert in out --to tf32", 2, "cannot hold tf32");
  expect_shell(NIBKERN "convert in out --to f32 --fast", 2, "no option --fast");
  expect_shell(NIBKERN "convert in out --to f32 --force=no", 2, "--force=no has a value");
  expect_shell(NIBKERN "convert in out --to f32 --device tpu", 2, "\"tpu\"");
  expect_shell(NIBKERN "convert in out --to f32 --overflow wrap", 2, "\"wrap\"");
  expect_shell(NIBKERN "convert in out --to i8 --overflow nonfinite", 2, "i8 has no infinity");
  cr_assert_eq(test_count_files("."), 1);
}

Test(cli, a_failed_conversion_changes_nothing) {
  test_write_text("out", "precious");
  expect_shell(NIBKERN "convert in out --to f4_e2m1 --force", 1, "\"w\" has 2997 elements of F4");
  expect_shell("CUDA_VISIBLE_DEVICES= " NIBKERN "convert in out --to f32 --device cuda", 1,
               "cannot convert on the GPU");
  expect_shell("ulimit -f 4; " NIBKERN "convert in out --to f32 --force", 1, "File too large");
  expect_shell("ulimit -f 4; " NIBKERN "convert in new --to f32", 1, "nibkern: new: cannot");
  expect_shell(NIBKERN "convert in ./in --to f32", 1, "also the input");
  expect_shell(NIBKERN "convert in out --to f32 --force >>out", 1, "standard streams");
  expect_shell("cat out", 0, "precious");
  expect_shell(NIBKERN "inspect in", 0, "F16");
  cr_assert_eq(test_count_files("."), 2);
}

Test(cli, the_output_may_not_hide_the_shards) {
  test_write_text("model.safetensors.index.json", "{\"weight_map\": {\"w\": \"in\"}}");
  expect_shell(NIBKERN "convert . ./model.safetensors --to f32", 1, "would hide");
  expect_shell(NIBKERN "convert . ./other.safetensors --to f32", 0, "1 converted");
}

Test(cli, progress_shows_only_on_a_terminal) {
  expect_shell("script -qec '" NIBKERN "convert in out --to f32' /dev/null </dev/null", 0,
               "100% of");
  const outcome piped = run_shell(NIBKERN "convert in out --to f32 --force");
  cr_assert_str_eq(piped.output, "out: 1 converted to f32, 0 copied\n");
}

Test(cli, memory_does_not_grow_with_the_model) {
  const char header[] = "{\"w\":[\"F32\",[400000000],[0,1600000000]]}";
  test_write_safetensors("big", header, NULL, 0);
  cr_assert_eq(truncate("big", 8 + (off_t)strlen(header) + 1600000000), 0);
  expect_shell(NIBKERN "convert big out --to f4_e2m1", 0, "1 converted");
  struct rusage usage;
  cr_assert_eq(getrusage(RUSAGE_CHILDREN, &usage), 0);
  cr_assert_lt(usage.ru_maxrss, 200 << 10, "it took %ld KiB", usage.ru_maxrss);
}

Test(cli, other_programs) {
  expect_shell("\"$ROOT/examples/dlpack\"", 0, "[[1, 3], [2, 4]]");
  expect_shell("\"$ROOT/bench/bench\" --list cast/bf16-f32/", 0, "cast/bf16-f32/small\n");
  expect_shell("\"$ROOT/bench/bench\" nothing", 2, "no case starts with \"nothing\"");
}
