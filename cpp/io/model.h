// A model's weights, however they are stored: a folder that is plain or quantized, a safetensors
// file or index, or a GGUF file. These functions allocate and block. docs/checkpoints.md lists the
// quantization schemes.
#ifndef NIBKERN_IO_MODEL_H
#define NIBKERN_IO_MODEL_H

#include <nibkern/io/safetensors.h>
#include <nibkern/tensor/quantized.h>
#include <nibkern/tensor/tensor.h>

NBK_BEGIN_C

// An open model. Any number of threads may read one.
typedef struct nbk_model nbk_model;

// Maps and checks a model, whose scheme comes from the configs in its folder. It fails if a scheme
// or a setting is not known here, or if codes would be left without their scales. One named shard
// gives its own weights only.
NBK_API nbk_status nbk_model_open(nbk_model **out, const char *path);

enum {
  // Lists and loads each safetensors tensor as it is stored: no config is read and no scale is
  // applied, so a quantized weight is its codes, beside its scales. GGUF's blocks load as usual,
  // but a tensor of scales beside a weight is listed instead of applied.
  NBK_MODEL_AS_STORED = 1,
  // The caller applies the tensors *.act.scales, which divide an activation function's output, and
  // *.pre_quant_scale, which multiply a layer's input. They are listed as plain tensors. Without
  // this flag, a quantized model that has any is refused.
  NBK_MODEL_ACTIVATION_SCALES = 2,
};

typedef struct nbk_model_options {
  uint32_t struct_size;  // sizeof(nbk_model_options)
  uint32_t flags;
} nbk_model_options;

// As nbk_model_open. `options` may be NULL.
NBK_API nbk_status nbk_model_open_with(nbk_model **out, const char *path,
                                       const nbk_model_options *options);

// Ends every pointer that came from it, and every view but those of a `backing`. NULL is allowed.
NBK_API void nbk_model_close(nbk_model *model);

// The weights and the metadata, each sorted by name. A quantized weight is one entry, with its
// logical shape: `type` names its scheme, `dtype` is NBK_DTYPE_NONE, `data` is NULL, and `bytes`
// counts all the stored tensors that make it up. Of GGUF's keys, those with one value are listed.
NBK_API const nbk_safetensors_contents *nbk_model_list(const nbk_model *model);

// The index in that list of the weight with this name, or -1 if there is none.
NBK_API int64_t nbk_model_find(const nbk_model *model, const char *name);

// Gives `count` indices of the first axis of tensors[index], from `first`, as read-only host views.
// They point into the file where its layout fits, and otherwise into `backing`. A weight that is
// not quantized is out->codes alone, with no scales; a scalar counts as one index. The range of a
// quantized GGUF tensor of rank 1 must be whole blocks, as multiples of 256 always are.
//
// The caller sets out->struct_size, and destroys `backing`. What that held is overwritten; if it is
// not needed it is zeroed.
NBK_API nbk_status nbk_model_load(nbk_quantized *out, nbk_tensor *backing, const nbk_model *model,
                                  int64_t index, int64_t first, int64_t count);

// Gives back the memory that reading tensors[index] made resident. The data stays readable.
NBK_API void nbk_model_evict(const nbk_model *model, int64_t index);

// Whether `path` is, or links to, one of the model's files: a shard, its index or a config, also
// if only one shard was opened.
NBK_API bool nbk_model_has_file(const nbk_model *model, const char *path);

NBK_END_C

#endif  // NIBKERN_IO_MODEL_H
