#include "tests/models/tiny_llama.h"

#include <math.h>
#include <nibkern/io/safetensors.h>
#include <stdio.h>
#include <sys/stat.h>

#include "tests/support/expect.h"
#include "tests/support/files.h"
#include "tests/support/random.h"

enum { LAYERS = 2, WIDTH = 128, MLP = 384, HEADS = 4, KV_HEADS = 2, HEAD = 64 };
enum { QUERIES = HEADS * HEAD, KEYS = KV_HEADS * HEAD, MOST_TENSORS = 64 };
enum { Q, K, V, O, GATE, UP, DOWN, NORM_1, NORM_2, EMBEDDING, NORM, OUTPUT, MODULES };

// A norm has no columns.
static const struct {
  const char *name;
  int64_t shape[2];
} modules[MODULES] = {{"self_attn.q_proj", {QUERIES, WIDTH}},
                      {"self_attn.k_proj", {KEYS, WIDTH}},
                      {"self_attn.v_proj", {KEYS, WIDTH}},
                      {"self_attn.o_proj", {WIDTH, QUERIES}},
                      {"mlp.gate_proj", {MLP, WIDTH}},
                      {"mlp.up_proj", {MLP, WIDTH}},
                      {"mlp.down_proj", {WIDTH, MLP}},
                      {"input_layernorm", {WIDTH, 0}},
                      {"post_attention_layernorm", {WIDTH, 0}},
                      {"model.embed_tokens", {TINY_VOCABULARY, WIDTH}},
                      {"model.norm", {WIDTH, 0}},
                      {"lm_head", {TINY_VOCABULARY, WIDTH}}};

typedef struct tensor_id {
  int layer;
  int module;
  bool is_bias;
} tensor_id;

// With no gains, every value is exact in f16 and in bf16. The result lasts until the next call.
static float *values_of(const tiny_llama *model, tensor_id id) {
  static float values[MLP * WIDTH];
  const int64_t *shape = modules[id.module].shape;
  const bool is_matrix = shape[1] > 0 && !id.is_bias;
  float gain = 1;
  for (const tiny_change *one = model->gains; one < model->gains + 2 && one->name; ++one) {
    if (strstr(modules[id.module].name, one->name)) gain = one->value;
  }
  uint64_t random = 1000U * id.layer + 2U * id.module + id.is_bias;
  for (int64_t i = 0; i < shape[0] * (is_matrix ? shape[1] : 1); ++i) {
    const float unit = (float)random_int(&random, -64, 64) / 64;
    values[i] = gain * (is_matrix ? unit / 8 : id.is_bias ? unit / 2 : 1 + unit / 2);
  }
  return values;
}

static bool has_bias(const tiny_llama *model, int module) {
  return module <= V ? model->qkv_bias : module <= DOWN && model->other_biases;
}

static int list_tensors(tensor_id *ids, const tiny_llama *model) {
  int count = 0;
  for (int module = 0; module < (model->tied && !model->stores_head ? OUTPUT : MODULES); ++module) {
    if (module == EMBEDDING && model->omits_table) continue;
    for (int layer = 0; layer < (module < EMBEDDING ? LAYERS : 1); ++layer) {
      ids[count++] = (tensor_id){layer, module, false};
      if (has_bias(model, module)) ids[count++] = (tensor_id){layer, module, true};
    }
  }
  return count;
}

static void write_weights(const tiny_llama *model) {
  static uint16_t halves[MLP * WIDTH];
  tensor_id ids[MOST_TENSORS];
  char names[MOST_TENSORS][96];
  nbk_safetensors_entry entries[MOST_TENSORS];
  const int count = list_tensors(ids, model);
  for (int i = 0; i < count; ++i) {
    const int module = ids[i].module;
    char prefix[32] = "";
    if (module < EMBEDDING) snprintf(prefix, sizeof prefix, "model.layers.%d.", ids[i].layer);
    snprintf(names[i], sizeof *names, "%s%s.%s", prefix, modules[module].name,
             ids[i].is_bias ? "bias" : "weight");
    entries[i] =
        (nbk_safetensors_entry){.name = names[i],
                                .type = model->f32_keys && module == K ? "F32" : "BF16",
                                .shape = modules[module].shape,
                                .rank = modules[module].shape[1] && !ids[i].is_bias ? 2 : 1};
  }
  nbk_safetensors_writer *writer;
  entries[count] = (nbk_safetensors_entry){
      .name = model->extra.name, .type = "F32", .shape = &model->extra_count, .rank = 1};
  const nbk_safetensors_contents contents = {.tensors = entries,
                                             .tensor_count = count + (model->extra.name != NULL)};
  REQUIRE_OK(nbk_safetensors_create(&writer, "model/model.safetensors", &contents));
  for (int i = 0; i < count; ++i) {
    if (model->tied && ids[i].module == OUTPUT) ids[i].module = EMBEDDING;
    float *values = values_of(model, ids[i]);
    if (model->spoiled.name && strcmp(names[i], model->spoiled.name) == 0)
      values[5] = model->spoiled.value;
    const uint64_t size = entries[i].shape[0] * (entries[i].rank == 2 ? entries[i].shape[1] : 1);
    for (uint64_t j = 0; j < size; ++j) memcpy(&halves[j], (const char *)&values[j] + 2, 2);
    const bool wide = strcmp(entries[i].type, "F32") == 0;
    REQUIRE_OK(nbk_safetensors_append(writer, i, wide ? (const void *)values : halves,
                                      size * (wide ? 4 : 2)));
  }
  for (int64_t i = 0; i < model->extra_count; ++i)
    REQUIRE_OK(nbk_safetensors_append(writer, count, &model->extra.value, sizeof(float)));
  REQUIRE_OK(nbk_safetensors_commit(writer));
}

