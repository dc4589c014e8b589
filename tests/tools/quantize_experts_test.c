// `nibkern quantize` on mixtures of experts: stacks, routers, and very many matrices.
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/files.h"
#include "tests/tools/models.h"
#include "tests/tools/program.h"

#define QUANTIZE NIBKERN "quantize m out --force "
#define MOE "h.0.moe."

TestSuite(quantize_experts, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

enum { E = 2, H = 3, I = 2 };

// Element [e, n, k] is 50 e + 10 n + k + 1, whichever way round it is stored.
static void write_stacks(const char *config, bool transposed) {
  float gate_up[E * 2 * I * H];
  float down[E * H * I];
  for (int e = 0; e < E; ++e) {
    for (int a = 0; a < 2 * I; ++a) {
      for (int h = 0; h < H; ++h) {
        gate_up[transposed ? (e * H + h) * 2 * I + a : (e * 2 * I + a) * H + h] =
            (float)(50 * e + 10 * a + h + 1);
        if (a < I)
          down[transposed ? (e * I + a) * H + h : (e * H + h) * I + a] =
              (float)(50 * e + 10 * h + a + 1);
      }
    }
  }
  WRITE_FOLDER(
      config,
      {MOE "experts.gate_up_proj",
       NBK_F32,
       {E, transposed ? H : 2 * I, transposed ? 2 * I : H},
       gate_up},
      {MOE "experts.down_proj", NBK_F32, {E, transposed ? I : H, transposed ? H : I}, down},
      {"h.0.attn.weight", NBK_F32, {8, H}});
}

static void expect_apart(const char *gate, const char *up, const char *down) {
  expect_weight("out", gate, (float[]){1, 2, 3, 11, 12, 13}, 6, 0.4F);
  expect_weight("out", up, (float[]){71, 72, 73, 81, 82, 83}, 6, 0.4F);
  expect_weight("out", down, (float[]){51, 52, 61, 62, 71, 72}, 6, 0.4F);
}

Test(quantize_experts, stacks_come_apart) {
  static const char *const configs[] = {
      "{'model_type': 'qwen3_moe'}",
      "{'model_type': 'llama4', 'text_config': {'model_type': 'llama4_text'}}", "{}"};
  for (int i = 0; i < COUNT_OF(configs); ++i) {
    write_stacks(configs[i], i == 1);
    expect_shell(QUANTIZE "--scheme int8", 0, "3 quantized");
    expect_apart(MOE "experts.0.gate_proj.weight", MOE "experts.1.up_proj.weight",
                 MOE "experts.1.down_proj.weight");
  }
  write_stacks("{'model_type': 'mixtral'}", false);
  expect_shell(QUANTIZE "--scheme int8", 0, "3 quantized");
  expect_apart(MOE "experts.0.w1.weight", MOE "experts.1.w3.weight", MOE "experts.1.w2.weight");
}

Test(quantize_experts, stacks_that_transformers_would_lose_are_copied_unless_asked) {
  write_stacks("{'model_type': 'qwen3_vl_moe'}", true);
  expect_shell(QUANTIZE "--scheme int8", 0,
               "(see --unstack): " MOE "experts.down_proj, " MOE "experts.gate_up_proj");
  EXPECT_WEIGHT("out", MOE "experts.down_proj", 1, 11, 21, 2, 12, 22, 51, 61, 71, 52, 62, 72);
  expect_shell(QUANTIZE "--scheme int8 --unstack", 0, "3 quantized");
  expect_apart(MOE "experts.0.gate_proj.weight", MOE "experts.1.up_proj.weight",
               MOE "experts.1.down_proj.weight");
  WRITE_FOLDER("{}", {MOE "experts.gate_up_proj", NBK_F32, {2, 2, 4}},
               {MOE "experts.gate_up_proj_bias", NBK_F32, {2, 4}});
  expect_shell(QUANTIZE "--scheme int8 --unstack", 1, "no engine is known to load apart");
}

Test(quantize_experts, a_narrow_gate_is_a_router_even_with_no_experts_in_sight) {
  WRITE_FOLDER("{}", {MOE "gate.weight", NBK_F32, {2, 4}},
               {MOE "mlps.0.gate.weight", NBK_F32, {8, 4}});
  expect_shell(QUANTIZE "--scheme int8", 0, "1 quantized");
  expect_tensors("out", MOE "gate.weight F32 [2, 4];" MOE "mlps.0.gate.weight int8 [8, 4];");
}

Test(quantize_experts, a_delta_nets_gates_and_a_predictors_head_are_copied) {
  WRITE_FOLDER(
      "{}", {"h.0.eh_proj.weight", NBK_F32, {8, 4}}, {"h.0.net.conv1d.weight", NBK_F32, {8, 1, 4}},
      {"h.0.net.in_proj_a.weight", NBK_F32, {2, 4}}, {"h.0.net.in_proj_b.weight", NBK_F32, {2, 4}},
      {"h.0.net.in_proj_z.weight", NBK_F32, {8, 4}},
      {"h.0.shared_head.head.weight", NBK_F32, {8, 4}});
  expect_shell(QUANTIZE "--scheme int8", 0, "1 quantized");
  expect_shell(NIBKERN "inspect out | grep in_proj_z", 0, "int8");
}

Test(quantize_experts, int4_experts_have_no_zero_points) {
  WRITE_FOLDER("{}", {MOE "experts.0.up.weight", NBK_F32, {8, 128}});
  expect_shell(QUANTIZE "--scheme int4 && grep symmetric out/config.json", 0,
               "\"symmetric\": true");
  expect_tensors("out --as-stored", MOE "experts.0.up.weight_packed I32 [8, 16];" MOE
                                        "experts.0.up.weight_scale BF16 [8, 4];" MOE
                                        "experts.0.up.weight_shape I64 [2];");
}

static void expect_copied(const char *names) {
  const outcome result =
      run_shell(QUANTIZE "--scheme int8 2>/dev/null | sed -n 's/^ *copied *//p' | tr '\\n' ' '");
  cr_expect_str_eq(result.output, names);
}

#define MATRIX(name, rows, columns)            \
  {                                            \
    name ".weight", NBK_F16, { rows, columns } \
  }

Test(quantize_experts, routers_are_found_by_shape_and_place) {
  // Attention and the shared expert have four outputs by chance, and layer 1 is dense.
  WRITE_FOLDER("{'hidden_size': 16}", MATRIX(MOE "experts.0.up", 4, 16),
               MATRIX(MOE "experts.3.up", 4, 16), MATRIX(MOE "chooser", 4, 16),
               MATRIX(MOE "shared.up", 4, 16), MATRIX(MOE "shared.down", 16, 4),
               MATRIX(MOE "shared_weight", 1, 16), MATRIX("h.0.attn.k", 4, 16),
               MATRIX("h.0.attn.o", 16, 16), MATRIX("h.1.mlp.gate", 4, 16),
               MATRIX("h.1.mlp.down", 16, 4));
  expect_copied(MOE "chooser.weight " MOE "shared_weight.weight ");
  expect_shell("! grep 'gate|' out/config.json && grep chooser out/config.json", 0,
               MOE "chooser\"");
  // A small network with an output for doing nothing, and a transposed matrix.
  WRITE_FOLDER("{'hidden_size': 16, 'num_experts': 4}",
               {MOE "experts.up_proj", NBK_F16, {4, 8, 16}}, MATRIX(MOE "pick.fc1", 12, 16),
               MATRIX(MOE "pick.fc2", 5, 12), MATRIX(MOE "wg", 16, 4),
               MATRIX(MOE "latent", 12, 16));
  expect_copied(MOE "pick.fc1.weight " MOE "pick.fc2.weight " MOE "wg.weight ");
  // Only the config says that there are experts.
  WRITE_FOLDER("{'text_config': {'n_routed_experts': 4, 'n_shared_experts': 8}}",
               MATRIX(MOE "a", 4, 16), MATRIX(MOE "b", 8, 16));
  expect_copied(MOE "a.weight ");
}

// 70 layers, whose experts have two matrices each.
static void write_many_matrices(int experts) {
  const int count = 70 * 2 * experts;
  char *header = malloc((size_t)count * 128);
  cr_assert_not_null(header);
  char *end = header;
  for (int i = 0; i < count; ++i) {
    end += snprintf(end, 128,
                    "%c\"model.language_model.layers.%d.mlp.experts.%d.%s_proj.weight\":[\"F16\",["
                    "1,2],[%d,%d]]",
                    i ? ',' : '{', i / 2 / experts, i / 2 % experts, i % 2 ? "up" : "down", 4 * i,
                    4 * i + 4);
  }
  memcpy(end, "}", 2);
  uint16_t *data = calloc((size_t)count, 4);
  cr_assert_not_null(data);
  data[2 * count - 1] = 0x4700;
  expect_shell("mkdir m && echo {} >m/config.json", 0, "");
  test_write_safetensors("m/model.safetensors", header, data, (size_t)count * 4);
  free(data);
  free(header);
}

Test(quantize_experts, a_header_over_the_limit_is_sharded) {
  write_many_matrices(2000);
  expect_shell(QUANTIZE "--scheme int8 >report && tail -1 report", 0,
               "280000 quantized to int8 by rows, 0 copied");
  expect_shell("grep -c weight_packed out/model.safetensors.index.json && tail -2 out/*.index.json",
               0,
               "280000\n\"model.language_model.layers.9.mlp.experts.999.up_proj.weight_shape\":"
               "\"model-00002-of-00002.safetensors\"\n}}");
  expect_weight("out/model-00002-of-00002.safetensors",
                "model.language_model.layers.69.mlp.experts.1999.up_proj.weight", (float[]){0, 7},
                2, 0.05F);
}

Test(quantize_experts, many_copied_layers_are_ignored_by_pattern) {
  write_many_matrices(20);
  expect_shell(QUANTIZE
               "--scheme fp8 --keep up_proj --keep layers.7. --keep 8.mlp.experts.3.down >report "
               "&& grep model[.\\\\] out/config.json | tr -d ' \\\\\"'",
               0,
               "re:model.language_model.layers.[0-9]+.mlp.experts.[0-9]+.up_proj$,\n"
               "model.language_model.layers.18.mlp.experts.3.down_proj,\n");
  expect_shell("grep -c 'model[.\\\\]' out/config.json && grep 'layers...7' out/config.json", 0,
               "9\n      "
               "\"re:model\\\\.language_model\\\\.layers\\\\.7\\\\.mlp\\\\.experts\\\\.[0-9]+\\\\."
               "down_proj$\"");
}
