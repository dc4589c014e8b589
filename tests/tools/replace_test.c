// Nothing that exists is replaced without --force, and nothing of the input's model is with it.
#include <stdio.h>

#include "tests/support/files.h"
#include "tests/tools/models.h"
#include "tests/tools/program.h"

#define SHARD(n) "model-0000" #n "-of-00002.safetensors"
#define SUM "find -L m -type f | sort | xargs cksum"

static void write_weight(const char *path, const char *name) {
  char header[128];
  snprintf(header, sizeof header, "{\"%s\":[\"F32\",[1,2],[0,8]]}", name);
  test_write_safetensors(path, header, (float[]){1, 2}, 8);
}

static void set_up(void) {
  test_enter_scratch_folder();
  expect_shell("mkdir -p m/pooling && echo {} | tee m/tokenizer.json m/pooling/config.json", 0, "");
  test_write_json("m/config.json", "{'model_type': 'llama'}");
  write_weight("m/" SHARD(1), "h.0.a.weight");
  write_weight("m/" SHARD(2), "h.0.b.weight");
  write_weight("m/adapter_model.safetensors", "lora");
  test_write_json("m/model.safetensors.index.json", "{'weight_map': {'h.0.a.weight': '" SHARD(
                                                        1) "', 'h.0.b.weight': '" SHARD(2) "'}}");
  expect_shell(SUM " >sums", 0, "");
}

TestSuite(replace, .init = set_up, .fini = test_remove_scratch_folder);

static void expect_input_kept(const char *arguments, const char *words) {
  char command[256];
  snprintf(command, sizeof command, NIBKERN "%s", arguments);
  expect_shell(command, 1, words);
  snprintf(command, sizeof command, NIBKERN "%s --force", arguments);
  expect_shell(command, 1, words);
  cr_expect_eq(run_shell(SUM " | cmp - sums").status, 0, "%s changed the input", arguments);
}

Test(replace, a_file_needs_force) {
  expect_shell("echo precious >out; chmod 600 out; " NIBKERN "convert m out --to f16", 1,
               "out already exists");
  expect_shell("ln -s gone link; " NIBKERN "convert m link --to f16", 1, "link already exists");
  expect_shell("cat out; readlink link", 0, "precious\ngone");
  expect_shell(NIBKERN "convert m out --to f16 --force && stat -c 'mode %a' out", 0, "mode 600");
  expect_tensors("out", "h.0.a.weight F16 [1, 2];h.0.b.weight F16 [1, 2];");
  cr_expect_eq(test_count_files("."), 4);
}

// The tool is stopped once it holds its staging file open, which is after it has looked at OUT.
Test(replace, a_file_that_appears_meanwhile_survives) {
  test_write_safetensors("big", "{\"w\":[\"F32\",[100000000],[0,400000000]]}", NULL, 0);
  expect_shell("truncate -s +400000000 big; " NIBKERN
               "convert big out --to f4_e2m1 & "
               "while kill -0 $! && ! ls -l /proc/$!/fd | grep -q 'deleted\\|[.]part'; do :; done; "
               "kill -STOP $!; echo precious >out; kill -CONT $!; wait $!",
               1, "out already exists");
  expect_shell("echo $(cat out; ls -A)", 0, "precious big m out sums");
}

Test(replace, no_file_of_the_model_is_replaced) {
  expect_input_kept("convert m/model-*.safetensors --to f16", "input");
  expect_input_kept("convert m/" SHARD(1) " m/config.json --to f16", "input");
  expect_input_kept("convert m/" SHARD(1) " m/model.safetensors.index.json --to f16", "input");
  expect_input_kept("convert m/" SHARD(1) " m/tokenizer.json --to f16", "belongs to the input");
  expect_input_kept("convert m m/adapter_model.safetensors --to f16", "belongs to the input");
  expect_input_kept("convert m m/pooling/config.json --to f16", "belongs to the input");
  expect_shell("ln -s m/" SHARD(1) " link && ln -s m alias", 0, "");
  expect_input_kept("convert link alias/" SHARD(2) " --to f16", "input");
  expect_input_kept("convert m alias/ --to f16", "belongs to the input");
  expect_input_kept("convert m/" SHARD(1) " m --to f16", "belongs to the input");
  expect_input_kept("quantize m m/. --scheme int8", "belongs to the input");
  expect_input_kept("quantize m m/pooling --scheme int8", "belongs to the input");
}

