#include "examples/llama/gguf_layout.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "examples/llama/error.h"

static const struct {
  const char *asked;
  const char *stored;
  bool is_q_or_k;
} modules[] = {{"model.embed_tokens.", "token_embd", false},
               {"model.norm.", "output_norm", false},
               {"lm_head.", "output", false},
               {"input_layernorm.", "attn_norm", false},
               {"self_attn.q_proj.", "attn_q", true},
               {"self_attn.k_proj.", "attn_k", true},
               {"self_attn.v_proj.", "attn_v", false},
               {"self_attn.o_proj.", "attn_output", false},
               {"self_attn.q_norm.", "attn_q_norm", false},
               {"self_attn.k_norm.", "attn_k_norm", false},
               {"post_attention_layernorm.", "ffn_norm", false},
               {"mlp.gate.", "ffn_gate_inp", false},
               {"mlp.gate_proj.", "ffn_gate", false},
               {"mlp.up_proj.", "ffn_up", false},
               {"mlp.down_proj.", "ffn_down", false},
               // After an expert's number.
               {"gate_proj.", "ffn_gate_exps", false},
               {"up_proj.", "ffn_up_exps", false},
               {"down_proj.", "ffn_down_exps", false}};

static bool skip(const char **text, const char *prefix) {
  if (strncmp(*text, prefix, strlen(prefix)) != 0) return false;
  *text += strlen(prefix);
  return true;
}

// Skips the prefix, a number and a dot, and returns the number. Otherwise -1.
static int64_t skip_numbered(const char **text, const char *prefix) {
  const char *digits = *text;
  char *end;
  if (!skip(&digits, prefix)) return -1;
  const int64_t number = strtoll(digits, &end, 10);
  if (end == digits || *end != '.') return -1;
  *text = end + 1;
  return number;
}

llama_location llama_gguf_locate(const char *name) {
  const char *rest = name;
  char block[32] = "";
  const int64_t layer = skip_numbered(&rest, "model.layers.");
  llama_location at = {.expert = skip_numbered(&rest, "mlp.experts.")};
  if (layer >= 0) snprintf(block, sizeof block, "blk.%d.", (int)layer);
  snprintf(at.name, sizeof at.name, "%s", name);
  for (size_t i = 0; i < sizeof modules / sizeof *modules; ++i) {
    if (!skip(&rest, modules[i].asked)) continue;
    snprintf(at.name, sizeof at.name, "%s%s.%s", block, modules[i].stored, rest);
    at.is_q_or_k = modules[i].is_q_or_k;
    break;
  }
  return at;
}

// The view is contiguous.
static bool unpermute_rows(const nbk_view *view, int64_t head_size) {
  if (!nbk_view_is_present(view)) return true;
  const size_t row = (size_t)(nbk_view_bytes(view) / view->shape[0]);
  char *copy = malloc((size_t)head_size * row + 1);
  if (!copy) return FAIL("out of memory");
  for (int64_t first = 0; first + head_size <= view->shape[0]; first += head_size) {
    char *head = (char *)view->data + (size_t)first * row;
    memcpy(copy, head, (size_t)head_size * row);
    for (int64_t i = 0; i < head_size; ++i)
      memcpy(head + (size_t)(i % 2 * head_size / 2 + i / 2) * row, copy + (size_t)i * row, row);
  }
  free(copy);
  return true;
}

bool llama_gguf_unpermute(nbk_quantized *tensor, nbk_tensor *backing, int64_t head_size) {
  nbk_view *codes = &tensor->codes;
  // Blocks are in the backing already, but plain numbers are still the file's.
  if (!nbk_view_is_present(&tensor->scales)) {
    TRY_NBK(nbk_tensor_create(backing, codes->dtype, nbk_cpu(), codes->rank, codes->shape, NULL));
    TRY_NBK(nbk_copy(NULL, &backing->view, codes));
    *codes = backing->view;
  }
  return unpermute_rows(codes, head_size) && unpermute_rows(&tensor->scales, head_size) &&
         unpermute_rows(&tensor->offsets, head_size);
}
