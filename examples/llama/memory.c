#include "examples/llama/memory.h"

#include "examples/llama/error.h"

// Each token's head gets its own scale, which needs no calibration. A scale saturates, so it has
// the activations' format, and with that their range.
static bool create_cache(nbk_cache *out, llama_pool *pool, const llama_options *options,
                         nbk_dtype dtype, nbk_dtype activations, const int64_t *shape) {
  const int64_t by_head[] = {shape[0], shape[1], shape[2], 1};
  out->struct_size = sizeof *out;
  TRY(llama_allocate(pool, &out->data, dtype, options->device, 4, shape));
  if (nbk_dtype_bits(dtype) == 16) return true;
  TRY(llama_allocate(pool, &out->scales, activations, options->device, 4, by_head));
  return dtype != NBK_U4 ||
         llama_allocate(pool, &out->zero_points, NBK_F16, options->device, 4, by_head);
}

// V is the first part of K's row. In fp8 that part alone is quantized, as DeepSeek does.
static bool create_latent_cache(llama_memory *out, llama_pool *pool, const llama_config *config,
                                const llama_options *options, int64_t pages) {
  enum { GROUP = 128, TAIL_FOLLOWS = 64 };
  const int64_t rank = config->latent.rank;
  const nbk_device device = options->device;
  const bool is_fp8 = options->kv == NBK_F8_E4M3 && rank % TAIL_FOLLOWS == 0;
  if (options->v != options->kv || (!is_fp8 && nbk_dtype_bits(options->kv) != 16)) {
    return FAIL(
        "MLA's cache has one format for K and V: bf16, f16, or fp8 if kv_lora_rank is a multiple "
        "of %d",
        TAIL_FOLLOWS);
  }
  nbk_cache *k = &out->k;
  *k = (nbk_cache){sizeof *k, .group = is_fp8 ? GROUP : 0};
  TRY(ALLOCATE(pool, &k->data, options->kv, device, pages, LLAMA_PAGE_SIZE, 1,
               is_fp8 ? rank : config->head_size));
  if (is_fp8) {
    TRY(ALLOCATE(pool, &k->scales, NBK_F32, device, pages, LLAMA_PAGE_SIZE, 1,
                 nbk_div_ceil(rank, GROUP)));
  }
  out->v = *k;
  out->v.data.shape[3] = rank;
  return !is_fp8 ||
         ALLOCATE(pool, &k->tail, NBK_BF16, device, pages, LLAMA_PAGE_SIZE, 1, config->rope.size);
}

// A request starts from no slot, so none needs clearing.
static bool create_states(llama_memory *out, llama_pool *pool, const llama_config *config,
                          const llama_options *options) {
  const llama_delta_config *delta = &config->delta;
  const int64_t slots = llama_max_outputs(options);
  TRY(ALLOCATE(pool, &out->states, NBK_F32, options->device, slots, delta->v_heads, delta->v_size,
               delta->k_size));
  // A GPU is fastest with contiguous channels.
  TRY(ALLOCATE(pool, &out->conv_states, config->dtype, options->device, slots, delta->taps - 1,
               llama_delta_channels(delta)));
  return succeeded(nbk_view_permute(&out->conv_states, &out->conv_states, (int32_t[]){0, 2, 1}));
}

bool llama_memory_create(llama_memory *out, llama_pool *pool, const llama_config *config,
                         const llama_options *options, int64_t layer, int64_t pages) {
  if (config->delta.layers[layer]) return create_states(out, pool, config, options);
  if (config->latent.rank > 0) return create_latent_cache(out, pool, config, options, pages);
  const llama_heads heads = llama_heads_of(config, config->full_attention[layer]);
  const int64_t shape[] = {pages, LLAMA_PAGE_SIZE, heads.kv_count, heads.size};
  // A few channels of K are far larger than the rest, and would leave them few of the 16 codes.
  if (nbk_dtype_bits(options->kv) == 4) out->k.flags = NBK_CACHE_HADAMARD;
  return create_cache(&out->k, pool, options, options->kv, config->dtype, shape) &&
         create_cache(&out->v, pool, options, options->v, config->dtype, shape);
}
