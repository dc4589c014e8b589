#include "tools/cli/weights_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/messages.h"
#include "tools/cli/progress.h"

// The tensors of one quantized matrix, as far as its scheme has them.
enum { CODES, SCALES, SHAPE, ZERO_POINTS };
enum { COPY_BYTES = 4 << 20 };

typedef struct weights_file {
  const quantize_options *options;
  const input *model;
  shards *out;
  int64_t next;  // The first output that is not written yet.
  quantizer quantizer;
} weights_file;

static int add_matrix(weights_file *self, const char *name, const layer *plan, nbk_dtype dtype) {
  const quantize_options *options = self->options;
  const bool packed = scheme_is_packed(options->scheme);
  int64_t shape[] = {plan->rows,
                     packed ? scheme_row_bytes(options->scheme, plan->width) / 4 : plan->width};
  nbk_safetensors_entry part = {
      .name = name, .name_bytes = strlen(name), .shape = shape, .rank = 2};
  TRY(shards_add(self->out, &part, packed ? "_packed" : "",
                 packed ? NBK_I32 : options->scheme->dtype, false));
  shape[1] = options->group_size ? plan->width / options->group_size : 1;
  TRY(shards_add(self->out, &part, "_scale", quantizer_scale_dtype(&self->quantizer, dtype), true));
  if (!packed) return 0;
  shape[0] = 2;
  part.rank = 1;
  TRY(shards_add(self->out, &part, "_shape", NBK_I64, true));
  shape[0] = nbk_div_ceil(plan->rows, 8);
  part.rank = 2;
  return options->zero_points ? shards_add(self->out, &part, "_zero_point", NBK_I32, true) : 0;
}

static int add_outputs(weights_file *self, const nbk_safetensors_entry *tensor, const layer *plan) {
  if (plan->matrices == 0) return shards_add(self->out, tensor, "", NBK_DTYPE_NONE, false);
  if (plan->part_count == 0) return add_matrix(self, tensor->name, plan, tensor->dtype);
  for (int64_t i = 0; i < plan->matrices; ++i) {
    char *name;
    if (asprintf(&name, "%.*s.%" PRId64 ".%.*s.weight", plan->experts_bytes, tensor->name,
                 i / plan->part_count, plan->part_bytes, plan->parts[i % plan->part_count]) < 0) {
      return failure("out of memory");
    }
    const int status = add_matrix(self, name, plan, tensor->dtype);
    free(name);
    TRY(status);
  }
  return 0;
}

static void finish_with(weights_file *self, int64_t index, uint64_t bytes) {
  nbk_model_evict(self->model->model, index);
  progress_add(bytes);
}

static int copy_tensor(weights_file *self, int64_t index) {
  const nbk_safetensors_entry *tensor = &self->model->contents->tensors[index];
  for (uint64_t done = 0; done < tensor->bytes; done += COPY_BYTES) {
    const uint64_t bytes = nbk_min(tensor->bytes - done, (uint64_t)COPY_BYTES);
    TRY(shards_append(self->out, self->next, (const uint8_t *)tensor->data + done, bytes));
    finish_with(self, index, bytes);
  }
  ++self->next;
  return 0;
}

// The rows of one matrix of a tensor, from `first`.
static nbk_status view_rows(nbk_view *out, const nbk_safetensors_entry *tensor, const layer *plan,
                            int64_t matrix, int64_t first) {
  const int64_t parts = nbk_max(plan->part_count, 1);
  const int64_t shape[] = {nbk_min(plan->rows - first, quantizer_rows(plan->width)), plan->width};
  const int64_t strides[] = {plan->transposed ? 1 : plan->width,
                             plan->transposed ? parts * plan->rows : 1};
  const int64_t start = matrix / parts * parts * plan->rows * plan->width +
                        (matrix % parts * plan->rows + first) * strides[0];
  const uint8_t *data = (const uint8_t *)tensor->data + start * (nbk_dtype_bits(tensor->dtype) / 8);
  return nbk_view_init(out, data, tensor->dtype, nbk_cpu(), 2, shape, strides);
}

