// Values that are not finite, or that pass f16's range, never become tokens.
#include <math.h>

#include "tests/models/llama_runs.h"
#include "tests/tools/program.h"

#define IS_F16 IS_LLAMA ", 'dtype': 'float16'"
#define RUN LLAMA "--tokens 1,2,3 --steps 4 "

TestSuite(llama_overflow, .init = set_up_llama, .fini = test_remove_scratch_folder);

Test(llama_overflow, a_weight_that_is_not_finite_is_named) {
  const tiny_change cases[] = {{"model.layers.1.mlp.down_proj.weight", NAN},
                               {"model.layers.0.self_attn.k_proj.weight", -INFINITY},
                               {"model.layers.0.self_attn.v_proj.bias", NAN},
                               {"model.layers.1.input_layernorm.weight", INFINITY},
                               {"model.embed_tokens.weight", NAN},
                               {"model.norm.weight", 0x1p127F},
                               {"lm_head.weight", INFINITY},
                               {"lm_head.weight", 0x1p127F}};
  const nbk_dtype formats[] = {NBK_DTYPE_NONE, NBK_F8_E4M3, NBK_I8, NBK_I4};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    tiny_llama_write(&(tiny_llama){"'model_type': 'qwen2'", .qkv_bias = true, .spoiled = cases[i]});
    for (int j = 0; j < COUNT_OF(formats); ++j) {
      llama_engine *engine;
      EXPECT_ERROR(try_open(&engine, "model", (llama_options){.weights = formats[j]}),
                   cases[i].name);
    }
    expect_shell(RUN, 1, cases[i].name);
  }
}

Test(llama_overflow, a_weight_that_f16_cannot_hold) {
  const tiny_change cases[] = {{"model.embed_tokens.weight", 0x1p17F},
                               {"model.layers.0.mlp.up_proj.weight", 0x1p30F},
                               {"model.norm.weight", 0x1p15F}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    tiny_llama_write(
        &(tiny_llama){IS_TIED ", 'dtype': 'float16'", .tied = true, .spoiled = cases[i]});
    expect_shell(RUN, 1, "--activations bf16");
    expect_shell(RUN "--weights int4", 1, cases[i].name);
    expect_shell(RUN "--weights int4 --activations bf16", 0, "decode: 3");
  }
}

Test(llama_overflow, an_mlp_that_passes_f16) {
  const tiny_llama model = {IS_F16, 1e4, .gains = {{"up_proj", 0x1p17F}, {"down_proj", 0x1p-17F}}};
  const char *const message = "an activation has passed f16's 65504; try --activations bf16";
  tiny_llama_write(&model);
  expect_shell(NIBKERN "quantize model int4 --scheme int4", 0, "");
  expect_shell(RUN, 1, message);
  expect_shell(RUN "--temperature 1", 1, message);
  expect_shell(RUN "--weights int8 --kv int4", 1, message);
  expect_shell(RUN "--model int4", 1, message);
  const llama_options wide = {.activations = NBK_BF16};
  cr_expect_lt(logit_error(&model, "model", wide, 0, 0), LLAMA_LOGITS_BF16);
  cr_expect_lt(logit_error(&model, "int4", wide, NBK_U4, 0), LLAMA_LOGITS_BF16);
}

Test(llama_overflow, a_quantized_cache_hides_no_overflow) {
  const char *const sides[] = {"k_proj", "v_proj"};
  for (int i = 0; i < COUNT_OF(sides); ++i) {
    tiny_llama_write(&(tiny_llama){IS_F16, .gains = {{sides[i], 0x1p17F}}});
    expect_shell(RUN "--kv fp8", 1, "logits are not finite");
    expect_shell(RUN "--kv int8", 1, "logits are not finite");
    expect_shell(RUN "--kv int4", 1, "logits are not finite");
    expect_shell(RUN "--kv f16 --activations bf16", 1, "try --kv bf16");
  }
}

Test(llama_overflow, a_quantized_cache_has_the_range_of_bf16) {
  const nbk_dtype formats[] = {NBK_F8_E4M3, NBK_I8, NBK_U4};
  const tiny_llama model = {IS_LLAMA, 1e4, .gains = {{"v_proj", 0x1p30F}, {"o_proj", 0x1p-30F}}};
  tiny_llama_write(&model);
  for (int i = 0; i < COUNT_OF(formats); ++i) {
    const double error = logit_error(&model, "model", (llama_options){.kv = formats[i]}, 0, 0);
    EXPECT(error < LLAMA_LOGITS_CACHE(0x1p-4), "%s: the error is %g", nbk_dtype_name(formats[i]),
           error);
  }
}
