#include "tools/cli/weights_file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/commands.h"
#include "tools/cli/layers.h"
#include "tools/cli/new_folder.h"
#include "tools/cli/progress.h"

enum { CODES, SCALES, SHAPE, ZERO_POINTS, MOST_PARTS };
enum { COPY_BYTES = 4 << 20 };

// What one input tensor becomes.
typedef struct parts {
  int64_t first;  // Among the outputs.
  char *names[MOST_PARTS];
  int64_t shapes[MOST_PARTS][2];
} parts;

typedef struct weights_file {
  const quantize_options *options;
  const nbk_safetensors *model;
  parts *parts;
  nbk_safetensors_entry *outputs;
  int64_t output_count;
  nbk_safetensors_writer *writer;
  quantizer quantizer;
  progress progress;
} weights_file;

static bool add_part(weights_file *self, parts *own, const char *name, const char *suffix,
                     nbk_dtype dtype, int32_t rank) {
  const int64_t part = self->output_count - own->first;
  const size_t bytes = strlen(name) + strlen(suffix);
  own->names[part] = malloc(bytes + 1);
  if (!own->names[part]) return false;
  snprintf(own->names[part], bytes + 1, "%s%s", name, suffix);
  self->outputs[self->output_count++] = (nbk_safetensors_entry){.name = own->names[part],
                                                                .name_bytes = bytes,
                                                                .type = nbk_safetensors_type(dtype),
                                                                .shape = own->shapes[part],
                                                                .rank = rank};
  return true;
}

// False when out of memory.
static bool describe(weights_file *self, parts *own, const nbk_safetensors_entry *tensor) {
  own->first = self->output_count;
  if (!should_quantize(tensor, self->options)) {
    self->outputs[self->output_count++] = *tensor;
    return true;
  }
  const scheme *chosen = self->options->scheme;
  const bool packed = scheme_is_packed(chosen);
  const int64_t width = tensor->shape[1];
  own->shapes[CODES][0] = own->shapes[SCALES][0] = tensor->shape[0];
  own->shapes[CODES][1] = packed ? scheme_row_bytes(chosen, width) / 4 : width;
  own->shapes[SCALES][1] = self->options->group_size ? width / self->options->group_size : 1;
  own->shapes[SHAPE][0] = 2;
  own->shapes[ZERO_POINTS][0] = nbk_div_ceil(tensor->shape[0], 8);
  own->shapes[ZERO_POINTS][1] = own->shapes[SCALES][1];
  const char *name = tensor->name;
  return add_part(self, own, name, packed ? "_packed" : "", packed ? NBK_I32 : chosen->dtype, 2) &&
         add_part(self, own, name, "_scale", quantizer_scale_dtype(&self->quantizer, tensor->dtype),
                  2) &&
         (!packed || add_part(self, own, name, "_shape", NBK_I64, 1)) &&
         (!self->options->zero_points || add_part(self, own, name, "_zero_point", NBK_I32, 2));
}

static void finish_with(weights_file *self, const void *data, uint64_t bytes) {
  nbk_safetensors_evict(self->model, data, bytes);
  progress_add(&self->progress, bytes);
}

static nbk_status copy_tensor(weights_file *self, int64_t index,
                              const nbk_safetensors_entry *tensor) {
  for (uint64_t done = 0; done < tensor->bytes && !new_folder_interrupted(); done += COPY_BYTES) {
    const uint8_t *data = (const uint8_t *)tensor->data + done;
    const uint64_t bytes = nbk_min(tensor->bytes - done, (uint64_t)COPY_BYTES);
    TRY(nbk_safetensors_append(self->writer, index, data, bytes));
    finish_with(self, data, bytes);
  }
  return NBK_OK;
}

