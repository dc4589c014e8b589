// The example engine's command line.
#include <stdio.h>

#include "tests/models/llama_runs.h"
#include "tests/tools/program.h"

static const tiny_llama plain = {IS_LLAMA, .theta = 1e4};

TestSuite(llama_program, .init = set_up_llama, .fini = test_remove_scratch_folder);

Test(llama_program, samples_as_told) {
#define IDS(options) run_shell(LLAMA "--tokens 1,2,3 --steps 12 2>/dev/null " options).output
  tiny_llama_write(&plain);
  expect_shell(LLAMA "--tokens 1,2,3 --steps 3 | grep -Ex '[0-9]+,[0-9]+,[0-9]+'", 0, "decode: 2");
  cr_expect(strcmp(IDS("--temperature 2 --top-k 1"), IDS("--temperature 2 --top-p 0.001")) == 0);
  cr_expect(strcmp(IDS("--temperature 2 --seed 1"), IDS("--temperature 2 --seed 2")) != 0);
  cr_expect(!strchr(IDS("--stop $(seq -s, 0 100) --stop 0"), ','));
}

Test(llama_program, refuses_bad_input) {
  tiny_llama_write(&plain);
  expect_shell(LLAMA "--tokens 1,,2 --steps 1", 2, "--tokens 1,,2: expected an integer");
  expect_shell(LLAMA "--tokens 1 --steps 1 --kv int3", 2, "--kv int3");
  expect_shell(LLAMA "--tokens 1 --steps 1 --top-k 3", 2, "need a --temperature");
  expect_shell(LLAMA "--tokens 101 --steps 1", 1, "a token is 101");
  expect_shell(LLAMA "--tokens 1 --steps 48", 1, "length is 49");
  expect_shell(LLAMA "--tokens 1 --steps 1 --ranks 0", 2, "--ranks 0: expected an integer from 1");
  expect_shell(LLAMA "--tokens 1 --steps 1 --ranks 2 --device cpu", 2, "needs --device cuda");
  expect_shell(LLAMA "--tokens 1 --steps 1 --kv fp8,int4,fp8", 2, "--kv fp8,int4,fp8");
  expect_shell(LLAMA "--tokens 1 --steps", 2, "--steps needs a value");
  expect_shell(LLAMA "--tokens 1 --steps 1 --colour red", 2, "--colour: unknown option");
  expect_shell(LLAMA "--tokens 1 2 --steps 1", 2, "2 is not an option");
  expect_shell(LLAMA "--tokens 1 --tokens-file - --steps 1", 2, "one of --tokens and");
  expect_shell(LLAMA "--tokens 1 --steps 1 --symmetric", 1, "for int4 weights only");
  expect_shell(LLAMA "--tokens 1 --steps 1 --weights int4 --group-size 24", 1, "multiple of 16");
  expect_shell(LLAMA "--tokens 1 --steps 1 --weights bf16 --activations f16", 1, "cannot multiply");
  expect_shell(LLAMA "--help", 0, "Usage: llama");
  // A copy has no llama_nccl beside it.
  expect_shell(
      "cp \"$ROOT/examples/llama/llama\" . && "
      "./llama --model model --tokens 1 --steps 1 --ranks 2",
      1, "--ranks 2 needs ");
}

static void expect_logits_file(const char *words, llama_options options) {
  char command[256];
  llama_engine *engine;
  record run = {.request = {run.tokens, 3, .steps = 2}, .tokens = {1, 2, 3}};
  REQUIRE_TRUE(try_open(&engine, "model", options));
  serve(engine, &run, 1, 1);
  llama_close(engine);
  test_write_file("wanted", run.logits, 2 * sizeof *run.logits);
  snprintf(command, sizeof command,
           LLAMA "--tokens=1,2,3 --steps 2 --logits got --force %s && cmp got wanted", words);
  expect_shell(command, 0, "");
}

Test(llama_program, formats_reach_the_engine) {
  tiny_llama_write(&plain);
  expect_logits_file("--kv fp8,int4", (llama_options){.kv = NBK_F8_E4M3, .v = NBK_U4});
  expect_logits_file("--activations f16", (llama_options){.activations = NBK_F16});
  expect_logits_file(
      "--weights int4 --symmetric --group-size 64 --head fp8",
      (llama_options){.weights = NBK_I4, .symmetric = true, .group_size = 64, .head = NBK_F8_E4M3});
}

#define LOGITS LLAMA "--tokens 1 --steps 2 --logits "

