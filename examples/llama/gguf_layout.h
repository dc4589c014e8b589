// Where and how llama.cpp's converter stores the weights that the engine asks for.
#ifndef EXAMPLES_LLAMA_GGUF_LAYOUT_H
#define EXAMPLES_LLAMA_GGUF_LAYOUT_H

#include <nibkern.h>

typedef struct llama_location {
  char name[128];
  int64_t expert;  // The weight is this index of the tensor's first axis. With -1, it is all of it.
  bool is_q_or_k;
} llama_location;

// From the Hugging Face name. One that GGUF has no word for is kept.
llama_location llama_gguf_locate(const char *name);

// For `llama`, the converter puts the two rows of each of RoPE's pairs side by side. This parts
// them again, in a tensor that nbk_model_load gave.
bool llama_gguf_unpermute(nbk_quantized *tensor, nbk_tensor *backing, int64_t head_size);

#endif  // EXAMPLES_LLAMA_GGUF_LAYOUT_H
