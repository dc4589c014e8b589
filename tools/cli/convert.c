#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/commands.h"
#include "tools/cli/messages.h"
#include "tools/cli/model_config.h"
#include "tools/cli/name_list.h"
#include "tools/cli/progress.h"
#include "tools/cli/side_files.h"
#include "tools/cli/tensor_writer.h"

// One kind of loss, over the whole model.
typedef struct lost_values {
  int64_t count;
  name_list tensors;
} lost_values;

typedef struct conversion {
  convert_options options;
  input input;
  output output;
  convert_step *steps;
  shards shards;
  tensor_writer writer;
  lost_values overflowed, undefined, wiped_out;
  int64_t underflowed;  // Flushed to zero in the tensors that are not wiped out.
} conversion;

static void note_loss(lost_values *lost, int64_t count, const nbk_safetensors_entry *tensor) {
  if (count == 0) return;
  char text[300];
  snprintf(text, sizeof text, "%" PRId64 " of %" PRId64 " in \"%.200s\"", count, tensor->count,
           tensor->name);
  name_list_add(&lost->tensors, text);
  lost->count += count;
}

static bool is_refused(const conversion *self) {
  if (self->options.common.lossy) return false;
  return self->undefined.count > 0 || self->wiped_out.count > 0 ||
         (self->overflowed.count > 0 && self->options.overflow == NBK_OVERFLOW_DEFAULT);
}

static void report_loss(lost_values *lost, const char *what, nbk_dtype to) {
  if (lost->count == 0) return;
  notice("%s %s: %" PRId64 " value%s (%s)", what, nbk_dtype_name(to), lost->count,
         lost->count == 1 ? "" : "s", name_list_text(&lost->tensors));
}

static int judge_losses(conversion *self) {
  const nbk_dtype to = self->options.to;
  report_loss(&self->overflowed, "overflow in", to);
  report_loss(&self->wiped_out, "flushed to zero in", to);
  report_loss(&self->undefined, "no code in", to);
  if (!is_refused(self)) return 0;
  const bool only_overflow = self->wiped_out.count == 0 && self->undefined.count == 0;
  return failure("nothing was written; convert to a wider type, or accept the loss with %s",
                 only_overflow ? "--overflow saturate|nonfinite" : "--lossy");
}

// After a loss the rest is still read, so that the counts cover the model.
static int write_tensors(conversion *self) {
  const nbk_safetensors_contents *inputs = self->input.contents;
  uint64_t bytes = 0;
  for (int64_t i = 0; i < inputs->tensor_count; ++i) bytes += inputs->tensors[i].bytes;
  TRY(shards_start(&self->shards, &self->output, self->options.common.shard_bytes));
  progress_start(bytes);
  for (int64_t i = 0; i < inputs->tensor_count; ++i) {
    TRY(tensor_writer_run(&self->writer, i));
    const loss *lost = &self->writer.loss;
    if (lost->overflowed + lost->undefined + lost->flushed == 0) continue;
    const nbk_safetensors_entry *tensor = &self->shards.tensors[self->steps[i].output];
    note_loss(&self->overflowed, lost->overflowed, tensor);
    note_loss(&self->undefined, lost->undefined, tensor);
    if (loss_wipes_out(lost)) {
      note_loss(&self->wiped_out, lost->flushed, tensor);
    } else {
      self->underflowed += lost->flushed;
    }
    self->writer.only_counts = is_refused(self);
  }
  TRY(judge_losses(self));
  return shards_finish(&self->shards);
}

// A GGUF file may list a type that cannot be loaded. Better to say so before writing gigabytes.
static int check_loadable(const input *from) {
  for (int64_t i = 0; i < from->contents->tensor_count; ++i) {
    if (!is_quantized(&from->contents->tensors[i])) continue;
    nbk_quantized nothing = {.struct_size = sizeof nothing};
    nbk_tensor backing;
    TRY(checked(nbk_model_load(&nothing, &backing, from->model, i, 0, 0)));
    nbk_tensor_destroy(&backing);
  }
  return 0;
}

