// The quantization_config that describes the output of `nibkern quantize` to engines.
#ifndef TOOLS_CLI_QUANTIZATION_CONFIG_H
#define TOOLS_CLI_QUANTIZATION_CONFIG_H

#include "tools/cli/layers.h"

// Adds it to the model's config.
int add_quantization_config(const layers *plan, const quantize_options *options);

#endif  // TOOLS_CLI_QUANTIZATION_CONFIG_H
