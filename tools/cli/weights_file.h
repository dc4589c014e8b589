// Writes a model's tensors in the compressed-tensors layout.
#ifndef TOOLS_CLI_WEIGHTS_FILE_H
#define TOOLS_CLI_WEIGHTS_FILE_H

#include "tools/cli/layers.h"
#include "tools/cli/quantizer.h"
#include "tools/cli/shards.h"

// `out` and `errors` are zeroed, and `errors` has a place for each of the model's tensors.
int write_quantized_weights(shards *out, error_sums *errors, const output *to, const layers *plan,
                            const quantize_options *options);

#endif  // TOOLS_CLI_WEIGHTS_FILE_H
