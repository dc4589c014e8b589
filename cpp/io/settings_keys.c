// The keys of a quantization config that its reader does not use. An unknown one may change what
// the tensors mean, so it passes only if it is switched off.
#include <fnmatch.h>

#include "cpp/io/settings.h"

// Patterns of the keys that leave a stored weight's values alone, whatever they hold.
// clang-format off
static const char *const harmless[] = {
    // Which method, and who wrote the model.
    "quant_method", "method", "meta", "producer", "provider", "quant_library", "autoround_version",
    "transformers_version", "model_name_or_path", "model_file_base_name", "global_compression_ratio",
    "quantization_status", "is_checkpoint_*_serialized",
    // Notes for people.
    "_*", "*comment*", "*note", "*notes", "remark*", "description", "author*", "license", "*url",
    "date", "*_date", "*_at", "*_by", "timestamp", "*tool", "*tool_version", "*_model", "source",
    // Which layers are quantized, and the types of their scales. The tensors show both.
    "ignore*", "exclude*", "*skip_modules", "targets", "lm_head", "modules_to_not_convert",
    "modules_to_convert", "modules_in_block_to_quantize", "block_name_to_quantize",
    "module_name_preceding_first_block", "to_quant_block_names", "quant_block_list",
    "inside_layer_modules", "packed_modules_mapping", "supported_types", "scale_dtype", "zp_dtype",
    // How the codes were chosen.
    "*dataset*", "*calib*", "tokenizer", "pad_token_id", "batch_size", "train_bs", "*samples",
    "seqlen", "model_seqlen", "seed", "damp_percent", "damp_auto_increment", "true_sequential",
    "static_groups", "act_group_aware", "hyb_act", "mse", "v2", "v2_alpha", "gptaq", "foem",
    "fallback", "hessian", "cache_block_outputs", "observer", "observer_kwargs", "iters", "lr",
    "minmax_lr", "amp", "gradient_accumulate_steps", "low_gpu_mem_usage", "low_cpu_mem_usage",
    "enable_*_tuning", "enable_quanted_input", "use_quant_input", "enable_alg_ext",
    "enable_torch_compile", "disable_opt_rtn", "model_free", "pack_impl",
    // How an engine may round activations and the KV cache.
    "activation", "activation_scheme", "activation_scale_ub", "input_activations",
    "output_activations", "attention_input_activations", "act_bits", "act_data_type", "act_dynamic",
    "act_group_size", "act_sym", "act_per_tensor", "qscheme_act", "qformat_act", "kv_cache_*",
    "static_kv_*", "static_attention_*",
    // Which kernels to run.
    "backend", "vllm_backend", "use_exllama", "disable_exllama", "exllama_config", "use_cuda_fp16",
    "max_input_length", "do_fuse", "fuse_max_seq_len", "modules_to_fuse", "dequantize",
    "run_compressed", "use_optimized_inference",
    NULL,
};
// clang-format on

static bool matches(const char *key, const char *const *patterns) {
  while (*patterns && fnmatch(*patterns, key, 0) != 0) ++patterns;
  return *patterns != NULL;
}

static bool is_off(const json_t *value) {
  if (json_is_string(value))
    return json_string_length(value) == 0 || nbk_is_word(json_string_value(value), "none");
  return !json_is_true(value) && !json_is_number(value) &&
         json_object_size(value) + json_array_size(value) == 0;
}

nbk_status nbk_check_keys(const nbk_quant_config *config, json_t *object, const char *const *used) {
  for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
    const char *key = json_object_iter_key(at);
    const json_t *value = json_object_iter_value(at);
    if (is_off(value) || matches(key, used) || matches(key, harmless)) continue;
    return NBK_NOT_SUPPORTED(config,
                             "the key \"%.80s\" is %s, which is not supported for %.40s and may "
                             "change the weights' values; if it does not, delete it",
                             key, nbk_config_quote(value).text, config->method);
  }
  return NBK_OK;
}
