#include <inttypes.h>
#include <nibkern/io/model.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tools/cli/commands.h"
#include "tools/cli/messages.h"
#include "tools/cli/options.h"

enum { WIDEST_NAME_COLUMN = 72 };

static void print_tensor(const nbk_safetensors_entry *tensor, int name_column) {
  const int64_t bytes = (int64_t)print_text(stdout, tensor->name, tensor->name_bytes);
  printf("%*s  %-11s  [", (int)nbk_max(name_column - bytes, 0), "", tensor->type);
  for (int32_t axis = 0; axis < tensor->rank; ++axis) {
    printf("%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
  }
  puts("]");
}

static void print_contents(const nbk_safetensors_contents *contents) {
  int name_column = 0;
  int64_t elements = 0;
  uint64_t bytes = 0;
  for (int64_t i = 0; i < contents->tensor_count; ++i) {
    const nbk_safetensors_entry *tensor = &contents->tensors[i];
    const uint64_t width = nbk_escape(NULL, 0, tensor->name, tensor->name_bytes);
    if (width <= WIDEST_NAME_COLUMN) name_column = nbk_max(name_column, (int)width);
    elements += tensor->count;
    bytes += tensor->bytes;
  }
  for (int64_t i = 0; i < contents->tensor_count; ++i)
    print_tensor(&contents->tensors[i], name_column);
  for (int64_t i = 0; i < contents->metadata_count; ++i) {
    const nbk_safetensors_pair *pair = &contents->metadata[i];
    fputs("metadata: ", stdout);
    print_text(stdout, pair->key, pair->key_bytes);
    fputs(" = ", stdout);
    print_text(stdout, pair->value, pair->value_bytes);
    fputc('\n', stdout);
  }
  printf("tensors: %" PRId64 ", elements: %" PRId64 ", bytes: %" PRIu64 "\n",
         contents->tensor_count, elements, bytes);
}

// Listing gives no weights, so one file is shown even if its scales cannot be applied.
static int open_to_list(nbk_model **model, const inspect_options *options) {
  nbk_model_options how = {sizeof how,
                           options->as_stored ? NBK_MODEL_AS_STORED : NBK_MODEL_ACTIVATION_SCALES};
  const nbk_status status = nbk_model_open_with(model, options->path, &how);
  struct stat about;
  if (status == NBK_OK || stat(options->path, &about) != 0 || !S_ISREG(about.st_mode))
    return checked(status);
  char *reason = strdup(nbk_last_error());
  if (!reason) return failure("out of memory");
  how.flags = NBK_MODEL_AS_STORED;
  const int exit_status = checked(nbk_model_open_with(model, options->path, &how));
  if (exit_status == 0) notice("listed as stored, because %s", reason);
  free(reason);
  return exit_status;
}

int run_inspect(int argc, char **argv) {
  inspect_options options;
  TRY(parse_inspect_options(&options, argc, argv));
  nbk_model *model;
  TRY(open_to_list(&model, &options));
  print_contents(nbk_model_list(model));
  nbk_model_close(model);
  return EXIT_SUCCESS;
}
