// Writes a model's tensors in the compressed-tensors layout.
#ifndef TOOLS_CLI_WEIGHTS_FILE_H
#define TOOLS_CLI_WEIGHTS_FILE_H

#include <nibkern/io/safetensors.h>

#include "tools/cli/options.h"
#include "tools/cli/quantizer.h"

// `errors` is zeroed, with a place for each of the model's tensors. Returns 0, or the exit status
// after printing what is wrong.
int write_weights_file(const char *path, error_sums *errors, const nbk_safetensors *model,
                       const quantize_options *options);

#endif  // TOOLS_CLI_WEIGHTS_FILE_H
