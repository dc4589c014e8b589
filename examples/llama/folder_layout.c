#include "examples/llama/folder_layout.h"

#include <stdio.h>
#include <string.h>

typedef struct layout {
  const char *model;  // In place of "model.".
  const char *head;   // Before "lm_head".
} layout;

// The last is Gemma 3's, which transformers renames to the second.
static const layout layouts[] = {
    {"model.", ""}, {"model.language_model.", ""}, {"language_model.model.", "language_model."}};

// Each may follow "model.".
static const char *const extras[] = {"visual.",       "vision_tower.", "vision_embedder.",
                                     "embed_vision.", "audio_tower.",  "multi_modal_projector.",
                                     "embed_audio.",  "mtp."};

static const char *after(const char *start, const char *name) {
  return strncmp(name, start, strlen(start)) == 0 ? name + strlen(start) : NULL;
}

static const layout *layout_of(const nbk_model *folder) {
  for (size_t i = 0; i < sizeof layouts / sizeof *layouts; ++i) {
    char name[64];
    snprintf(name, sizeof name, "%snorm.weight", layouts[i].model);
    if (nbk_model_find(folder, name) >= 0) return &layouts[i];
  }
  return layouts;
}

void llama_folder_name(char *out, size_t bytes, const nbk_model *folder, const char *name) {
  const layout *stored = layout_of(folder);
  const char *rest = after("model.", name);
  snprintf(out, bytes, "%s%s", rest ? stored->model : stored->head, rest ? rest : name);
}

int64_t llama_folder_find(const nbk_model *folder, const char *name) {
  char stored[256];
  llama_folder_name(stored, sizeof stored, folder, name);
  return nbk_model_find(folder, stored);
}

bool llama_folder_is_extra(const nbk_model *folder, const char *stored) {
  const char *rest = after("model.", stored);
  for (size_t i = 0; i < sizeof extras / sizeof *extras; ++i) {
    if (after(extras[i], rest ? rest : stored)) return true;
  }
  // DeepSeek numbers its predictor as one more layer, and only that has an eh_proj.
  const char *number = after("model.layers.", stored);
  if (!number) return false;
  char mark[64];
  snprintf(mark, sizeof mark, "model.layers.%.*s.eh_proj.weight", (int)strcspn(number, "."),
           number);
  return nbk_model_find(folder, mark) >= 0;
}
