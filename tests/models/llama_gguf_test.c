// How the example engine reads GGUF files. llama_families_test.c compares them with transformers.
#include <stdio.h>

#include "tests/models/llama_families.h"
#include "tests/models/llama_runs.h"
#include "tests/support/backend.h"
#include "tests/tools/program.h"

#define FILES "\"$ROOT/" FAMILIES "\"/"
#define RUN LLAMA "--tokens 1,2,3 --steps 4 --model "

TestSuite(llama_gguf, .init = set_up_llama, .fini = test_remove_scratch_folder);

// Overwrites a file's bytes, from `offset` after the start of the first `found`.
typedef struct edit {
  const char *file;
  const char *found;
  size_t offset;
  const void *bytes;
  size_t count;
} edit;

#define RENAME(file, name, other) {file, name, 0, other, sizeof(other) - 1}
// A key's value follows its name and its type, and a string's follows its length too.
#define SET(file, key, type, value) {file, key, sizeof(key) + 3, &(type){value}, sizeof(type)}
#define SET_TEXT(file, key, text) {file, key, sizeof(key) + 11, text, sizeof(text) - 1}
// A tensor's type follows its name, its rank and its extents.
#define RETYPE(file, name, rank, id) \
  {file, name, sizeof(name) + 3 + sizeof(uint64_t) * (rank), &(uint32_t){id}, 4}

// Writes "edited.gguf".
static void apply(const edit *change) {
  static char data[1 << 18];
  char path[4096];
  snprintf(path, sizeof path, "%s/" FAMILIES "/%s", test_start_folder(), change->file);
  FILE *file = fopen(path, "rb");
  REQUIRE(file, "cannot open %s", path);
  const size_t size = fread(data, 1, sizeof data, file);
  fclose(file);
  const size_t length = strlen(change->found);
  size_t at = 0;
  while (at + length <= size && memcmp(data + at, change->found, length) != 0) ++at;
  REQUIRE(at + length <= size, "%s has no %s", change->file, change->found);
  memcpy(data + at + change->offset, change->bytes, change->count);
  test_write_file("edited.gguf", data, size);
}

static bool agrees_when_edited(const edit *change) {
  apply(change);
  return agrees_with_transformers(&(family_case){change->file, .run = "stored"},
                                  test_start_folder(), "edited.gguf",
                                  (llama_options){.device = test_device()}, NULL);
}

Test(llama_gguf, keys_that_change_the_result) {
  const edit cases[] = {SET("llama.gguf", "rope.freq_base", float, 100),
                        SET("llama.gguf", "layer_norm_rms_epsilon", float, 0.5F),
                        SET("llama_plain.gguf", "rope.scaling.factor", float, 0),
                        SET_TEXT("qwen2.gguf", "rope.scaling.type", "none"),
                        SET("qwen2.gguf", "original_context_length", uint32_t, 2048),
                        // Without a type, the factor is linear.
                        RENAME("qwen2.gguf", "qwen2.rope.scaling.type", "other")};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    EXPECT(!agrees_when_edited(&cases[i]) && strstr(llama_error(), "RMS error"), "%s: %s",
           cases[i].found, llama_error());
  }
}

Test(llama_gguf, keys_that_change_nothing) {
  const edit cases[] = {RENAME("llama.gguf", "llama.vocab_size", "other"),
                        RENAME("llama.gguf", "llama.rope.dimension_count", "other"),
                        RENAME("llama_plain.gguf", "llama.rope.scaling.type", "other"),
                        SET("qwen3_moe.gguf", "moe.feed_forward_length", uint32_t, 0)};
  for (int i = 0; i < COUNT_OF(cases); ++i)
    EXPECT(agrees_when_edited(&cases[i]), "%s: %s", cases[i].found, llama_error());
}

