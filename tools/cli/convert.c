#include <inttypes.h>
#include <nibkern/io/safetensors.h>
#include <stdlib.h>

#include "tools/cli/commands.h"
#include "tools/cli/converter.h"
#include "tools/cli/options.h"
#include "tools/cli/progress.h"

typedef struct conversion {
  convert_options options;
  nbk_safetensors *input;
  nbk_safetensors_entry *outputs;
  nbk_safetensors_writer *writer;
  converter converter;
  progress progress;
} conversion;

static bool is_float(const nbk_safetensors_entry *tensor) {
  return nbk_format_of(tensor->dtype).kind == NBK_KIND_FLOAT;
}

static nbk_status write_tensor(conversion *self, int64_t index,
                               const nbk_safetensors_entry *tensor) {
  // A tensor that is only copied goes as bytes.
  const nbk_dtype dtype = is_float(tensor) ? tensor->dtype : NBK_U8;
  const int64_t count = is_float(tensor) ? tensor->count : (int64_t)tensor->bytes;
  for (int64_t done = 0; done < count; done += CHUNK_ELEMENTS) {
    const uint8_t *data = (const uint8_t *)tensor->data + done * nbk_dtype_bits(dtype) / 8;
    const int64_t length = nbk_min(count - done, CHUNK_ELEMENTS);
    nbk_view chunk;
    TRY(nbk_view_init(&chunk, data, dtype, nbk_cpu(), 1, &length, NULL));
    nbk_view result = chunk;
    if (is_float(tensor)) TRY(converter_run(&self->converter, &result, &chunk));
    TRY(nbk_safetensors_append(self->writer, index, result.data,
                               (uint64_t)nbk_view_bytes(&result)));
    nbk_safetensors_evict(self->input, data, (uint64_t)nbk_view_bytes(&chunk));
    progress_add(&self->progress, (uint64_t)nbk_view_bytes(&chunk));
  }
  return NBK_OK;
}

static nbk_status write_file(conversion *self, const nbk_safetensors_contents *inputs) {
  nbk_safetensors_contents contents = *inputs;
  uint64_t bytes = 0;
  contents.tensors = self->outputs;
  for (int64_t i = 0; i < inputs->tensor_count; ++i) {
    self->outputs[i] = inputs->tensors[i];
    if (is_float(&inputs->tensors[i]))
      self->outputs[i].type = nbk_safetensors_type(self->options.to);
    bytes += inputs->tensors[i].bytes;
  }
  TRY(nbk_safetensors_create(&self->writer, self->options.out, &contents));
  self->progress = progress_start(bytes);
  for (int64_t i = 0; i < inputs->tensor_count; ++i)
    TRY(write_tensor(self, i, &inputs->tensors[i]));
  nbk_safetensors_writer *writer = self->writer;
  self->writer = NULL;
  return nbk_safetensors_commit(writer);
}

static int convert(conversion *self) {
  const convert_options *options = &self->options;
  if (nbk_safetensors_open(&self->input, options->in) != NBK_OK)
    return failure("%s", nbk_last_error());
  if (nbk_safetensors_has_file(self->input, options->out)) {
    return failure("%s is also the input, which converting would replace; name another OUT",
                   options->out);
  }
  if (converter_open(&self->converter, options->to, options->overflow, options->device) != NBK_OK) {
    const bool on_gpu = options->device.kind == NBK_DEVICE_CUDA;
    return failure("cannot convert on the %s: %s", on_gpu ? "GPU" : "CPU", nbk_last_error());
  }
  const nbk_safetensors_contents *inputs = nbk_safetensors_list(self->input);
  self->outputs = calloc((size_t)inputs->tensor_count + 1, sizeof *self->outputs);
  if (!self->outputs) return failure("out of memory");
  const nbk_status status = write_file(self, inputs);
  progress_end(&self->progress);
  if (status != NBK_OK) return failure("%s", nbk_last_error());

  int64_t converted = 0;
  for (int64_t i = 0; i < inputs->tensor_count; ++i) converted += is_float(&inputs->tensors[i]);
  printf("%s: %" PRId64 " converted to %s, %" PRId64 " copied\n", options->out, converted,
         nbk_dtype_name(options->to), inputs->tensor_count - converted);
  return EXIT_SUCCESS;
}

int run_convert(int argc, char **argv) {
  conversion self = {0};
  int status = parse_convert_options(&self.options, argc, argv);
  if (status == 0) status = convert(&self);
  nbk_safetensors_discard(self.writer);
  converter_close(&self.converter);
  free(self.outputs);
  nbk_safetensors_close(self.input);
  return status;
}
