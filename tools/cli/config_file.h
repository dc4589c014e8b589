// A model's config.json. It is edited as text, so that all else in it stays as it was, including
// the Infinity that Python writes and JSON parsers refuse.
#ifndef TOOLS_CLI_CONFIG_FILE_H
#define TOOLS_CLI_CONFIG_FILE_H

#include <nibkern/io/safetensors.h>
#include <stdio.h>

#include "tools/cli/options.h"

typedef struct config_file {
  char *text;
  // The quantization_config goes after `lead`, in place of text[cut] up to text[resume].
  size_t cut;
  size_t resume;
  const char *lead;
} config_file;

// Refuses a model that is quantized already. Returns 0, or the exit status after printing what is
// wrong. Free the config either way.
int config_file_read(config_file *self, const char *folder);

// Prints the config with the quantization_config that describes the result of these options.
void config_file_print(FILE *stream, const config_file *self, const quantize_options *options,
                       const nbk_safetensors_contents *model);

void config_file_free(config_file *self);

#endif  // TOOLS_CLI_CONFIG_FILE_H