Test(llama_gguf, refusals) {
  enum { F16 = 1, Q4_0 = 2 };
  const struct {
    edit change;
    const char *words;
  } cases[] = {
      {SET_TEXT("llama.gguf", "general.architecture", "gemma"), "architecture \"gemma\" is not"},
      {SET_TEXT("llama.gguf", "general.architecture", "\033[2Jx"), "\"\\u001B[2Jx\" is not"},
      {SET_TEXT("llama.gguf", "general.type", "other"), "general.type \"other\" is not"},
      {RENAME("llama.gguf", "general.architecture", "x"), "no general.architecture"},
      {RENAME("llama.gguf", "vocab_size", "swin_norms"), "llama.swin_norms 48 is not supported"},
      {RENAME("llama.gguf", "rope.dimension_count", "expert_weights_scale"),
       "llama.expert_weights_scale 16 is not supported"},
      {RENAME("llama.gguf", "llama.block_count", "other"), "llama.block_count must be an integer"},
      {SET("llama.gguf", "block_count", uint32_t, 1025), "is 1025, and the limit is 1024"},
      {SET("llama.gguf", "block_count", uint32_t, 3), "it has no blk.2.ffn_gate.weight"},
      {SET("llama.gguf", "block_count", uint32_t, 1), "stored tensors: blk.1.attn_k.weight"},
      {SET("llama.gguf", "context_length", uint32_t, 47), "is 48, and must be from 1 to 47"},
      {SET("llama.gguf", "head_count_kv", uint32_t, 3), "head_count_kv, 3, must divide"},
      {SET("llama.gguf", "head_count_kv", uint32_t, 4),
       "blk.0.attn_k.weight does not have the shape that the GGUF header gives it, [64, 32]"},
      {SET("llama.gguf", "key_length", uint32_t, 520), "key_length 520 is not supported"},
      {SET("llama.gguf", "value_length", uint32_t, 8), "value_length is 8, and must be"},
      {SET("llama.gguf", "dimension_count", uint32_t, 8), "dimension_count is 8, and must be"},
      {RETYPE("llama.gguf", "rope_freqs.weight", 1, F16), "rope_freqs.weight must be 8 positive"},
      {RENAME("llama.gguf", "rope_freqs", "rope_other"), "stored tensors: rope_other.weight"},
      {RENAME("llama.gguf", "token_embd", "other"), "needs a token_embd.weight"},
      {RENAME("llama_plain.gguf", "blk.1.attn_k.bias", "x"), "has no blk.1.attn_k.bias"},
      {SET_TEXT("qwen2.gguf", "scaling.type", "warp"), "qwen2.rope.scaling.type \"warp\" is not"},
      {SET("qwen2.gguf", "scaling.factor", float, -1), "scaling.factor must be a positive"},
      {SET("mixtral.gguf", "expert_used_count", uint32_t, 5), "is 5, and the limit is 4"},
      {SET("mixtral.gguf", "expert_count", uint32_t, 3), "ffn_gate_inp.weight does not have the"},
      {SET("mixtral.gguf", "feed_forward_length", uint32_t, 64), "gives it, [4, 64, 32]"},
      {RETYPE("mixtral.gguf", "blk.1.ffn_up_exps.weight", 3, Q4_0),
       "is Q4_1 and blk.1.ffn_up_exps.weight is Q4_0"}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    llama_engine *engine;
    apply(&cases[i].change);
    EXPECT_ERROR(try_open(&engine, "edited.gguf", (llama_options){0}), cases[i].words);
  }
}

Test(llama_gguf, the_program) {
  expect_shell("cp -L " FILES "*.gguf .", 0, "");
  expect_shell(RUN "qwen3-00001-of-00002.gguf", 0, "decode: 3");
  expect_shell(RUN "llama_plain.gguf --weights int8", 0, "decode: 3");
  expect_shell(RUN "llama.gguf --weights int8", 1, "is already quantized");
  expect_shell(RUN "qwen3-00001-of-00002.gguf --force --logits qwen3-00002-of-00002.gguf", 1,
               "never replaces");
  expect_shell("rm -f qwen3-00002* && " RUN "qwen3-00001-of-00002.gguf", 1, "qwen3-00002");
  expect_shell(RUN "absent.gguf", 1, "absent.gguf: ");
  expect_shell(RUN FILES "qwen3/model.safetensors", 1, "name a GGUF file or a model's folder");
}