void tiny_llama_write(const tiny_llama *model) {
  char config[1024];
  snprintf(config, sizeof config,
           "{\"num_hidden_layers\": %d, \"hidden_size\": %d, \"intermediate_size\": %d, "
           "\"num_attention_heads\": %d, \"num_key_value_heads\": %d, \"head_dim\": %d, "
           "\"vocab_size\": %d, \"max_position_embeddings\": %d, \"rms_norm_eps\": 0.001, %s}",
           LAYERS, WIDTH, MLP, HEADS, KV_HEADS, HEAD, TINY_VOCABULARY, TINY_LENGTH,
           model->settings);
  // Settings are written with single quotes, to be readable in C.
  for (char *at = config; (at = strchr(at, '\''));) *at = '"';
  // The key stays, under a name that means nothing.
  if (model->omitted_key) *strstr(config, model->omitted_key) = '_';
  mkdir("model", 0700);
  test_write_text("model/config.json", config);
  write_weights(model);
}

// Quantization has tests of its own, so the library may do it here.
static const float *matrix_of(const tiny_llama *model, int layer, int module, nbk_dtype codes) {
  static uint8_t bytes[MLP * WIDTH], zero_points[MLP * WIDTH / 32];
  static float scales[MLP * WIDTH / 32];
  float *values = values_of(model, (tensor_id){layer, module, false});
  if (codes == NBK_DTYPE_NONE) return values;
  const int64_t *shape = modules[module].shape;
  const int64_t group = codes == NBK_I4 ? 128 : codes == NBK_U4 ? 32 : 0;
  const int64_t groups[] = {shape[0], group ? shape[1] / group : 1};
  const nbk_quantize_options options = {sizeof options,
                                        .rule = codes == NBK_I4 ? NBK_SCALE_FULL_RANGE : 0};
  nbk_quantized rounded = {sizeof rounded, .group = {1, group}};
  nbk_view view;
  REQUIRE_OK(nbk_view_init(&view, values, NBK_F32, nbk_cpu(), 2, shape, NULL));
  REQUIRE_OK(nbk_view_init(&rounded.codes, bytes, codes, nbk_cpu(), 2, shape, NULL));
  REQUIRE_OK(nbk_view_init(&rounded.scales, scales, group ? NBK_BF16 : NBK_F32, nbk_cpu(), 2,
                           groups, NULL));
  if (codes == NBK_U4)
    REQUIRE_OK(
        nbk_view_init(&rounded.zero_points, zero_points, NBK_U8, nbk_cpu(), 2, groups, NULL));
  REQUIRE_OK(nbk_quantize(NULL, &rounded, &view, &options));
  REQUIRE_OK(nbk_dequantize(NULL, &view, &rounded, NULL));
  return values;
}

typedef double rows[TINY_LENGTH][MLP];

typedef struct pass {
  const tiny_llama *model;
  int count;
  int layer;
  nbk_dtype codes;
} pass;

static void linear(const pass *at, rows out, rows in, int module) {
  const int64_t *shape = modules[module].shape;
  const float *weight = matrix_of(at->model, at->layer, module, at->codes);
  for (int t = 0; t < at->count; ++t) {
    for (int n = 0; n < shape[0]; ++n) {
      double sum = 0;
      for (int k = 0; k < shape[1]; ++k) sum += in[t][k] * weight[n * shape[1] + k];
      out[t][n] = sum;
    }
  }
  if (!has_bias(at->model, module)) return;
  const float *bias = values_of(at->model, (tensor_id){at->layer, module, true});
  for (int t = 0; t < at->count; ++t) {
    for (int n = 0; n < shape[0]; ++n) out[t][n] += bias[n];
  }
}

static void normalise(const pass *at, rows out, rows in, int module) {
  const float *weight = values_of(at->model, (tensor_id){at->layer, module, false});
  for (int t = 0; t < at->count; ++t) {
    double squares = 0;
    for (int i = 0; i < WIDTH; ++i) squares += in[t][i] * in[t][i];
    for (int i = 0; i < WIDTH; ++i) out[t][i] = in[t][i] * weight[i] / sqrt(squares / WIDTH + 1e-3);
  }
}