static int quantize_matrix(weights_file *self, error_sums *errors, int64_t index, const layer *plan,
                           int64_t matrix) {
  const int64_t first = self->next;
  for (int64_t done = 0; done < plan->rows; done += quantizer_rows(plan->width)) {
    nbk_view rows;
    quantized_rows result;
    TRY(checked(view_rows(&rows, &self->model->contents->tensors[index], plan, matrix, done)));
    TRY(checked(quantizer_run(&self->quantizer, &result, errors, &rows)));
    TRY(shards_append(self->out, first + CODES, result.codes, result.code_bytes));
    TRY(shards_append(self->out, first + SCALES, result.scales, result.scale_bytes));
    if (result.zero_points)
      TRY(shards_append(self->out, first + ZERO_POINTS, result.zero_points,
                        result.zero_point_bytes));
    finish_with(self, index, (uint64_t)(nbk_view_count(&rows) * nbk_dtype_bits(rows.dtype) / 8));
  }
  const bool packed = scheme_is_packed(self->options->scheme);
  const int64_t shape[] = {plan->rows, plan->width};
  self->next += SHAPE + packed + self->options->zero_points;
  return packed ? shards_append(self->out, first + SHAPE, shape, sizeof shape) : 0;
}

static int judge_errors(const error_sums *errors, const nbk_safetensors_entry *tensor, bool lossy) {
  static const char advice[] = "copy it with --keep, or accept the loss with --lossy";
  if (!isfinite(errors->squared_values))
    return failure("\"%s\" holds a NaN or an infinity, which would spread to its whole group",
                   tensor->name);
  if (lossy) return 0;
  if (errors->overflowed > 0) {
    return failure("%" PRId64 " of %" PRId64
                   " values of \"%s\" would overflow %s when dequantized; %s",
                   errors->overflowed, tensor->count, tensor->name, tensor->type, advice);
  }
  // Rounding alone stays far below an RMS error of a half.
  if (4 * errors->squared_errors <= errors->squared_values) return 0;
  return failure("%" PRId64 " of %" PRId64
                 " values of \"%s\" would be flushed to zero, for an RMS error of %.0f%%; %s",
                 errors->flushed, tensor->count, tensor->name, error_percent(errors), advice);
}

static int write_all(weights_file *self, error_sums *errors, const output *to, const layers *plan) {
  const common_options *common = &self->options->common;
  const nbk_safetensors_contents *inputs = self->model->contents;
  if (quantizer_open(&self->quantizer, self->options, plan->widest) != NBK_OK) {
    const bool on_gpu = common->device.kind == NBK_DEVICE_CUDA;
    return failure("cannot quantize on the %s: %s", on_gpu ? "GPU" : "CPU", nbk_last_error());
  }
  uint64_t bytes = 0;
  for (int64_t i = 0; i < inputs->tensor_count; ++i) {
    TRY(add_outputs(self, &inputs->tensors[i], &plan->items[i]));
    bytes += inputs->tensors[i].bytes;
  }
  TRY(shards_set_metadata(self->out, &(nbk_safetensors_contents){0}, true));
  TRY(shards_start(self->out, to, common->shard_bytes));
  progress_start(bytes);
  for (int64_t i = 0; i < inputs->tensor_count; ++i) {
    if (plan->items[i].matrices == 0) TRY(copy_tensor(self, i));
    for (int64_t matrix = 0; matrix < plan->items[i].matrices; ++matrix)
      TRY(quantize_matrix(self, &errors[i], i, &plan->items[i], matrix));
    TRY(judge_errors(&errors[i], &inputs->tensors[i], common->lossy));
  }
  return shards_finish(self->out);
}

int write_quantized_weights(shards *out, error_sums *errors, const output *to, const layers *plan,
                            const quantize_options *options) {
  weights_file self = {.options = options, .model = plan->model, .out = out};
  const int status = write_all(&self, errors, to, plan);
  quantizer_close(&self.quantizer);
  return status;
}
