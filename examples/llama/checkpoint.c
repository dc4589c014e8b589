// A source that reads a checkpoint, and accounts for each of its tensors.
#include <nibkern/io/model.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cpp/io/scale_names.h"
#include "examples/llama/error.h"
#include "examples/llama/folder_config.h"
#include "examples/llama/folder_layout.h"
#include "examples/llama/gguf_config.h"
#include "examples/llama/gguf_layout.h"
#include "examples/llama/slice.h"
#include "examples/llama/source.h"

enum { MOST_NAMED = 4 };

typedef struct checkpoint {
  nbk_model *model;
  bool is_gguf;
  llama_config config;  // Only a GGUF file's.
  bool used[];          // For each tensor.
} checkpoint;

static const char *describer(const checkpoint *self) {
  return self->is_gguf ? "the GGUF header" : "config.json";
}

static llama_location locate(const checkpoint *self, const char *name) {
  if (self->is_gguf) return llama_gguf_locate(name);
  llama_location at = {.expert = -1};
  llama_folder_name(at.name, sizeof at.name, self->model, name);
  return at;
}

static bool check_shape(const checkpoint *self, int64_t index, int32_t rank, const int64_t *shape) {
  const nbk_safetensors_entry *entry = &nbk_model_list(self->model)->tensors[index];
  if (entry->rank == rank && memcmp(entry->shape, shape, (size_t)rank * sizeof *shape) == 0)
    return true;
  char extents[NBK_MAX_RANK * 24] = "";
  for (int32_t axis = 0; axis < rank; ++axis) {
    const size_t end = strlen(extents);
    snprintf(extents + end, sizeof extents - end, "%s%lld", end ? ", " : "",
             (long long)shape[axis]);
  }
  return FAIL("%s does not have the shape that %s gives it, [%s]", entry->name, describer(self),
              extents);
}

static bool load(void *context, nbk_quantized *out, nbk_tensor *backing, const char *name,
                 int32_t rank, const int64_t *shape) {
  checkpoint *self = context;
  const llama_config *config = &self->config;
  const llama_location at = locate(self, name);
  const int64_t index = nbk_model_find(self->model, at.name);
  if (index < 0) return FAIL("the checkpoint has no %s", at.name);
  self->used[index] = true;
  if (at.expert >= 0 && rank == 2) {
    TRY(check_shape(self, index, 3, (int64_t[]){config->experts.count, shape[0], shape[1]}));
    TRY_NBK(nbk_model_load(out, backing, self->model, index, at.expert, 1));
    *out = llama_matrix_at(*out, 0);
    return true;
  }
  TRY(check_shape(self, index, rank, shape));
  TRY_NBK(nbk_model_load(out, backing, self->model, index, 0, shape[0]));
  return !at.is_q_or_k || !config->has_permuted_qk ||
         llama_gguf_unpermute(out, backing, config->head_size);
}

static int64_t find(const checkpoint *self, const char *name) {
  return nbk_model_find(self->model, locate(self, name).name);
}

static void release(void *context, const char *name) {
  const checkpoint *self = context;
  nbk_model_evict(self->model, find(self, name));
}

static bool has(void *context, const char *name) { return find(context, name) >= 0; }

static const char *scheme(void *context, const char *name) {
  const checkpoint *self = context;
  const int64_t index = find(self, name);
  const nbk_safetensors_entry *tensors = nbk_model_list(self->model)->tensors;
  return index < 0 || tensors[index].data ? "" : tensors[index].type;
}

// The suffix may have a dot of its own, as "input_quantizer.amax" does.
static bool ends_in_runtime_scale(const char *name) {
  while (!nbk_is_runtime_scale(name)) {
    const char *dot = strchr(name, '.');
    if (!dot) return false;
    name = dot + 1;
  }
  return true;
}

