// The example engine, on generated models.
#include <string.h>

#include "tests/models/llama_runs.h"
#include "tests/tools/program.h"

static const tiny_llama plain = {IS_LLAMA, .theta = 1e4};
static const tiny_llama tied = {IS_TIED, 1e4, .tied = true};

TestSuite(llama, .init = set_up_llama, .fini = test_remove_scratch_folder);

Test(llama, quantizing_while_loading) {
  const struct {
    llama_options options;
    nbk_dtype layer_codes, head_codes;
  } cases[] = {{{.weights = NBK_F8_E4M3}, NBK_F8_E4M3, NBK_F8_E4M3},
               {{.weights = NBK_I8}, NBK_I8, NBK_I8},
               {{.weights = NBK_I4}, NBK_U4, NBK_I8},
               {{.weights = NBK_I4, .head = NBK_BF16}, NBK_U4, NBK_DTYPE_NONE},
               {{.weights = NBK_I4, .head = NBK_I4, .symmetric = true}, NBK_I4, NBK_I4}};
  for (int i = 0; i < 2 * COUNT_OF(cases); ++i) {
    const tiny_llama *model = i % 2 ? &tied : &plain;
    tiny_llama_write(model);
    const double error = logit_error(model, "model", cases[i / 2].options, cases[i / 2].layer_codes,
                                     cases[i / 2].head_codes);
    EXPECT(error < LLAMA_LOGITS_BF16, "case %d: the error is %g", i, error);
  }
}

Test(llama, a_quantized_checkpoint) {
  llama_engine *engine;
  tiny_llama_write(&plain);
  expect_shell(NIBKERN "quantize model int4 --scheme int4", 0, "");
  const double error = logit_error(&plain, "int4", (llama_options){0}, NBK_U4, NBK_DTYPE_NONE);
  EXPECT(error < LLAMA_LOGITS_BF16, "the error is %g", error);
  EXPECT_ERROR(try_open(&engine, "int4", (llama_options){.weights = NBK_I8}), "already quantized");
}

Test(llama, cache_formats) {
  const struct {
    nbk_dtype dtype;
    double least;  // Less would mean that the option was ignored.
    double most;
  } cases[] = {{NBK_F16, 0, LLAMA_LOGITS_BF16},
               {NBK_I8, 0, LLAMA_LOGITS_CACHE(0x1p-8)},
               {NBK_F8_E4M3, LLAMA_LOGITS_BF16, LLAMA_LOGITS_CACHE(0x1p-5)},
               {NBK_U4, LLAMA_LOGITS_BF16, LLAMA_LOGITS_CACHE(0x1p-4)}};
  tiny_llama_write(&plain);
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    const double error = logit_error(&plain, "model", (llama_options){.kv = cases[i].dtype}, 0, 0);
    EXPECT(error > cases[i].least && error < cases[i].most, "%s: the error is %g",
           nbk_dtype_name(cases[i].dtype), error);
  }
}

// With keys of zero attention is even, so that only V's format can add an error.
Test(llama, keys_and_values_in_different_formats) {
  const tiny_llama model = {IS_LLAMA, 1e4, .gains = {{"k_proj", 0}}};
  tiny_llama_write(&model);
  const double keys =
      logit_error(&model, "model", (llama_options){.kv = NBK_U4, .v = NBK_BF16}, 0, 0);
  const double values = logit_error(&model, "model", (llama_options){.v = NBK_U4}, 0, 0);
  cr_expect_lt(keys, LLAMA_LOGITS_BF16);
  cr_expect(values > LLAMA_LOGITS_BF16 && values < LLAMA_LOGITS_CACHE(0x1p-4), "%g", values);
}

// One channel of K's bias is an outlier. That costs an error of 0.14 with the rotation, and 0.42
// without.
Test(llama, an_int4_key_is_rotated) {
  enum { PROMPT = 30 };
  const tiny_llama model = {"'model_type': 'qwen2'", 1e4, .qkv_bias = true,
                            .spoiled = {"model.layers.0.self_attn.k_proj.bias", 64}};
  static record runs[2];
  double exact[TINY_VOCABULARY];
  tiny_llama_write(&model);
  for (int i = 0; i < 2; ++i) {
    llama_engine *engine;
    make_request(&runs[i], PROMPT, 1, 1);
    REQUIRE_TRUE(
        try_open(&engine, "model", (llama_options){.kv = i ? NBK_U4 : NBK_BF16, .v = NBK_BF16}));
    serve(engine, &runs[i], 1, 1);
    llama_close(engine);
  }
  for (int i = 0; i < TINY_VOCABULARY; ++i) exact[i] = runs[0].logits[0][i];
  const double error = relative_error(runs[1].logits[0], exact);
  EXPECT(error > LLAMA_LOGITS_BF16 && error < 0.25, "the error is %g", error);
}

