#include "examples/llama/shard.h"

#include "examples/llama/error.h"

// The usual quantization group, and the smallest that can be packed.
enum { MLP_UNIT = 128, SMALLEST_GROUP = 16 };

llama_units llama_units_of(const llama_config *config, int32_t ranks) {
  llama_units units = {.query = config->head_size, .kv = config->head_size, .mlp = MLP_UNIT};
  // A KV head takes its query heads along, unless several ranks share it.
  if (config->kv_heads >= ranks) units.query *= config->heads / config->kv_heads;
  while (units.mlp > 1 && nbk_div_ceil(config->mlp_width, units.mlp) < ranks) units.mlp /= 2;
  return units;
}

// With fewer units than ranks, several ranks get each.
static nbk_split split_of(int32_t axis, int64_t unit) {
  return (nbk_split){sizeof(nbk_split), axis, .alignment = unit, .replicated = 1};
}

// Keeps this rank's share of `count` things of `size` indices each.
static bool keep_share(int64_t *count, int64_t size, int64_t unit, const llama_team *team) {
  const nbk_split split = split_of(0, unit);
  const nbk_quantized whole = {sizeof whole,
                               .codes = {.dtype = NBK_U8, .rank = 1, .shape = {*count * size}}};
  nbk_quantized shard = {.struct_size = sizeof shard};
  TRY_NBK(nbk_shard_describe(&shard, NULL, &whole, &split, team->rank, team->ranks));
  *count = shard.codes.shape[0] / size;
  return true;
}

bool llama_shard_config(llama_config *config, const llama_team *team) {
  const int32_t ranks = team->ranks;
  if (config->heads < ranks || (config->mlp_width > 0 && config->mlp_width < ranks)) {
    return FAIL("%d ranks are more than num_attention_heads, %d, or intermediate_size, %d", ranks,
                (int)config->heads, (int)config->mlp_width);
  }
  if (config->kv_heads < ranks && ranks % config->kv_heads != 0) {
    return FAIL("%d ranks must be at most num_key_value_heads, %d, or a multiple of it", ranks,
                (int)config->kv_heads);
  }
  if (config->experts.count > 0 && config->experts.count < ranks) {
    return FAIL("%d ranks are more than the %d experts", ranks, (int)config->experts.count);
  }
  const llama_units units = llama_units_of(config, ranks);
  return keep_share(&config->heads, config->head_size, units.query, team) &&
         keep_share(&config->kv_heads, config->head_size, units.kv, team) &&
         (config->mlp_width == 0 || keep_share(&config->mlp_width, 1, units.mlp, team));
}

bool llama_share_bytes(const llama_placement *place, const llama_team *team, void *data,
                       int64_t bytes) {
  nbk_view host, device;
  TRY(ALLOCATE(place->pool, &device, NBK_U8, place->device, bytes));
  TRY_NBK(nbk_view_init(&host, data, NBK_U8, nbk_cpu(), 1, device.shape, NULL));
  TRY_NBK(nbk_copy(place->exec, &device, &host));
  TRY(team->broadcast(team->context, place->exec->stream, device.data, bytes));
  // A copy to unpinned memory would wait for the broadcast with no deadline.
  TRY(team->wait(team->context, place->exec->stream));
  TRY_NBK(nbk_copy(place->exec, &host, &device));
  return succeeded(nbk_synchronize(place->device, place->exec->stream));
}

// A shard of act-order columns has only some of each group, and packing makes room for group[1].
static bool shrink_groups(const llama_placement *place, nbk_quantized *shard) {
  const int64_t groups = shard->scales.shape[1];
  nbk_view index = shard->group_index;
  int64_t *sizes = llama_allocate_array(place->pool, groups, sizeof *sizes);
  TRY(sizes && llama_allocate_padded(place->pool, &index, nbk_cpu()));
  TRY_NBK(nbk_copy(place->exec, &index, &shard->group_index));
  TRY_NBK(nbk_synchronize(place->device, place->exec->stream));
  shard->group[1] = SMALLEST_GROUP;
  for (int64_t column = 0; column < index.shape[0]; ++column) {
    const int32_t group = ((const int32_t *)index.data)[column];
    if (group < 0 || group >= groups) return FAIL("its group index has %d", group);
    ++sizes[group];
    shard->group[1] = nbk_max(shard->group[1], sizes[group]);
  }
  return true;
}

static bool scatter(const llama_placement *place, const llama_team *team, nbk_quantized *tensor,
                    const nbk_split *split) {
  nbk_quantized shard = {.struct_size = sizeof shard};
  TRY_NBK(nbk_shard_describe(&shard, NULL, tensor, split, team->rank, team->ranks));
  for (int i = 0; i < NBK_QUANTIZED_PARTS; ++i) {
    nbk_view *part = nbk_quantized_part(&shard, i);
    if (nbk_view_is_present(part)) TRY(llama_allocate_padded(place->pool, part, place->device));
  }
  TRY(team->scatter(team->context, place->exec->stream, &shard, tensor, split));
  *tensor = shard;
  return true;
}

bool llama_take_shard(const llama_placement *place, const llama_team *team, nbk_quantized *tensor,
                      int32_t axis, int64_t unit) {
  // The other ranks have no checkpoint, so rank 0 tells them the tensor's formats and shapes.
  TRY(llama_share_bytes(place, team, tensor, sizeof *tensor));
  const nbk_split split = unit > 0 ? split_of(axis, unit) : split_of(0, tensor->codes.shape[0]);
  TRY(scatter(place, team, tensor, &split));
  return split.axis == 0 || !nbk_view_is_present(&tensor->group_index) ||
         shrink_groups(place, tensor);
}

bool llama_send_matrix(const llama_placement *place, const llama_team *team, nbk_quantized *matrix,
                       int32_t owner) {
  int64_t *rows = llama_allocate_array(place->pool, team->ranks, sizeof *rows);
  TRY(rows && llama_share_bytes(place, team, matrix, sizeof *matrix));
  rows[owner] = matrix->codes.shape[0];
  return scatter(place, team, matrix, &(nbk_split){sizeof(nbk_split), .sizes = rows});
}
