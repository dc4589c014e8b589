#include "tools/cli/tensor_writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "tools/cli/messages.h"
#include "tools/cli/progress.h"

// A weight's rows are loaded about this many elements at a time. GPTQ and AWQ spread each row over
// the whole stored tensor, so smaller batches would map its pages more often.
enum { BATCH_ELEMENTS = 1 << 23, TRANSPOSED_ROWS = 16 };

int tensor_writer_open(tensor_writer *self, const convert_options *options) {
  const nbk_device device = options->common.device;
  self->dequantizer.device = device;
  self->limits = loss_limits_of(options->to);
  if (converter_open(&self->converter, options->to, options->overflow, device) == NBK_OK) return 0;
  return failure("cannot convert on the %s: %s", device.kind == NBK_DEVICE_CUDA ? "GPU" : "CPU",
                 nbk_last_error());
}

void tensor_writer_close(tensor_writer *self) {
  converter_close(&self->converter);
  dequantizer_close(&self->dequantizer);
  nbk_tensor_destroy(&self->factors);
  nbk_tensor_destroy(&self->expert);
}

static int append(tensor_writer *self, const nbk_view *chunk) {
  return shards_append(self->out, self->output, chunk->data, (uint64_t)nbk_view_bytes(chunk));
}

static int append_cast(tensor_writer *self, const nbk_view *chunk, bool computed) {
  if (computed || !holds_every_value(self->limits.format.dtype, chunk->dtype))
    TRY(checked(loss_add(&self->loss, &self->limits, chunk, computed)));
  if (self->only_counts) return output_interrupted() ? EXIT_FAILURE : 0;
  nbk_view result;
  TRY(checked(converter_run(&self->converter, &result, chunk)));
  return append(self, &result);
}

static int write_stored(tensor_writer *self, int64_t index, bool cast) {
  const nbk_safetensors_entry *tensor = &self->from->contents->tensors[index];
  // A tensor that is only copied goes as bytes.
  const nbk_dtype dtype = cast ? tensor->dtype : NBK_U8;
  const int64_t count = cast ? tensor->count : (int64_t)tensor->bytes;
  for (int64_t done = 0; done < count && (cast || !self->only_counts); done += CHUNK_ELEMENTS) {
    const uint8_t *data = (const uint8_t *)tensor->data + done * nbk_dtype_bits(dtype) / 8;
    const int64_t length = nbk_min(count - done, CHUNK_ELEMENTS);
    nbk_view chunk;
    TRY(checked(nbk_view_init(&chunk, data, dtype, nbk_cpu(), 1, &length, NULL)));
    TRY(cast ? append_cast(self, &chunk, false) : append(self, &chunk));
    nbk_model_evict(self->from->model, index);
    progress_add((uint64_t)nbk_view_bytes(&chunk));
  }
  return 0;
}

// Going through f32 lets --to and --overflow mean what they do for plain tensors.
static int append_floats(tensor_writer *self, const nbk_view *floats) {
  for (int64_t done = 0; done < floats->shape[0]; done += CHUNK_ELEMENTS) {
    const int64_t count = nbk_min(floats->shape[0] - done, CHUNK_ELEMENTS);
    nbk_view chunk;
    TRY(checked(nbk_view_slice(&chunk, floats, 0, done, count, 1)));
    TRY(append_cast(self, &chunk, true));
  }
  return 0;
}

static int apply_factors(tensor_writer *self, const nbk_view *floats, const convert_step *step) {
  const nbk_safetensors_entry *tensor = step->factors;
  nbk_view stored;
  nbk_view widened;
  TRY(checked(
      nbk_view_init(&stored, tensor->data, tensor->dtype, nbk_cpu(), 1, &tensor->count, NULL)));
  TRY(checked(reserve_floats(&widened, &self->factors, nbk_cpu(), tensor->count)));
  TRY(checked(nbk_cast(NULL, &widened, &stored, NULL)));
  const float *factors = widened.data;
  for (int64_t k = 0; k < tensor->count; ++k) {
    if (isfinite(factors[k]) && (factors[k] != 0 || !step->divides)) continue;
    return failure("\"%s\" has the scale %g for input %" PRId64, tensor->name, factors[k], k);
  }
  for (float *row = floats->data; row < (float *)floats->data + floats->shape[0];
       row += tensor->count) {
    for (int64_t k = 0; k < tensor->count; ++k)
      row[k] = step->divides ? row[k] / factors[k] : row[k] * factors[k];
  }
  return 0;
}

