// The folder that `nibkern quantize` makes, its messages, and what it leaves when it fails.
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/expect.h"
#include "tests/support/files.h"
#include "tests/tools/program.h"

#define QUANTIZE NIBKERN "quantize in out "

// A model of one tensor, whose data is a hole in the file.
static void write_tensor(const char *name, const char *type, const char *shape, long bytes) {
  char header[256];
  snprintf(header, sizeof header, "{\"%s\":[\"%s\",%s,[0,%ld]]}", name, type, shape, bytes);
  test_write_safetensors("in/model.safetensors", header, NULL, 0);
  cr_assert_eq(truncate("in/model.safetensors", 8 + (off_t)strlen(header) + bytes), 0);
}

static void set_up(void) {
  test_enter_scratch_folder();
  cr_assert_eq(mkdir("in", 0777), 0);
  test_write_text("in/config.json", "{\"model_type\": \"llama\"}\n");
  write_tensor("model.layers.0.mlp.up_proj.weight", "F16", "[64,576]", 64L * 576 * 2);
}

TestSuite(quantize_folder, .init = set_up, .fini = test_remove_scratch_folder);

static void expect_refusal(const char *command, int status, const char *words) {
  expect_shell(command, status, words);
  cr_expect_eq(test_count_files("."), 1, "%s left something behind", command);
}

#define FLAT_CONFIG "tr -d ' \\n' <out/config.json"

Test(quantize_folder, only_linear_layers_change_and_the_config_lists_the_rest) {
  test_write_safetensors("in/model.safetensors",
                         "{\"lm_head.weight\":[\"BF16\",[1,4],[0,8]],"
                         "\"model.embed_tokens.weight\":[\"BF16\",[1,4],[8,16]],"
                         "\"model.layers.0.input_layernorm.weight\":[\"BF16\",[4],[16,24]],"
                         "\"model.layers.0.mlp.router.weight\":[\"BF16\",[1,4],[24,32]],"
                         "\"model.layers.0.mlp.gate_proj.weight\":[\"BF16\",[1,4],[32,40]],"
                         "\"model.layers.0.mlp.gate_proj.bias\":[\"F64\",[1],[40,48]],"
                         "\"model.layers.1.down_proj.weight\":[\"BF16\",[1,4],[48,56]],"
                         "\"odd\\\"name.weight\":[\"BF16\",[1,4],[56,64]],"
                         "\"visual.0.fc.weight\":[\"BF16\",[1,4],[64,72]]}",
                         NULL, 72);
  expect_shell(QUANTIZE "--scheme int4 --group-size 2 --keep down_proj", 0,
               "out: 1 quantized to int4 in groups of 2 with zero points, 8 copied");
  const outcome config = run_shell(FLAT_CONFIG);
  cr_expect_str_eq(
      config.output,
      "{\"model_type\":\"llama\",\"quantization_config\":{\"quant_method\":\"compressed-tensors\","
      "\"format\":\"pack-quantized\",\"quantization_status\":\"compressed\",\"config_groups\":{"
      "\"group_0\":{\"weights\":{\"type\":\"int\",\"num_bits\":4,\"strategy\":\"group\","
      "\"group_size\":2,\"symmetric\":false,\"dynamic\":false},\"targets\":[\"Linear\"]}},"
      "\"ignore\":[\"lm_head\",\"re:(?!.*[.][0-9].*[.])\",\"re:.*[.](gate|router)$\",\"re:.*visual."
      "*\",\"model.embed_tokens\",\"model.layers.0.mlp."
      "router\","
      "\"model.layers.1.down_proj\",\"odd\\\"name\",\"visual.0.fc\"]}}");
  // The data of the three tensors that sort first, which the writer keeps together.
  expect_shell("od -An -v -tx1 out/model.safetensors | tr -d ' \\n'", 0,
               "000102030405060708090a0b0c0d0e0f1011121314151617");
}

// Loaders skip what `ignore` matches, and would fill such a layer with random numbers.
Test(quantize_folder, a_numbered_layer_is_not_a_block) {
  test_write_safetensors("in/model.safetensors",
                         "{\"h.0.mlp.0.weight\":[\"BF16\",[1,4],[0,8]],"
                         "\"mlp1.1.weight\":[\"BF16\",[1,4],[8,16]]}",
                         NULL, 16);
  expect_shell(QUANTIZE "--scheme int8", 0, "1 quantized");
  expect_shell(NIBKERN "inspect out | tr -s ' '", 0,
               "h.0.mlp.0.weight int8 [1, 4]\nmlp1.1.weight BF16 [1, 4]");
}

