#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "tools/cli/commands.h"
#include "tools/cli/config_file.h"
#include "tools/cli/layers.h"
#include "tools/cli/side_files.h"
#include "tools/cli/weights_file.h"

typedef struct quantization {
  quantize_options options;
  config_file config;
  nbk_safetensors *model;
  new_folder folder;
  error_sums *errors;  // One for each of the model's tensors.
} quantization;

static double relative_percent(const error_sums *sums) {
  return sums->squared_values > 0 ? 100 * sqrt(sums->squared_errors / sums->squared_values) : 0;
}

static void print_report(const quantization *self) {
  const quantize_options *options = &self->options;
  const nbk_safetensors_contents *model = nbk_safetensors_list(self->model);
  error_sums total = {0};
  int64_t quantized = 0;
  puts("RMS error  max error  tensor");
  for (int64_t i = 0; i < model->tensor_count; ++i) {
    const nbk_safetensors_entry *tensor = &model->tensors[i];
    const error_sums *sums = &self->errors[i];
    if (should_quantize(tensor, options)) {
      printf("%8.3f%%  %9.3e  ", relative_percent(sums), sums->largest_error);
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
  printf("%s: %" PRId64 " quantized to %s ", options->out, quantized, options->scheme->name);
  if (options->group_size) {
    printf("in groups of %" PRId64, options->group_size);
  } else {
    fputs("by rows", stdout);
  }
  if (options->zero_points) fputs(" with zero points", stdout);
  printf(", %" PRId64 " copied, RMS error %.3f%%\n", model->tensor_count - quantized,
         relative_percent(&total));
}

static int write_config(const quantization *self) {
  FILE *stream = new_folder_start_file(&self->folder, "config.json");
  if (!stream) return EXIT_FAILURE;
  config_file_print(stream, &self->config, &self->options, nbk_safetensors_list(self->model));
  return new_folder_end_file(&self->folder, "config.json", stream);
}

static int quantize(quantization *self) {
  quantize_options *options = &self->options;
  TRY(config_file_read(&self->config, options->in));
  if (nbk_safetensors_open(&self->model, options->in) != NBK_OK)
    return failure("%s", nbk_last_error());
  const nbk_safetensors_contents *model = nbk_safetensors_list(self->model);
  TRY(check_layers(model, options));
  TRY(settle_group_size(options, model));
  self->errors = calloc((size_t)model->tensor_count, sizeof *self->errors);
  if (!self->errors) return failure("out of memory");

  // The weights go last, so that no small failure wastes that work.
  TRY(new_folder_open(&self->folder, options->out));
  TRY(write_config(self));
  TRY(copy_side_files(&self->folder, options->in));
  const file_path weights = path_in(self->folder.draft.text, "model.safetensors");
  TRY(write_weights_file(weights.text, self->errors, self->model, options));
  return new_folder_publish(&self->folder);
}

int run_quantize(int argc, char **argv) {
  quantization self = {0};
  int status = parse_quantize_options(&self.options, argc, argv);
  if (status == 0) status = quantize(&self);
  new_folder_close(&self.folder);
  if (status == 0) print_report(&self);
  free(self.errors);
  nbk_safetensors_close(self.model);
  config_file_free(&self.config);
  return status;
}
