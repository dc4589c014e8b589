// What a model lists, made from what its files store.
#ifndef CPP_IO_MODEL_LISTING_H
#define CPP_IO_MODEL_LISTING_H

#include "cpp/io/codes.h"
#include "cpp/io/config.h"
#include "cpp/io/gguf.h"
#include "cpp/io/layer.h"

// Replaces the tensors of each quantized layer by one weight, whose `owned` is its nbk_layer, and
// sorts the result. `schemes` must outlive the layers. The caller frees `weights`, also after a
// failure.
nbk_status nbk_list_layers(nbk_records *weights, const char *path,
                           const nbk_safetensors *checkpoint, const nbk_survey *survey,
                           const nbk_schemes *schemes, bool allows_activation_scales);

// Ends the message about codes that cannot be turned into weights.
#define NBK_AS_STORED_HINT "; to take the tensors as stored, use NBK_MODEL_AS_STORED"

// The tensors in the order of nbk_gguf_list, and as `metadata` the keys with one value, in text.
// The caller frees both lists, also after a failure.
nbk_status nbk_list_gguf(nbk_records *weights, nbk_records *metadata, const char *path,
                         const nbk_gguf *file);

#endif  // CPP_IO_MODEL_LISTING_H
