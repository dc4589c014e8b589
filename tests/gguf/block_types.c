#include "tests/gguf/block_types.h"

#include <stdio.h>

const block_type block_types[] = {
    {"Q1_0", 41, 1, 1.125, 4.125},
    {"Q4_0", 2, 4, 4.5, 4.5},
    {"Q4_1", 3, 4, 5, 5},
    {"Q5_0", 6, 5, 8.5, 8.5},
    {"Q5_1", 7, 5, 9, 9},
    {"Q8_0", 8, 8, 8.5, 8.5},
    {"Q2_K", 10, 2, 6, 8},
    {"Q3_K", 11, 3, 6, 6},
    {"Q4_K", 12, 4, 6, 6},
    {"Q5_K", 13, 5, 10, 10},
    {"Q6_K", 14, 6, 10, 10},
    {"IQ1_S", 19, 2, 5, 5},
    {"IQ1_M", 29, 2, 6, 6},
    {"IQ2_XXS", 16, 2, 5, 5},
    {"IQ2_XS", 17, 2, 6, 6},
    {"IQ2_S", 22, 3, 6, 6},
    {"IQ3_XXS", 18, 3, 5, 5},
    {"IQ3_S", 21, 4, 5, 5},
    {"IQ4_NL", 20, 4, 4.5, 4.5},
    {"IQ4_XS", 23, 4, 5, 5},
    {"TQ1_0", 34, 2, 4.0625, 4.125},
    {"TQ2_0", 35, 2, 4.0625, 4.125},
    {"MXFP4", 39, 4, 4.25, 4.25},
    {"NVFP4", 40, 4, 4.5, 4.5},
    {0},
};

const block_type *block_type_named(const char *name) {
  const block_type *type = block_types;
  while (type->name && strcmp(type->name, name) != 0) ++type;
  REQUIRE(type->name, "there is no type %s", name);
  return type;
}

static const nbk_gguf_entry *find_tensor(const nbk_gguf_contents *all, const char *name) {
  int64_t i = 0;
  while (i < all->tensor_count && strcmp(all->tensors[i].name, name) != 0) ++i;
  REQUIRE(i < all->tensor_count, "there is no tensor %s", name);
  return &all->tensors[i];
}

void read_golden_rows(golden_rows *out, const block_type *type) {
  nbk_gguf *file;
  char name[32];
  *out = (golden_rows){0};
  REQUIRE_OK(nbk_gguf_open(&file, golden_path("types.gguf")));
  const nbk_gguf_contents *all = nbk_gguf_list(file);
  const nbk_gguf_entry *blocks = find_tensor(all, type->name);
  out->row_bytes = blocks->bytes / GOLDEN_ROWS;
  for (size_t row = 0; row < GOLDEN_ROWS; ++row)
    memcpy(out->blocks[row], (const uint8_t *)blocks->data + row * out->row_bytes, out->row_bytes);
  snprintf(name, sizeof name, "%s.values", type->name);
  memcpy(out->values, find_tensor(all, name)->data, sizeof out->values);
  snprintf(name, sizeof name, "%s.checksum", type->name);
  for (const nbk_gguf_key *key = all->keys; key < all->keys + all->key_count; ++key) {
    if (strcmp(key->name, name) == 0) memcpy(&out->checksum, key->values, sizeof out->checksum);
  }
  nbk_gguf_close(file);
}

nbk_model *finish_model(void) {
  nbk_model *model;
  gguf_write("f");
  REQUIRE_OK(nbk_model_open(&model, "f"));
  return model;
}

nbk_status load_weight(loaded_weight *out, const nbk_model *model, const char *name, int64_t first,
                       int64_t count) {
  out->parts = (nbk_quantized){.struct_size = sizeof out->parts};
  return nbk_model_load(&out->parts, &out->backing, model, nbk_model_find(model, name), first,
                        count);
}

void load_values(float *out, const nbk_model *model, const char *name, int64_t first,
                 int64_t count) {
  const nbk_dequantize_options as_ggml = {sizeof as_ggml, NBK_OVERFLOW_NONFINITE};
  loaded_weight weight;
  nbk_view values;
  REQUIRE_OK(load_weight(&weight, model, name, first, count));
  const nbk_view *codes = &weight.parts.codes;
  REQUIRE(codes->shape[0] == count, "%s: the first extent is wrong", name);
  REQUIRE_OK(nbk_view_init(&values, out, NBK_F32, nbk_cpu(), codes->rank, codes->shape, NULL));
  REQUIRE_OK(nbk_dequantize(NULL, &values, &weight.parts, &as_ggml));
  nbk_tensor_destroy(&weight.backing);
}