Test(llama, the_same_bits_alone_and_in_a_changing_batch) {
  enum { REQUESTS = 14 };
  static record alone[REQUESTS], together[REQUESTS];
  // The second has so few pages that requests wait for them.
  const llama_options cases[] = {{.pages = 0}, {.weights = NBK_I4, .kv = NBK_U4, .pages = 7}};
  tiny_llama_write(&tied);
  for (int which = 0; which < COUNT_OF(cases); ++which) {
    for (int i = 0; i < 2 * REQUESTS; ++i) {
      const int n = i / 2;
      record *one = i % 2 ? &alone[n] : &together[n];
      make_request(one, 1 + n * n * 3 % 31, n == 9 ? 1 : MOST_STEPS - n % 4, (uint64_t)n);
      one->request.temperature = n % 5 == 2 ? 1 : 0;
      one->request.seed = n;
    }
    llama_engine *engine;
    REQUIRE_TRUE(try_open(&engine, "model", cases[which]));
    EXPECT(serve(engine, together, REQUESTS, BATCH) >= (which ? 3 : BATCH),
           "the batch stayed small");
    serve(engine, alone, REQUESTS, 1);
    llama_close(engine);
    for (int i = 0; i < REQUESTS; ++i) {
      EXPECT(memcmp(alone[i].tokens, together[i].tokens, sizeof alone->tokens) == 0 &&
                 memcmp((void *)alone[i].logits, (void *)together[i].logits,
                        sizeof alone->logits) == 0,
             "case %d: request %d differs", which, i);
    }
  }
}

Test(llama, cancelling_frees_pages) {
  llama_engine *engine;
  record one;
  int64_t id;
  tiny_llama_write(&plain);
  REQUIRE_TRUE(try_open(&engine, "model", (llama_options){.pages = 2}));
  make_request(&one, 30, 4, 1);
  EXPECT_ERROR(llama_submit(engine, &one.request, &id), "count of pages is 3");
  one.request.steps = 3;
  REQUIRE_TRUE(llama_submit(engine, &one.request, &id));
  EXPECT_ERROR(llama_submit(engine, &one.request, &id), "no room");
  llama_cancel(engine, id);
  REQUIRE_TRUE(llama_submit(engine, &one.request, &id));
  llama_close(engine);
}

Test(llama, a_request_goes_on_from_a_replaced_token) {
  enum { PROMPT = 3 };
  static double exact[PROMPT + 1][TINY_VOCABULARY];
  llama_engine *engine;
  llama_output outputs[BATCH];
  record one;
  int64_t id, count;
  tiny_llama_write(&plain);
  REQUIRE_TRUE(try_open(&engine, "model", (llama_options){0}));
  make_request(&one, PROMPT, 2, 1);
  REQUIRE_TRUE(llama_submit(engine, &one.request, &id));
  EXPECT_ERROR(llama_replace_token(engine, id, 0), "no generated token yet");
  REQUIRE_TRUE(llama_step(engine, outputs, &count));
  one.tokens[PROMPT] = (outputs[0].token + 1) % TINY_VOCABULARY;
  REQUIRE_TRUE(llama_replace_token(engine, id, one.tokens[PROMPT]));
  EXPECT_ERROR(llama_replace_token(engine, id, TINY_VOCABULARY), "the token is 101");
  REQUIRE_TRUE(llama_step(engine, outputs, &count));
  REQUIRE_TRUE(llama_read_logits(engine, 0, one.logits[0]));
  EXPECT_ERROR(llama_replace_token(engine, id, 0), "request 0 has left");
  llama_close(engine);
  tiny_llama_logits(*exact, &plain, one.tokens, PROMPT + 1, NBK_DTYPE_NONE, NBK_DTYPE_NONE);
  const double error = relative_error(one.logits[0], exact[PROMPT]);
  EXPECT(error < LLAMA_LOGITS_BF16, "the error is %g", error);
}
