#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/commands.h"
#include "tools/cli/messages.h"
#include "tools/cli/model_config.h"
#include "tools/cli/quantization_config.h"
#include "tools/cli/side_files.h"
#include "tools/cli/weights_file.h"

typedef struct quantization {
  quantize_options options;
  input input;
  layers layers;
  output output;
  shards shards;
  error_sums *errors;  // One for each of the model's tensors.
} quantization;

static void print_report(const quantization *self) {
  const quantize_options *options = &self->options;
  const nbk_safetensors_contents *model = self->input.contents;
  error_sums total = {0};
  int64_t quantized = 0;
  puts("RMS error  max error  tensor");
  for (int64_t i = 0; i < model->tensor_count; ++i) {
    const nbk_safetensors_entry *tensor = &model->tensors[i];
    const error_sums *sums = &self->errors[i];
    if (self->layers.items[i].matrices > 0) {
      printf("%8.3f%%  %9.3e  ", error_percent(sums), sums->largest_error);
      total.squared_errors += sums->squared_errors;
      total.squared_values += sums->squared_values;
      ++quantized;
    } else if (tensor->rank >= 2) {
      printf("%9s  %9s  ", "copied", "");
    } else {
      continue;
    }
    print_text(stdout, tensor->name, tensor->name_bytes);
    fputc('\n', stdout);
  }
  // The notices go where they are seen, after the table.
  fflush(stdout);
  report_left_out_files(&self->output, false);
  layers_report(&self->layers, options);
  print_text(stdout, options->common.out, strlen(options->common.out));
  printf(": %" PRId64 " quantized to %s ", quantized, options->scheme->name);
  if (options->group_size) {
    printf("in groups of %" PRId64, options->group_size);
  } else {
    fputs("by rows", stdout);
  }
  if (options->zero_points) fputs(" with zero points", stdout);
  printf(", %" PRId64 " copied, RMS error %.3f%%", model->tensor_count - quantized,
         error_percent(&total));
  if (self->shards.count > 1) printf(", in %" PRId64 " shards", self->shards.count);
  fputc('\n', stdout);
}

static int check_config(const input *model) {
  if (!exists(model->path)) return system_failure(model->path, "open it");
  if (!model->config)
    return failure("%s has no config.json; IN must be a model folder", model->path);
  const file_path path = path_in(model->folder.text, "config.json");
  const char *key = config_quantization_key(model->config);
  return key ? failure("the model is already quantized: %s has a \"%s\"", path.text, key) : 0;
}

static int quantize(quantization *self) {
  quantize_options *options = &self->options;
  TRY(input_start(&self->input, options->common.in, true));
  TRY(check_config(&self->input));
  TRY(input_open(&self->input, false));
  TRY(layers_plan(&self->layers, &self->input, options));
  TRY(add_quantization_config(&self->layers, options));
  self->errors = calloc((size_t)self->input.contents->tensor_count, sizeof *self->errors);
  if (!self->errors) return failure("out of memory");

  // The weights go last, so that no small failure wastes that work.
  TRY(output_open_folder(&self->output, &self->input, options->common.out, options->common.force));
  TRY(config_write(&self->output, "config.json", self->input.config));
  TRY(copy_side_files(&self->output, false));
  TRY(write_quantized_weights(&self->shards, self->errors, &self->output, &self->layers, options));
  return output_commit(&self->output);
}

int run_quantize(int argc, char **argv) {
  quantization self = {0};
  int status = parse_quantize_options(&self.options, argc, argv);
  if (status == 0) status = quantize(&self);
  shards_close(&self.shards);
  output_close(&self.output);
  if (status == 0) print_report(&self);
  free(self.errors);
  layers_free(&self.layers);
  input_close(&self.input);
  return status;
}