Test(replace, shards_with_no_index_or_config_are_still_one_model) {
  expect_shell("rm m/*.json && " SUM " >sums", 0, "");
  expect_input_kept("convert m/model-*.safetensors --to f16", "");
}

Test(replace, nor_is_what_its_links_point_to) {
  expect_shell("mv m real && mkdir m && ln -s \"$PWD\"/real/*.* m && " SUM " >sums", 0, "");
  expect_input_kept("convert m real/tokenizer.json --to f16", "belongs to the input");
  expect_shell(NIBKERN "quantize m real --scheme int8 --force", 1, "belongs to the input");
  expect_shell(SUM " | cmp - sums && ! ls -A real | grep nibkern", 0, "");
}

Test(replace, nothing_hides_the_model) {
  expect_input_kept("convert m m/model.safetensors --to f16", "would hide");
  expect_input_kept("convert m/" SHARD(1) " m/model.safetensors --to f16", "would hide");
  expect_input_kept("convert m m/quantize_config.json --to f16", "would hide");
  expect_shell("mkdir one && cp m/" SHARD(1) " one/only.safetensors; " NIBKERN
                                             "convert one one/second.safetensors --to f16",
               1, "would hide");
}

Test(replace, an_earlier_output_beside_the_model_is_not_the_model) {
  expect_shell(NIBKERN "convert m m/f16.safetensors --to f16", 0, "2 converted");
  expect_shell(NIBKERN "convert m m/f16.safetensors --to f16 --force", 0, "2 converted");
  expect_shell("mkdir m/int8 && " NIBKERN "quantize m m/int8 --scheme int8", 0, "2 quantized");
  expect_shell(NIBKERN
               "quantize m m/int8 --scheme int8 --force && ! test -e m/int8/int8 && ! test -e "
               "m/int8/f16.safetensors",
               0, "2 quantized");
}

Test(replace, force_on_a_folder_replaces_the_model_and_nothing_else) {
  expect_shell(NIBKERN
               "convert m out/ --to f16 --shard-size 1 && "
               "echo precious | tee out/notes out/pooling/notes out/mine.safetensors "
               "out/quantize_config.json",
               0, "in 2 shards");
  expect_shell(NIBKERN "convert m out --to bf16", 1, "write into it with --force");
  expect_shell(NIBKERN "convert m out --to bf16 --force && echo [$(LC_ALL=C ls -A out)]", 0,
               "[adapter_model.safetensors config.json mine.safetensors model.safetensors notes "
               "pooling tokenizer.json]");
  expect_shell("echo $(cat out/notes out/pooling/notes out/mine.safetensors)", 0,
               "precious precious precious");
  expect_shell(
      NIBKERN
      "quantize m out --scheme int8 --force --shard-size 1 && ! test -e out/model.safetensors",
      0, "");
  expect_shell("rm out/tokenizer.json && mkdir out/tokenizer.json; " NIBKERN
               "convert m out --to f16 --force",
               1, "tokenizer.json is in the way");
  expect_shell("grep -c compressed-tensors out/config.json", 0, "1");
}

Test(replace, an_earlier_models_config_does_not_stay_with_new_weights) {
  expect_shell(NIBKERN "quantize m out --scheme int8 && echo {} >out/adapter_config.json", 0, "");
  expect_shell(NIBKERN "convert m out --to f16 --force", 1, "out/adapter_config.json is not the");
  expect_shell("rm out/adapter_config.json; " NIBKERN
               "convert m/adapter_model.safetensors out --to f16 --force",
               1, "out/config.json is not the");
  expect_tensors("out", "h.0.a.weight int8 [1, 2];h.0.b.weight int8 [1, 2];");
}
