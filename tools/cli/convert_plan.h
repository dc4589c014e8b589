// Decides what `nibkern convert` does with each tensor, so that the result is the same model to a
// loader that knows nothing of its quantization.
#ifndef TOOLS_CLI_CONVERT_PLAN_H
#define TOOLS_CLI_CONVERT_PLAN_H

#include "tools/cli/options.h"
#include "tools/cli/shards.h"

typedef enum convert_action {
  ACTION_COPY,  // It is no float.
  ACTION_CAST,
  ACTION_KEEP_WIDE,  // The model keeps it in f32 on purpose.
  ACTION_DROP,       // It served only to quantize activations or the KV cache.
  ACTION_FOLD,       // It is a factor for each input of a layer, and goes into that layer's weight.
  ACTION_TRANSPOSE,  // A stack [experts, N, K], which loaders want as [experts, K, N].
  ACTION_STACK,      // The first matrix of a stack that is stored one expert at a time.
  ACTION_STACKED,    // Any other matrix of such a stack.
} convert_action;

typedef struct convert_step {
  convert_action action;
  int64_t output;                        // Its tensor among the shards', if it starts one.
  const nbk_safetensors_entry *factors;  // One for each column, or NULL.
  bool divides;
  // For the matrices of a stack:
  bool transposed;
  int64_t parts;  // Of each expert.
  int64_t next;   // The following matrix, or -1.
} convert_step;

// Fills a zeroed step for each of the input's tensors, and adds the outputs to `out`.
int plan_conversion(convert_step *steps, shards *out, const input *from,
                    const convert_options *options);

static inline bool is_quantized(const nbk_safetensors_entry *tensor) { return !tensor->data; }

#endif  // TOOLS_CLI_CONVERT_PLAN_H