Test(quantize_folder, the_rest_of_the_config_keeps_its_values) {
  test_write_text(
      "in/config.json",
      "\xEF\xBB\xBF{\"a\": [0.5, 7, Infinity], \"b\": \"\\\"quantization_config\\\": {\",\r\n"
      "\"quantization_config\" : null, \"c\": {}}");
  expect_shell(QUANTIZE "--scheme fp8-dynamic && " FLAT_CONFIG, 0,
               "{\"a\":[0.5,7,Infinity],\"b\":\"\\\"quantization_config\\\":{\",\"quantization_"
               "config\":{\"quant");
  expect_shell(
      FLAT_CONFIG, 0,
      "\"input_activations\":{\"type\":\"float\",\"num_bits\":8,\"strategy\":\"token\","
      "\"symmetric\":true,\"dynamic\":true},\"targets\":[\"Linear\"]}},"
      "\"ignore\":[\"lm_head\",\"re:(?!.*[.][0-9].*[.])\",\"re:.*[.](gate|router)$\"]},\"c\":{}}");
  test_write_text("in/config.json", " { } ");
  expect_shell("rm -r out && " QUANTIZE "--scheme fp8 && " FLAT_CONFIG, 0,
               "\n{\"quantization_config\":{\"quant_method\":\"compressed-tensors\","
               "\"format\":\"float-quantized\"");
}

// As in a snapshot of the Hugging Face cache, files are links.
Test(quantize_folder, every_file_is_copied_or_named) {
  expect_shell(
      "seq 99999 >blob && cd in && mv model.safetensors ../weights && ln -s ../weights "
      "model.safetensors && "
      "ln -s ../blob tokenizer.json && ln -s . loop && mkdir original checkpoint-9 2_Dense && cp "
      "config.json checkpoint-9 && "
      "touch LICENSE .gitattributes pytorch_model.bin pytorch_model.bin.index.json q4.gguf "
      "speakers.pt "
      "2_Dense/pytorch_model.bin adapter_config.json && echo lora >adapter_model.safetensors",
      0, "");
  expect_shell("umask 027; " NIBKERN "quantize in/ out/ --scheme int8", 0,
               "nibkern: left out, as other copies of the model: checkpoint-9, original, "
               "pytorch_model.bin, pytorch_model.bin.index.json, q4.gguf\n"
               "nibkern: left out, as neither files nor readable folders: loop\n"
               "nibkern: left out, as hidden: .gitattributes\n");
  expect_shell(
      "echo [$(cd out; find . -type f | LC_ALL=C sort)] $(stat -c %a out)", 0,
      "[./2_Dense/pytorch_model.bin ./LICENSE ./adapter_config.json ./adapter_model.safetensors "
      "./config.json ./model.safetensors ./speakers.pt ./tokenizer.json] 750");
  expect_shell("cmp blob out/tokenizer.json && cat out/adapter_model.safetensors", 0, "lora");
}

Test(quantize_folder, usage_errors) {
  expect_refusal(QUANTIZE, 2, "needs --scheme");
  expect_refusal(NIBKERN "quantize in --scheme int4", 2, "quantize takes two paths");
  expect_refusal(QUANTIZE "--scheme int3", 2, "\"int3\", not int4");
  expect_refusal(QUANTIZE "--scheme int4 --group-size 0", 2, "not a positive number or row");
  expect_refusal(QUANTIZE "--scheme int4 --group-size 64k", 2, "\"64k\"");
  expect_refusal(QUANTIZE "--scheme fp8 --group-size 64", 2, "one scale for each row");
  expect_refusal(QUANTIZE "--scheme fp8 --to f32", 2, "quantize has no option --to");
  expect_refusal(QUANTIZE "--scheme fp8 $(seq -f --keep=%g 65)", 2, "over 64 times");
}

Test(quantize_folder, layers_that_do_not_fit) {
  expect_refusal(QUANTIZE "--scheme int4 --group-size 128", 1,
                 "up_proj.weight\" is 576 wide, which groups of 128 do not divide, and engines "
                 "take no partial group; use --group-size 64");
  expect_refusal(QUANTIZE "--scheme int4 --keep down", 1, "in no tensor's name");
  expect_refusal(QUANTIZE "--scheme int4 --keep up", 1, "nothing to quantize");
  write_tensor("h.0.fc.weight", "F16", "[1,48]", 96);
  expect_refusal(QUANTIZE "--scheme int4", 1, "use --group-size row");
  write_tensor("h.0.fc.weight", "F16", "[1,2097153]", 2097153L * 2);
  expect_refusal(QUANTIZE "--scheme int8", 1, "the limit is 2097152");
  write_tensor("h.0.fc.weight", "F64", "[1,1]", 8);
  expect_refusal(QUANTIZE "--scheme int8", 1, "is F64");
  test_write_safetensors("in/model.safetensors",
                         "{\"h.0.c_attn.bias\":[\"F16\",[6],[0,12]],"
                         "\"h.0.c_attn.weight\":[\"F16\",[2,6],[12,36]]}",
                         NULL, 36);
  expect_refusal(QUANTIZE "--scheme int8", 1, "Conv1D");
}

