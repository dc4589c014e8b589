// What lies beside a weight and changes its values is applied or refused.
#include "tests/gguf/block_types.h"
#include "tests/support/files.h"

TestSuite(gguf_scales, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

enum { GGML_F16 = 1, GGML_BF16 = 30, GGML_NVFP4 = 40 };

// Powers of two, so that every product is exact.
static const float scales[] = {0x1p-9F, -4, 0.5F};

static void check_experts(const nbk_model *model, const golden_rows *golden, int first, int count,
                          bool has_one_each) {
  float got[3][2][COLUMNS];
  load_values(&got[0][0][0], model, "w.weight", first, count);
  for (int row = 2 * first; row < 2 * (first + count); ++row) {
    for (int i = 0; i < COLUMNS; ++i) {
      const float value = got[row / 2 - first][row % 2][i];
      const float right = golden->values[row % 4][i] * scales[has_one_each ? row / 2 : 0];
      REQUIRE(value == right, "%s [%d, %d] is %a, not %a", nbk_model_list(model)->tensors->type,
              row, i, value, right);
    }
  }
}

static nbk_model *three_experts(const block_type *type, const golden_rows *golden,
                                const char *scale_name, uint64_t scale_count) {
  gguf_start(2, 0);
  ADD_RECORD(scale_name, GGML_F32, 0, scale_count);
  ADD_RECORD("w.weight", type->id, 32, COLUMNS, 2, 3);
  gguf_add_data(32, scales, sizeof scales);
  gguf_add_data(32, NULL, 0);
  for (int row = 0; row < 6; ++row) gguf_add(golden->blocks[row % 4], golden->row_bytes);
  return finish_model();
}

Test(gguf_scales, one_for_the_tensor_or_for_each_expert_of_any_type) {
  for (const block_type *type = block_types; type->name; ++type) {
    golden_rows golden;
    read_golden_rows(&golden, type);
    for (int i = 0; i < 4; ++i) {
      const uint64_t count = i % 2 ? 3 : 1;
      nbk_model *model = three_experts(type, &golden, i < 2 ? "w.scale" : "w.weight.scale", count);
      const nbk_safetensors_contents *listed = nbk_model_list(model);
      REQUIRE(
          listed->tensor_count == 1 && listed->tensors->bytes == 6 * golden.row_bytes + 4 * count,
          "%s: the scale is not part of the weight", type->name);
      for (int first = 0; first <= 3; ++first) {
        for (int end = first; end <= 3; ++end)
          check_experts(model, &golden, first, end - first, count == 3);
      }
      nbk_model_close(model);
    }
  }
}

Test(gguf_scales, one_nvfp4_expert_keeps_its_e4m3_scales) {
  golden_rows golden;
  loaded_weight weight;
  read_golden_rows(&golden, block_type_named("NVFP4"));
  nbk_model *model = three_experts(block_type_named("NVFP4"), &golden, "w.scale", 3);
  REQUIRE_OK(load_weight(&weight, model, "w.weight", 1, 1));
  cr_assert(weight.parts.scales.dtype == NBK_F8_E4M3 && weight.parts.tensor_scale.dtype == NBK_F32);
  cr_expect_eq(*(const float *)weight.parts.tensor_scale.data, scales[1]);
  nbk_tensor_destroy(&weight.backing);
  nbk_model_close(model);
}

Test(gguf_scales, floats_take_theirs_too) {
  gguf_start(2, 0);
  ADD_RECORD("w.weight", GGML_F16, 0, 3, 1, 2);
  ADD_RECORD("w.scale", GGML_BF16, 32, 2);
  gguf_add_data(32, (uint16_t[]){0x3C00, 0xC000, 0x0001, 0x7BFF, 0x3800, 0x8000}, 12);
  gguf_add_data(32, (uint16_t[]){0x4040, 0x4100}, 4);
  nbk_model *model = finish_model();
  const nbk_safetensors_contents *listed = nbk_model_list(model);
  cr_assert(listed->tensor_count == 1 && !listed->tensors->data && !listed->tensors->dtype);
  const float right[] = {3, -6, 0x3p-24F, 65504 * 8, 4, -0.0F};
  float got[6];
  load_values(got, model, "w.weight", 0, 2);
  cr_expect_arr_eq(got, right, sizeof right);
  load_values(got, model, "w.weight", 1, 1);
  cr_expect_arr_eq(got, right + 3, sizeof right / 2);
  nbk_model_close(model);
}

// A [2, 64] weight of zeros, and tensors beside it.
static void start_weight(uint32_t type, uint64_t others) {
  gguf_start(1 + others, 0);
  ADD_RECORD("w.weight", type, 1024, 64, 2);
}

static nbk_model *finish_weight(void) {
  gguf_add_data(32, NULL, 2048);
  return finish_model();
}

Test(gguf_scales, other_parameters_stay_tensors_of_their_own) {
  static const struct {
    uint32_t weight;
    const char *name;
    uint64_t count;
  } cases[] = {{GGML_NVFP4, "w.input_scale", 1},
               {GGML_NVFP4, "w.bias", 2},
               {GGML_NVFP4, "w.norm.scale", 1},
               {GGML_NVFP4, "scale", 1},
               {GGML_F32, "w.scale", 64}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    start_weight(cases[i].weight, 1);
    ADD_RECORD(cases[i].name, GGML_F32, 0, cases[i].count);
    nbk_model *model = finish_weight();
    loaded_weight weight;
    cr_expect(nbk_model_find(model, cases[i].name) >= 0, "%s is not listed", cases[i].name);
    REQUIRE_OK(load_weight(&weight, model, "w.weight", 0, 2));
    cr_expect(!weight.parts.tensor_scale.dtype, "%s was applied", cases[i].name);
    cr_expect_eq(weight.parts.codes.dtype, cases[i].weight == GGML_F32 ? NBK_F32 : NBK_F4_E2M1);
    nbk_tensor_destroy(&weight.backing);
    nbk_model_close(model);
  }
}

static void expect_refusal_of(const char *scale) {
  nbk_model *model = finish_weight();
  loaded_weight weight;
  EXPECT_REFUSAL(load_weight(&weight, model, "w.weight", 0, 0), NBK_UNSUPPORTED, scale);
  cr_expect_null(nbk_model_list(model)->tensors[nbk_model_find(model, "w.weight")].data);
  cr_expect(nbk_model_find(model, scale) >= 0, "%s is not listed", scale);
  nbk_model_close(model);
}

Test(gguf_scales, a_scale_of_unknown_meaning_is_refused_by_name) {
  static const struct {
    const char *name;
    uint32_t weight, scale;
    uint64_t count;
  } cases[] = {{"w.scale", GGML_NVFP4, GGML_F32, 2},
               {"w.scale", GGML_NVFP4, GGML_F32, 64},
               {"w.scale", GGML_NVFP4, GGML_F32, 0},
               {"w.scale", GGML_Q4_0, GGML_I32, 1},
               {"w.scale", GGML_I8, GGML_F32, 2},
               {"w.weight_scale_2", GGML_NVFP4, GGML_F32, 1},
               {"w.weight_global_scale", GGML_NVFP4, GGML_F32, 1},
               {"w.scale_weight", GGML_F16, GGML_F32, 1}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    start_weight(cases[i].weight, 1);
    ADD_RECORD(cases[i].name, cases[i].scale, 0, cases[i].count);
    expect_refusal_of(cases[i].name);
  }
  start_weight(GGML_NVFP4, 2);
  ADD_RECORD("w.scale", GGML_F32, 0, 1);
  ADD_RECORD("w.weight.scale", GGML_F32, 32, 1);
  expect_refusal_of("w.weight.scale");
}

Test(gguf_scales, rotated_weights_are_refused_unless_taken_as_stored) {
  gguf_start(2, 1);
  gguf_add_key("prism.hadamard.block_size", VALUE_U32);
  gguf_add_u32(32);
  ADD_RECORD("w.weight", GGML_F32, 0, 2);
  ADD_RECORD("w.scale", GGML_F32, 32, 1);
  gguf_add_data(32, NULL, 36);
  nbk_gguf *file;
  EXPECT_REFUSAL(gguf_finish(&file), NBK_UNSUPPORTED, "\"prism.hadamard.block_size\"");
  nbk_model *model;
  const nbk_model_options options = {sizeof options, NBK_MODEL_AS_STORED};
  REQUIRE_OK(nbk_model_open_with(&model, "f", &options));
  cr_assert_eq(nbk_model_list(model)->tensor_count, 2);
  cr_expect_eq(nbk_model_list(model)->tensors[1].dtype, NBK_F32);
  nbk_model_close(model);
}
