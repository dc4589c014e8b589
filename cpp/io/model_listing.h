// What a model lists, made from what its files store.
#ifndef CPP_IO_MODEL_LISTING_H
#define CPP_IO_MODEL_LISTING_H

#include "cpp/io/gguf.h"

#include "cpp/io/layer.h"

// Replaces the tensors of each quantized layer by one weight, whose `owned` is its nbk_layer, and
// sorts the result. `schemes` must outlive the layers; it is NULL if the folder has no config.
// The caller frees `weights`, also after a failure.
nbk_status nbk_list_layers(nbk_records *weights, const char *path,
                           const nbk_safetensors *checkpoint, const nbk_schemes *schemes);

// The tensors in the order of nbk_gguf_list, and as `metadata` the keys with one value, in text.
// The caller frees both lists, also after a failure.
nbk_status nbk_list_gguf(nbk_records *weights, nbk_records *metadata, const char *path,
                         const nbk_gguf *file);

#endif  // CPP_IO_MODEL_LISTING_H
