// How transformers loads each family's experts. That is a fact about its code, which no checkpoint
// shows, so it goes by the config's model_type. tests/check_moe_families.py checks the table.
#ifndef TOOLS_CLI_FAMILIES_H
#define TOOLS_CLI_FAMILIES_H

#include "cpp/io/config.h"

typedef enum expert_layout {
  EXPERTS_UNKNOWN,
  // As experts.<n>.gate_proj, up_proj and down_proj, quantized or not.
  EXPERTS_SEPARATE,
  // The same, but named w1, w3 and w2.
  EXPERTS_SEPARATE_NUMBERED,
  // Only as plain stacks [experts, N, K]: experts.gate_up_proj and experts.down_proj.
  EXPERTS_STACKED,
  // Apart if the model is quantized, and otherwise as stacks [experts, K, N].
  EXPERTS_LLAMA4,
} expert_layout;

// `config` may be NULL.
expert_layout expert_layout_of(const json_t *config);

#endif  // TOOLS_CLI_FAMILIES_H