Test(llama_program, logits_replace_nothing_unasked) {
  tiny_llama_write(&plain);
  test_write_text("old", "mine");
  expect_shell(LOGITS "old", 1, "old exists; --force");
  expect_shell(LOGITS "old --force --tokens 101", 1, "a token is 101");
  expect_shell("cat old", 0, "mine");
  expect_shell(LOGITS "old --force && " LOGITS "new && cmp old new && wc -c <new", 0, "808");
  expect_shell(LOGITS "/dev/null", 0, "decode: 1");
}

Test(llama_program, logits_never_replace_a_file_of_the_model) {
  const char *const paths[] = {"model/model.safetensors",
                               "model/config.json",
                               "model/tokenizer.json",
                               "model/original/params.json",
                               "blob",
                               "soft",
                               "hard"};
  tiny_llama_write(&plain);
  expect_shell(
      "mkdir model/original && echo 1 >model/original/params.json && echo 2 >blob && "
      "ln -s ../blob model/tokenizer.json && ln -s model/model.safetensors soft && "
      "ln model/config.json hard && cp -rL model before",
      0, "");
  for (int i = 0; i < COUNT_OF(paths); ++i) {
    char command[256];
    snprintf(command, sizeof command, LOGITS "%s --force", paths[i]);
    expect_shell(command, 1, "is a file of the model");
  }
  expect_shell("diff -r model before", 0, "");
}

Test(llama_program, ids_in_the_forms_that_people_save) {
  const char *const forms[] = {"7,20,3",
                               "7 20\t3\n",
                               "7\r\n20\r\n3\r\n\r\n",
                               "7, 20,\n3,\n",
                               "[\n  7,\n  20,\n  3\n]\n",
                               "\xEF\xBB\xBF[[7, 20, 3]]",
                               "7.0\n2.000000000000000000e+01\n3.000e+00\n"};
  tiny_llama_write(&plain);
  expect_shell(LLAMA "--tokens 7,20,3 --steps 1 --logits wanted", 0, "");
  for (int i = 0; i < COUNT_OF(forms); ++i) {
    test_write_text("ids", forms[i]);
    expect_shell(LLAMA "--tokens-file ids --steps 1 --logits got --force && cmp got wanted", 0, "");
  }
  expect_shell("cat ids | " LLAMA "--tokens-file - --steps 1 --logits piped && cmp piped wanted", 0,
               "");
}

Test(llama_program, bad_ids_name_their_line) {
  const char *const cases[][2] = {{"1\n2\nthree", "ids, line 3: expected an integer"},
                                  {"1,\n-2", "line 2: expected an integer"},
                                  {"1.5", "found \"1.5\""},
                                  {"1.000", "found \"1.000\""},
                                  {"4294967297", "found \"4294967297\""},
                                  {"[1, 2", "expected the ]"},
                                  {"[[1], [2]]", "the one list"},
                                  {"[1]\n[2]", "line 2: there is more"},
                                  {"[]", "there are no ids"},
                                  {"", "there are no ids"}};
  tiny_llama_write(&plain);
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    test_write_text("ids", cases[i][0]);
    expect_shell(LLAMA "--tokens-file ids --steps 1", 1, cases[i][1]);
  }
  test_write_file("ids",
                  "\xFF\xFE"
                  "1\0",
                  4);
  expect_shell(LLAMA "--tokens-file ids --steps 1", 1, "as UTF-8");
  expect_shell(LLAMA "--tokens-file model --steps 1", 1, "model: Is a directory");
}

// One argument may have 128 KiB. Running all these would be slow, but the limit's message counts
// them.
Test(llama_program, a_prompt_too_long_for_an_argument) {
  tiny_llama_write(&plain);
  expect_shell("seq -s, 10001 40000 | " LLAMA "--tokens-file - --steps 1", 1, "length is 30001");
}

Test(llama_program, names_stay_text) {
  const char *const commands[] = {LLAMA "--tokens 1 --steps 1",
                                  LLAMA "--tokens 1 --steps 1 --model '\033[2J\xC2\x9B'",
                                  LLAMA "'--\033[2J\xC2\x9B'", LLAMA "--tokens '\033\xC2\x9B'"};
  tiny_llama_write(&(tiny_llama){IS_LLAMA, .extra = {"\033[2J\xC2\x9B", 1}, .extra_count = 1});
  for (int i = 0; i < COUNT_OF(commands); ++i) {
    const outcome result = run_shell(commands[i]);
    EXPECT(
        result.status != 0 && strstr(result.output, "\\x1b") && !strpbrk(result.output, "\033\x9B"),
        "case %d", i);
  }
  tiny_llama_write(&(tiny_llama){.settings = "'model_type': '\\u202e\\u009b'"});
  expect_shell(LLAMA "--tokens 1 --steps 1 2>&1 | grep -iF '\"\\u202e\\u009b\"'", 0, "model_type");
}
