// A mixture of experts with more tensors than one header can list.
#include <stdio.h>
#include <sys/stat.h>

#include "tests/io/models.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

TestSuite(model_size, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

enum { SHARDS = 280, MATRICES_PER_SHARD = 1000 };

#define LAYER "model.language_model.decoder.layers.%d.block_sparse_moe.experts.%d.gate_proj"

static void write_shard(FILE *index, int shard) {
  static const char *const parts[][2] = {{"weight_packed", "\"I32\",[1,1]"},
                                         {"weight_scale", "\"F32\",[1,1]"},
                                         {"weight_shape", "\"I32\",[2]"}};
  static char header[600 * MATRICES_PER_SHARD];
  static struct {
    uint32_t codes;
    float scale;
    int32_t shape[2];
  } data[MATRICES_PER_SHARD];
  char path[64];
  snprintf(path, sizeof path, "m/model-%05d-of-%05d.safetensors", shard + 1, SHARDS);
  char *end = header;
  for (int i = 0; i < MATRICES_PER_SHARD; ++i) {
    data[i] = (__typeof__(*data)){9, (float)(shard * MATRICES_PER_SHARD + i), {1, 8}};
    for (int part = 0; part < 3; ++part) {
      end += snprintf(end, 200, "%c\"" LAYER ".%s\":[%s,[%d,%d]]", end == header ? '{' : ',', shard,
                      i, parts[part][0], parts[part][1], 16 * i + 4 * part, 16 * i + (4 << part));
      fprintf(index, "%c\n    \"" LAYER ".%s\": \"%s\"", shard + i + part ? ',' : '{', shard, i,
              parts[part][0], path + 2);
    }
  }
  memcpy(end, "}", 2);
  test_write_safetensors(path, header, data, sizeof data);
}

Test(model_size, a_model_of_280000_matrices_opens, .timeout = 240) {
  cr_assert_eq(mkdir("m", 0700), 0);
  test_write_json("m/config.json",
                  "{'quantization_config': {'quant_method': 'compressed-tensors', 'format': "
                  "'pack-quantized', 'config_groups': {'g': {'weights': {'num_bits': 4}}}}}");
  FILE *index = fopen("m/model.safetensors.index.json", "w");
  cr_assert(index && fputs("{\"weight_map\": ", index) >= 0);
  for (int shard = 0; shard < SHARDS; ++shard) write_shard(index, shard);
  cr_assert(fputs("}}", index) >= 0 && ftell(index) > 100000000 && fclose(index) == 0);

  nbk_model *model;
  REQUIRE_OK(nbk_model_open(&model, "m"));
  cr_expect_eq(nbk_model_list(model)->tensor_count, 280000);
  char name[128];
  snprintf(name, sizeof name, LAYER ".weight", 123, 456);
  nbk_tensor row = test_dequantize_rows(model, nbk_model_find(model, name), 0, 1);
  cr_expect_eq(*(const float *)row.view.data, 123456);
  nbk_tensor_destroy(&row);
  nbk_model_close(model);
}