// AutoGPTQ stores a bias of zeros for every layer that has none.
static bool is_zero(const nbk_safetensors_entry *tensor) {
  const uint8_t *bytes = tensor->data;
  uint64_t zeros = 0;
  while (bytes && zeros < tensor->bytes && bytes[zeros] == 0) ++zeros;
  return zeros == tensor->bytes;
}

// The engine rounds activations and the cache in its own way, so it needs no scales for that. But
// a scale for each input channel, as in SmoothQuant, belongs to the weight's values.
static bool is_harmless(const checkpoint *self, const nbk_safetensors_entry *tensor) {
  const char *name = tensor->name;
  const char *part = strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
  if (tensor->count == 0) return true;
  // The head goes unused only as a copy of the tied table, and RoPE's buffers follow from the
  // config.
  if (!self->is_gguf &&
      (strcmp(name, locate(self, "lm_head.weight").name) == 0 || strstr(name, ".rotary_emb.") ||
       llama_folder_is_extra(self->model, name))) {
    return true;
  }
  // GGUF has one for each expert.
  if (self->is_gguf && strcmp(part, "input_scale") == 0) return true;
  if (strcmp(part, "bias") == 0) return is_zero(tensor);
  return nbk_is_attention_scale(part) || (tensor->count == 1 && ends_in_runtime_scale(name));
}

static bool finish(void *context) {
  const checkpoint *self = context;
  const nbk_safetensors_contents *contents = nbk_model_list(self->model);
  char names[MOST_NAMED * 128] = "";
  long long unused = 0;
  for (int64_t i = 0; i < contents->tensor_count; ++i) {
    if (self->used[i] || is_harmless(self, &contents->tensors[i]) || ++unused > MOST_NAMED)
      continue;
    const size_t end = strlen(names);
    snprintf(names + end, sizeof names - end, "%s%.120s", end ? ", " : "",
             contents->tensors[i].name);
  }
  return unused == 0 ||
         FAIL("the model that %s describes has no use for %lld of the stored tensors: %s%s",
              describer(self), unused, names, unused > MOST_NAMED ? "..." : "");
}

// transformers applies the adapter that this file describes.
static bool refuse_adapter(const char *folder) {
  char path[4096];
  struct stat file;
  snprintf(path, sizeof path, "%s/adapter_config.json", folder);
  return stat(path, &file) != 0 ||
         FAIL(
             "%s: adapters are not supported; merge it into the weights, or move this file away "
             "to run the base model",
             path);
}

bool llama_read_config(llama_config *out, const char *path) {
  if (!llama_is_gguf(path)) return llama_read_folder_config(out, path);
  nbk_model *file;
  TRY_NBK(nbk_model_open(&file, path));
  const bool ok = llama_read_gguf_config(out, file) || FAIL("%s: %s", path, llama_error());
  nbk_model_close(file);
  return ok;
}

bool llama_checkpoint_open(llama_source *out, const char *path) {
  nbk_model *model;
  *out = (llama_source){0};
  TRY(refuse_adapter(path));
  TRY_NBK(nbk_model_open(&model, path));
  checkpoint *self = calloc(1, sizeof *self + (size_t)nbk_model_list(model)->tensor_count);
  if (!self) {
    nbk_model_close(model);
    return FAIL("out of memory");
  }
  self->model = model;
  self->is_gguf = llama_is_gguf(path);
  *out = (llama_source){self, load, release, finish, has, scheme};
  if (self->is_gguf && !llama_read_gguf_config(&self->config, model)) {
    llama_checkpoint_close(out);
    return FAIL("%s: %s", path, llama_error());
  }
  if (self->config.rope.divisors[0] > 0)
    self->used[nbk_model_find(model, LLAMA_GGUF_ROPE_DIVISORS)] = true;
  return true;
}

void llama_checkpoint_close(llama_source *source) {
  checkpoint *self = source->context;
  if (self) nbk_model_close(self->model);
  free(self);
  *source = (llama_source){0};
}