// A range of a weight's first axis, as contiguous floats on the host.
static int load(tensor_writer *self, nbk_view *floats, int64_t index, int64_t first,
                int64_t count) {
  const nbk_safetensors_entry *tensor = &self->from->contents->tensors[index];
  nbk_quantized batch = {.struct_size = sizeof batch};
  nbk_tensor backing;
  TRY(checked(nbk_model_load(&batch, &backing, self->from->model, index, first, count)));
  const int status = checked(dequantizer_run(&self->dequantizer, floats, &batch));
  nbk_tensor_destroy(&backing);
  TRY(status);
  nbk_model_evict(self->from->model, index);
  const uint64_t rows = (uint64_t)tensor->shape[0];
  progress_add(tensor->bytes / rows * (uint64_t)count + (first == 0 ? tensor->bytes % rows : 0));
  return self->steps[index].factors ? apply_factors(self, floats, &self->steps[index]) : 0;
}

// A batch must be whole bytes of any format. Multiples of 256 rows also cut no block.
static int64_t rows_per_batch(int64_t row_elements) {
  const int64_t rows = nbk_max(BATCH_ELEMENTS / row_elements, 1);
  if (rows >= 256) return rows - rows % 256;
  return nbk_round_up(rows, 8 / nbk_gcd(row_elements, 8));
}

static int write_computed(tensor_writer *self, int64_t index) {
  const nbk_safetensors_entry *tensor = &self->from->contents->tensors[index];
  if (tensor->count == 0) return 0;
  const int64_t rows = tensor->shape[0];
  const int64_t step = rows_per_batch(tensor->count / rows);
  for (int64_t first = 0; first < rows; first += step) {
    nbk_view floats;
    TRY(load(self, &floats, index, first, nbk_min(rows - first, step)));
    TRY(append_floats(self, &floats));
  }
  return 0;
}

// A band of rows at a time, so that each line of `out` is written whole.
static void transpose(float *out, int64_t pitch, const float *in, int64_t rows, int64_t columns) {
  for (int64_t band = 0; band < rows; band += TRANSPOSED_ROWS) {
    const int64_t end = nbk_min(band + TRANSPOSED_ROWS, rows);
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = band; row < end; ++row)
        out[column * pitch + row] = in[row * columns + column];
    }
  }
}

// The output is [experts, K, N]. Each expert is a slice of one input, or has matrices of its own.
static int write_transposed(tensor_writer *self, int64_t index) {
  const int64_t *shape = self->out->tensors[self->output].shape;
  const bool sliced = self->steps[index].action == ACTION_TRANSPOSE;
  const int64_t rows = sliced ? shape[2] : shape[2] / self->steps[index].parts;
  nbk_view expert;
  TRY(checked(reserve_floats(&expert, &self->expert, nbk_cpu(), shape[1] * shape[2])));
  for (int64_t e = 0; e < shape[0]; ++e) {
    for (int64_t column = 0; column < shape[2]; column += rows) {
      nbk_view floats;
      TRY(load(self, &floats, index, sliced ? e : 0, sliced ? 1 : rows));
      transpose((float *)expert.data + column, shape[2], floats.data, rows, shape[1]);
      if (!sliced) index = self->steps[index].next;
    }
    TRY(append_floats(self, &expert));
  }
  return 0;
}

static int write_stack(tensor_writer *self, int64_t index) {
  if (self->steps[index].transposed) return write_transposed(self, index);
  for (; index >= 0; index = self->steps[index].next) TRY(write_computed(self, index));
  return 0;
}

int tensor_writer_run(tensor_writer *self, int64_t step) {
  const nbk_safetensors_entry *tensor = &self->from->contents->tensors[step];
  const bool computed = is_quantized(tensor) || self->steps[step].factors;
  self->output = self->steps[step].output;
  self->loss = (loss){0};
  switch (self->steps[step].action) {
    case ACTION_COPY:
    case ACTION_KEEP_WIDE: return write_stored(self, step, false);
    case ACTION_CAST: return computed ? write_computed(self, step) : write_stored(self, step, true);
    case ACTION_TRANSPOSE: return write_transposed(self, step);
    case ACTION_STACK: return write_stack(self, step);
    case ACTION_DROP:
    case ACTION_FOLD: progress_add(tensor->bytes); break;
    case ACTION_STACKED: break;
  }
  return 0;
}
