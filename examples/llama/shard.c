#include "examples/llama/shard.h"

#include "examples/llama/error.h"

// The usual quantization group, and the smallest that can be packed.
enum { MLP_UNIT = 128, SMALLEST_GROUP = 16 };

// A KV head takes its query heads along, unless several ranks share it.
int64_t llama_query_unit(llama_heads heads, int32_t ranks) {
  return heads.kv_count >= ranks ? heads.count / heads.kv_count : 1;
}

int64_t llama_mlp_unit(const llama_config *config, int32_t ranks) {
  int64_t unit = MLP_UNIT;
  while (unit > 1 && nbk_div_ceil(config->mlp_width, unit) < ranks) unit /= 2;
  return unit;
}

// With fewer units than ranks, several ranks get each.
static nbk_split split_of(int32_t axis, int64_t unit) {
  return (nbk_split){sizeof(nbk_split), axis, .alignment = unit, .replicated = 1};
}

static bool keep_share(int64_t *count, int64_t unit, const llama_team *team) {
  const nbk_split split = split_of(0, unit);
  const nbk_quantized whole = {sizeof whole,
                               .codes = {.dtype = NBK_U8, .rank = 1, .shape = {*count}}};
  nbk_quantized shard = {.struct_size = sizeof shard};
  TRY_NBK(nbk_shard_describe(&shard, NULL, &whole, &split, team->rank, team->ranks));
  *count = shard.codes.shape[0];
  return true;
}

static bool keep_heads(llama_heads *heads, const char *kv_key, const llama_team *team) {
  if (heads->kv_count < team->ranks && team->ranks % heads->kv_count != 0) {
    return FAIL("%d ranks must be at most %s, %d, or a multiple of it", team->ranks, kv_key,
                (int)heads->kv_count);
  }
  return keep_share(&heads->count, llama_query_unit(*heads, team->ranks), team) &&
         keep_share(&heads->kv_count, 1, team);
}

static bool keep_delta_heads(llama_delta_config *delta, const llama_team *team) {
  if (delta->k_heads < team->ranks) {
    return FAIL("%d ranks are more than linear_num_key_heads, %d", team->ranks,
                (int)delta->k_heads);
  }
  return keep_share(&delta->v_heads, delta->v_heads / delta->k_heads, team) &&
         keep_share(&delta->k_heads, 1, team);
}

bool llama_shard_config(llama_config *config, const llama_team *team) {
  const int32_t ranks = team->ranks;
  llama_heads heads = llama_heads_of(config, false);
  if (config->heads < ranks || (config->mlp_width > 0 && config->mlp_width < ranks)) {
    return FAIL("%d ranks are more than num_attention_heads, %d, or intermediate_size, %d", ranks,
                (int)config->heads, (int)config->mlp_width);
  }
  TRY(keep_heads(&heads, "num_key_value_heads", team));
  config->heads = heads.count;
  config->kv_heads = heads.kv_count;
  if (config->experts.count > 0 && config->experts.count < ranks) {
    return FAIL("%d ranks are more than the %d experts", ranks, (int)config->experts.count);
  }
  if (config->global_heads.size > 0)
    TRY(keep_heads(&config->global_heads, "num_global_key_value_heads", team));
  if (config->delta.k_heads > 0) TRY(keep_delta_heads(&config->delta, team));
  return config->mlp_width == 0 ||
         keep_share(&config->mlp_width, llama_mlp_unit(config, ranks), team);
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

bool llama_take_sections(const llama_placement *place, const llama_team *team,
                         nbk_quantized *tensor, const llama_sections *sections) {
  nbk_split split = {sizeof split, .section_count = sizeof sections->rows / sizeof(int64_t)};
  int64_t *sizes =
      llama_allocate_array(place->pool, (int64_t)split.section_count * team->ranks, sizeof *sizes);
  TRY(sizes && llama_share_bytes(place, team, tensor, sizeof *tensor));
  split.sizes = sizes;
  for (int i = 0; i < split.section_count; ++i) {
    split.sections[i] = sections->heads * sections->rows[i];
    for (int32_t rank = 0; rank < team->ranks; ++rank)
      *sizes++ = llama_share_of(sections->heads, rank, team->ranks) * sections->rows[i];
  }
  return scatter(place, team, tensor, &split);
}

bool llama_send_matrix(const llama_placement *place, const llama_team *team, nbk_quantized *matrix,
                       int32_t owner) {
  int64_t *rows = llama_allocate_array(place->pool, team->ranks, sizeof *rows);
  TRY(rows && llama_share_bytes(place, team, matrix, sizeof *matrix));
  rows[owner] = matrix->codes.shape[0];
  return scatter(place, team, matrix, &(nbk_split){sizeof(nbk_split), .sizes = rows});
}