static double speed_of(const tiny_llama *model, int pair) {
  const double speed = 1 / pow(model->theta, 2.0 * pair / HEAD);
  const double wavelength = 2 * M_PI / speed;
  const double context = model->llama3_context;
  if (model->linear_factor > 0) return speed / model->linear_factor;
  if (model->yarn_context) {
    // From the last pair with 32 turns in that context to the first with at most one.
    int fast = 0, slow = 0;
    for (int i = 0; i < HEAD; ++i) {
      const double turns = model->yarn_context / (2 * M_PI * pow(model->theta, 2.0 * i / HEAD));
      if (turns >= 32) fast = i;
      if (turns > 1) slow = i + 1;
    }
    return speed * (1 - 0.75 * fmin(fmax((double)(pair - fast) / (slow - fast), 0), 1));
  }
  if (context == 0 || wavelength <= context / 4) return speed;
  if (wavelength > context) return speed / 8;
  const double smooth = (context / wavelength - 1) / 3;
  return (1 - smooth) * speed / 8 + smooth * speed;
}

static void rotate(const pass *at, rows x, int heads) {
  const double gain = at->model->yarn_context ? 1 + log(4) / 10 : 1;
  for (int i = 0; i < HEAD / 2; ++i) {
    const double speed = speed_of(at->model, i);
    for (int t = 0; t < at->count; ++t) {
      for (int first = i; first < heads * HEAD; first += HEAD) {
        const double a = gain * x[t][first];
        const double b = gain * x[t][first + HEAD / 2];
        x[t][first] = a * cos(t * speed) - b * sin(t * speed);
        x[t][first + HEAD / 2] = b * cos(t * speed) + a * sin(t * speed);
      }
    }
  }
}

static void attend(const pass *at, rows out, rows q, rows k, rows v) {
  const int window = at->model->full_layers[at->layer] ? 0 : at->model->window;
  for (int t = 0; t < at->count; ++t) {
    for (int head = 0; head < HEADS; ++head) {
      const int own = head * HEAD;
      const int shared = head / (HEADS / KV_HEADS) * HEAD;
      double total = 0;
      double sums[HEAD] = {0};
      for (int j = 0; j <= t; ++j) {
        if (window && t - j >= window) continue;
        double score = 0;
        for (int i = 0; i < HEAD; ++i) score += q[t][own + i] * k[j][shared + i];
        const double mass = exp(score / sqrt(HEAD));
        total += mass;
        for (int i = 0; i < HEAD; ++i) sums[i] += mass * v[j][shared + i];
      }
      for (int i = 0; i < HEAD; ++i) out[t][own + i] = sums[i] / total;
    }
  }
}

static void add_linear(const pass *at, rows hidden, rows in, int module) {
  static rows product;
  linear(at, product, in, module);
  for (int t = 0; t < at->count; ++t) {
    for (int i = 0; i < WIDTH; ++i) hidden[t][i] += product[t][i];
  }
}

static void run_layer(const pass *at, rows hidden) {
  static rows x, q, k, v, gate, up;
  normalise(at, x, hidden, NORM_1);
  linear(at, q, x, Q);
  linear(at, k, x, K);
  linear(at, v, x, V);
  rotate(at, q, HEADS);
  rotate(at, k, KV_HEADS);
  attend(at, x, q, k, v);
  add_linear(at, hidden, x, O);
  normalise(at, x, hidden, NORM_2);
  linear(at, gate, x, GATE);
  linear(at, up, x, UP);
  for (int t = 0; t < at->count; ++t) {
    for (int i = 0; i < MLP; ++i) x[t][i] = gate[t][i] / (1 + exp(-gate[t][i])) * up[t][i];
  }
  add_linear(at, hidden, x, DOWN);
}

void tiny_llama_logits(double *logits, const tiny_llama *model, const int32_t *tokens, int count,
                       nbk_dtype layer_codes, nbk_dtype head_codes) {
  static rows hidden, normal;
  const float *table = matrix_of(model, 0, EMBEDDING, model->tied ? head_codes : NBK_DTYPE_NONE);
  for (int t = 0; t < count; ++t) {
    for (int i = 0; i < WIDTH; ++i) hidden[t][i] = table[tokens[t] * WIDTH + i];
  }
  for (int layer = 0; layer < LAYERS; ++layer) {
    run_layer(&(pass){model, count, layer, layer_codes}, hidden);
  }
  const pass last = {model, count, 0, head_codes};
  normalise(&last, normal, hidden, NORM);
  linear(&last, hidden, normal, model->tied ? EMBEDDING : OUTPUT);
  for (int t = 0; t < count; ++t) {
    for (int i = 0; i < TINY_VOCABULARY; ++i) *logits++ = hidden[t][i];
  }
}
