#include "tools/cli/families.h"

#include <string.h>

// Each model_type has a space on both sides.
static const char *const families[] = {
    [EXPERTS_SEPARATE] =
        " afmoe axk1 axk2 bailing_hybrid beam cohere2_moe deepseek_v2 deepseek_v3 deepseek_v32"
        " dots1 ernie4_5_moe exaone_moe flex_olmo glm4_moe glm4_moe_lite glm4v_moe glm_moe_dsa"
        " hunyuan_v1_moe hy_v3 jamba kolibri1 laguna longcat_flash mellum mimo_v2_flash"
        " minicpm5_moe nemotron_h olmoe param2moe qwen2_moe qwen3_5_moe_text qwen3_moe"
        " qwen3_next qwen3_omni_moe_thinker qwen4_moe_text sarvam_mla sarvam_moe solar_open"
        " ",
    [EXPERTS_SEPARATE_NUMBERED] =
        " deepseek_v4 kimi_linear lfm2_moe minimax minimax_m2 minimax_m3_vl mixtral phimoe ",
    [EXPERTS_STACKED] =
        " gemma4_text granitemoe_swa hy_v4 lara_mini mistral4 qwen3_vl_moe_text zaya ",
    [EXPERTS_LLAMA4] = " llama4_text ",
};

static expert_layout find(const json_t *config) {
  const char *type = json_string_value(nbk_config_get(config, "model_type"));
  if (!type) return EXPERTS_UNKNOWN;
  char word[64];
  snprintf(word, sizeof word, " %s ", type);
  for (expert_layout layout = EXPERTS_SEPARATE; layout <= EXPERTS_LLAMA4; ++layout) {
    if (strstr(families[layout], word)) return layout;
  }
  return EXPERTS_UNKNOWN;
}

expert_layout expert_layout_of(const json_t *config) {
  const expert_layout layout = find(config);
  return layout != EXPERTS_UNKNOWN ? layout : find(nbk_config_get(config, "text_config"));
}