Test(quantize_folder, a_quantized_model_is_refused) {
  expect_shell(QUANTIZE "--scheme int4 && rm -r in && mv out in", 0, "");
  expect_refusal(QUANTIZE "--scheme int8", 1, "already quantized: in/config.json has a \"quantiz");
  test_write_text("in/config.json", "{}");
  expect_refusal(QUANTIZE "--scheme int8", 1, "up_proj.weight_packed");
  write_tensor("h.0.fc.weight", "F8_E4M3", "[1,1]", 1);
  expect_refusal(QUANTIZE "--scheme int8", 1, "already quantized: it has the F8_E4M3 tensor");
  test_write_text("in/config.json", "{\"text_config\": {\"compression_config\": {}}}");
  expect_refusal(QUANTIZE "--scheme int8", 1, "has a \"compression_config\"");
}

Test(quantize_folder, bad_configs) {
  static const char *const texts[] = {"",      "[]",     "{",     "{\"a\": {}",
                                      "{\"a}", "{\"a\\", "{} {}", "{]"};
  for (int i = 0; i < COUNT_OF(texts); ++i) {
    test_write_text("in/config.json", texts[i]);
    expect_refusal(QUANTIZE "--scheme int8", 1, "in/config.json: ");
  }
  test_write_text("in/config.json", "{\n\"a\": 1,}");
  expect_refusal(QUANTIZE "--scheme int8", 1, "line 2");
  expect_refusal(NIBKERN "quantize in/model.safetensors out --scheme int8", 1, "a model folder");
}

Test(quantize_folder, what_is_at_out_survives) {
  expect_refusal(NIBKERN "quantize in in --scheme int8", 1, "in already exists");
  expect_shell("echo precious >out; " QUANTIZE "--scheme int8", 1, "out already exists");
  expect_shell("mv out file && mkdir out && mv file out/.file; " QUANTIZE "--scheme int8", 1,
               "out already exists");
  expect_shell("cat out/.file && rm out/.file && chmod 700 out", 0, "precious");
  expect_shell("cd out && " NIBKERN
               "quantize ../in . --scheme int8 && rm config.json model.safetensors",
               0, "");
  expect_shell(QUANTIZE "--scheme int8 && stat -c 'mode %a' out", 0, "mode 700");
  cr_expect(test_count_files(".") == 2 && test_count_files("out") == 2);
}

Test(quantize_folder, a_failure_leaves_nothing) {
  expect_refusal("CUDA_VISIBLE_DEVICES= " QUANTIZE "--scheme int8 --device cuda", 1,
                 "cannot quantize on the GPU");
  expect_refusal("ulimit -f 4; " QUANTIZE "--scheme int8", 1, "File too large");
  expect_refusal(NIBKERN "quantize in no/out --scheme int8", 1, "no/out: cannot create a folder");
  expect_refusal("seq 9999 >in/vocab.txt; ulimit -f 4; " QUANTIZE "--scheme int8", 1,
                 "out/vocab.txt: cannot write it: File too large");
  expect_refusal("ln -s gone in/merges.txt; " QUANTIZE "--scheme int8", 1,
                 "merges.txt: cannot open");
}

Test(quantize_folder, a_signal_leaves_nothing) {
  write_tensor("h.0.fc.weight", "F32", "[65536,4096]", 1L << 30);
  expect_refusal(QUANTIZE
                 "--scheme int4 & "
                 "while kill -0 $! && ! test -e .nibkern-*/config.json; do sleep 0.01; done; "
                 "kill $!; wait $!; echo status $?",
                 0, "status 143");
}

Test(quantize_folder, memory_does_not_grow_with_the_model) {
  write_tensor("h.0.fc.weight", "F32", "[16384,4096]", 256L << 20);
  expect_shell(QUANTIZE "--scheme int4", 0, "1 quantized");
  struct rusage usage;
  cr_assert_eq(getrusage(RUSAGE_CHILDREN, &usage), 0);
  cr_assert_lt(usage.ru_maxrss, 128 << 10, "it took %ld KiB", usage.ru_maxrss);
}
