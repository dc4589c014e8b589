// The names under which checkpoints store the scales and zero points that an engine may quantize
// activations or the KV cache by. They change no weight. The library, the tool and the example
// engine share this list. It is not installed, and is no part of the ABI.
#ifndef CPP_IO_SCALE_NAMES_H
#define CPP_IO_SCALE_NAMES_H

#include <stdbool.h>

// `suffix` is what follows a module's name and its separator, such as "input_scale".
bool nbk_is_runtime_scale(const char *suffix);

// Those of them that belong to an attention module itself. They may have a value for each head.
bool nbk_is_attention_scale(const char *suffix);

#endif  // CPP_IO_SCALE_NAMES_H
