// Where weights come from. The engine asks for each one once, by its Hugging Face name and with the
// shape that the config implies, and keeps a copy.
#ifndef EXAMPLES_LLAMA_SOURCE_H
#define EXAMPLES_LLAMA_SOURCE_H

#include "examples/llama/config.h"

typedef struct llama_source {
  void *context;
  // As nbk_model_load, but the views may also be on the engine's device, with no work pending on
  // them. The engine destroys `backing`, after a failure too.
  bool (*load)(void *context, nbk_quantized *out, nbk_tensor *backing, const char *name,
               int32_t rank, const int64_t *shape);
  // Optional: the engine has finished with that weight.
  void (*release)(void *context, const char *name);
  // Optional: the engine has asked for all that it needs. False refuses the model.
  bool (*finish)(void *context);
  // Optional: whether there is such a weight. Experts have several forms, which this tells apart.
  // Without it they are asked for one by one, or as in an MXFP4 gpt-oss.
  bool (*has)(void *context, const char *name);
  // Optional: the name of a weight's quantization scheme, or "" if it is plain. Without it, a
  // shared expert must have the scheme of the others.
  const char *(*scheme)(void *context, const char *name);
} llama_source;

// The config of a Hugging Face folder or a GGUF file.
bool llama_read_config(llama_config *out, const char *path);

// The weights of either. It refuses an adapter, and tensors that the
// engine leaves unused unless they cannot change a result. It may be closed once the engine is
// open.
bool llama_checkpoint_open(llama_source *out, const char *path);
void llama_checkpoint_close(llama_source *source);

#endif  // EXAMPLES_LLAMA_SOURCE_H