static nbk_status quantize_tensor(weights_file *self, int64_t first, error_sums *errors,
                                  const nbk_safetensors_entry *tensor) {
  const int64_t rows = tensor->shape[0];
  const int64_t step = quantizer_rows(tensor->shape[1]);
  const int64_t row_bytes = (int64_t)tensor->bytes / rows;
  for (int64_t done = 0; done < rows && !new_folder_interrupted(); done += step) {
    const uint8_t *data = (const uint8_t *)tensor->data + done * row_bytes;
    const int64_t shape[] = {nbk_min(rows - done, step), tensor->shape[1]};
    nbk_view chunk;
    quantized_rows result;
    TRY(nbk_view_init(&chunk, data, tensor->dtype, nbk_cpu(), 2, shape, NULL));
    TRY(quantizer_run(&self->quantizer, &result, errors, &chunk));
    TRY(nbk_safetensors_append(self->writer, first + CODES, result.codes, result.code_bytes));
    TRY(nbk_safetensors_append(self->writer, first + SCALES, result.scales, result.scale_bytes));
    if (result.zero_points)
      TRY(nbk_safetensors_append(self->writer, first + ZERO_POINTS, result.zero_points,
                                 result.zero_point_bytes));
    finish_with(self, data, (uint64_t)nbk_view_bytes(&chunk));
  }
  if (!scheme_is_packed(self->options->scheme)) return NBK_OK;
  return nbk_safetensors_append(self->writer, first + SHAPE, tensor->shape, 2 * sizeof(int64_t));
}

static int write_tensor(weights_file *self, int64_t first, error_sums *errors,
                        const nbk_safetensors_entry *tensor) {
  const nbk_status status = should_quantize(tensor, self->options)
                                ? quantize_tensor(self, first, errors, tensor)
                                : copy_tensor(self, first, tensor);
  if (status == NBK_OK && isfinite(errors->squared_values) && !new_folder_interrupted()) return 0;
  progress_end(&self->progress);
  if (status != NBK_OK) return failure("%s", nbk_last_error());
  if (new_folder_interrupted()) return EXIT_FAILURE;
  return failure("\"%s\" holds a NaN or an infinity, which would spread to its whole group",
                 tensor->name);
}

static int write_file(weights_file *self, const char *path, error_sums *errors) {
  const quantize_options *options = self->options;
  const nbk_safetensors_contents *inputs = nbk_safetensors_list(self->model);
  int64_t widest = 0;
  for (int64_t i = 0; i < inputs->tensor_count; ++i) {
    if (should_quantize(&inputs->tensors[i], options))
      widest = nbk_max(widest, inputs->tensors[i].shape[1]);
  }
  if (quantizer_open(&self->quantizer, options, widest)) {
    const bool on_gpu = options->device.kind == NBK_DEVICE_CUDA;
    return failure("cannot quantize on the %s: %s", on_gpu ? "GPU" : "CPU", nbk_last_error());
  }
  uint64_t bytes = 0;
  for (int64_t i = 0; i < inputs->tensor_count; ++i) {
    if (!describe(self, &self->parts[i], &inputs->tensors[i])) return failure("out of memory");
    bytes += inputs->tensors[i].bytes;
  }
  // Some versions of transformers refuse a file that does not name its framework.
  const nbk_safetensors_pair format = {"format", strlen("format"), "pt", strlen("pt")};
  const nbk_safetensors_contents contents = {self->outputs, self->output_count, &format, 1};
  if (nbk_safetensors_create(&self->writer, path, &contents) != NBK_OK)
    return failure("%s", nbk_last_error());
  self->progress = progress_start(bytes);
  for (int64_t i = 0; i < inputs->tensor_count; ++i)
    TRY(write_tensor(self, self->parts[i].first, &errors[i], &inputs->tensors[i]));
  const nbk_status status = nbk_safetensors_commit(self->writer);
  self->writer = NULL;
  progress_end(&self->progress);
  return status == NBK_OK ? 0 : failure("%s", nbk_last_error());
}

int write_weights_file(const char *path, error_sums *errors, const nbk_safetensors *model,
                       const quantize_options *options) {
  const size_t count = (size_t)nbk_safetensors_list(model)->tensor_count;
  parts *all_parts = calloc(count, sizeof *all_parts);
  nbk_safetensors_entry *outputs = calloc(count * MOST_PARTS, sizeof *outputs);
  weights_file self = {.options = options, .model = model, .parts = all_parts, .outputs = outputs};
  const int status =
      all_parts && outputs ? write_file(&self, path, errors) : failure("out of memory");
  nbk_safetensors_discard(self.writer);
  quantizer_close(&self.quantizer);
  for (size_t i = 0; all_parts && i < count; ++i) {
    for (int part = 0; part < MOST_PARTS; ++part) free(all_parts[i].names[part]);
  }
  free(all_parts);
  free(outputs);
  return status;
}