static int open_output(conversion *self) {
  const convert_options *options = &self->options;
  const common_options *common = &options->common;
  if (!options->writes_folder) {
    const char *tensor = self->shards.tensor_count ? self->shards.tensors[0].name : NULL;
    return output_open_file(&self->output, &self->input, common->out, common->force, tensor);
  }
  TRY(output_open_folder(&self->output, &self->input, common->out, common->force));
  if (input_is_one_shard(&self->input)) {
    return failure(
        "%s is one shard, and a folder holds a whole model; name its folder as IN, or a file as "
        "OUT",
        common->in);
  }
  TRY(config_write_converted(&self->output, options->to, options->as_stored));
  return copy_side_files(&self->output, options->as_stored);
}

static int convert(conversion *self) {
  const convert_options *options = &self->options;
  input *from = &self->input;
  // A config that cannot be read must not stand between the user and the stored tensors.
  TRY(input_start(from, options->common.in, !options->as_stored || options->writes_folder));
  TRY(input_open(from, options->as_stored));
  TRY(check_loadable(from));
  self->steps = calloc((size_t)from->contents->tensor_count + 1, sizeof *self->steps);
  if (!self->steps) return failure("out of memory");
  TRY(plan_conversion(self->steps, &self->shards, from, options));
  TRY(shards_set_metadata(&self->shards, from->contents, from->is_whole || options->writes_folder));
  self->writer = (tensor_writer){.from = from, .steps = self->steps, .out = &self->shards};
  TRY(tensor_writer_open(&self->writer, options));
  TRY(open_output(self));
  TRY(write_tensors(self));
  return output_commit(&self->output);
}

static void report_action(const conversion *self, convert_action action, const char *what) {
  name_list names = {0};
  for (int64_t i = 0; i < self->input.contents->tensor_count; ++i) {
    if (self->steps[i].action == action)
      name_list_add(&names, self->input.contents->tensors[i].name);
  }
  if (names.count > 0) notice("%s: %s", what, name_list_text(&names));
}

static void print_summary(const conversion *self) {
  report_left_out_files(&self->output, self->options.as_stored);
  report_action(self, ACTION_DROP,
                "left out, as they serve only to quantize activations or the KV cache");
  report_action(self, ACTION_FOLD, "folded into the weights");
  report_action(self, ACTION_KEEP_WIDE,
                "copied, as the model keeps them wider than its other weights");
  int64_t dequantized = 0;
  int64_t converted = 0;
  int64_t copied = 0;
  for (int64_t i = 0; i < self->input.contents->tensor_count; ++i) {
    const convert_action action = self->steps[i].action;
    if (action == ACTION_COPY || action == ACTION_KEEP_WIDE) {
      ++copied;
    } else if (action != ACTION_DROP && action != ACTION_FOLD) {
      ++*(is_quantized(&self->input.contents->tensors[i]) ? &dequantized : &converted);
    }
  }
  print_text(stdout, self->options.common.out, strlen(self->options.common.out));
  fputs(": ", stdout);
  if (dequantized > 0) printf("%" PRId64 " dequantized and ", dequantized);
  printf("%" PRId64 " converted to %s, %" PRId64 " copied", converted,
         nbk_dtype_name(self->options.to), copied);
  if (self->underflowed > 0) {
    printf(", %" PRId64 " tiny value%s rounded to zero", self->underflowed,
           self->underflowed == 1 ? "" : "s");
  }
  if (self->shards.count > 1) printf(", in %" PRId64 " shards", self->shards.count);
  fputc('\n', stdout);
}

int run_convert(int argc, char **argv) {
#ifdef M_MMAP_THRESHOLD
  // In its heap, glibc reuses freed aligned blocks so poorly that batches would triple the memory.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
#endif
  conversion self = {0};
  int status = parse_convert_options(&self.options, argc, argv);
  if (status == 0) status = convert(&self);
  if (status == 0) print_summary(&self);
  shards_close(&self.shards);
  output_close(&self.output);
  tensor_writer_close(&self.writer);
  free(self.steps);
  input_close(&self.input);
  return status;
}
