#include <inttypes.h>
#include <nibkern/io/model.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/commands.h"

enum { WIDEST_NAME_COLUMN = 72 };

static void print_tensor(const nbk_safetensors_entry *tensor, int name_column) {
  print_text(stdout, tensor->name, tensor->name_bytes);
  printf("%*s  %-11s  [", nbk_max(name_column - (int)tensor->name_bytes, 0), "", tensor->type);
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
    if (tensor->name_bytes <= WIDEST_NAME_COLUMN) {
      name_column = nbk_max(name_column, (int)tensor->name_bytes);
    }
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

int run_inspect(int argc, char **argv) {
  const int first = argc > 1 && strcmp(argv[1], "--") == 0 ? 2 : 1;
  if (argc != first + 1) return usage_error("inspect takes one FILE");
  nbk_model *model;
  if (nbk_model_open(&model, argv[first]) != NBK_OK) return failure("%s", nbk_last_error());
  print_contents(nbk_model_list(model));
  nbk_model_close(model);
  return EXIT_SUCCESS;
}
