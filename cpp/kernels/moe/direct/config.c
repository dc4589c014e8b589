#include "cpp/kernels/moe/direct/config.h"

#include <nibkern/kernels/moe/route/route.h>

enum {
  MOST_TOKENS = 8,
  // Tokens that share an expert each read it. Past this that costs more than the sort does.
  MOST_BYTES = 128 << 20,
  MOST_COLUMNS = 1 << 15,
  FEWEST_STAGES = 4,
  FEWEST_WARPS = 8,  // They fetch x, and the norm has that many partial sums.
};

static bool is_simple(const nbk_gpu_stack *stack) {
  return !stack->has_table && stack->layout.group_slots == 0 && stack->columns % 8 == 0 &&
         stack->columns <= MOST_COLUMNS;
}

static bool is_suited(const nbk_moe_plan *plan) {
  const int32_t choices = nbk_pairs_per_token(plan);
  if (plan->tokens > MOST_TOKENS || choices == 0 || choices > NBK_DIRECT_WARPS) return false;
  const int64_t bytes = plan->tokens * choices * (plan->up.expert_bytes + plan->down.expert_bytes);
  return (plan->tokens == 1 || bytes <= MOST_BYTES) && is_simple(&plan->up) &&
         is_simple(&plan->down) && plan->x.has_packets &&
         (!plan->norm.data || plan->norm.has_packets);
}

// A block of up has one choice of its token, and one of down has all. Each warp has one row tile.
static bool fit(const nbk_moe_plan *plan, const nbk_resources *resources, int which,
                int32_t sharing, int32_t room, nbk_direct_config *self) {
  const bool is_up = which == NBK_UP;
  const nbk_weight_layout *layout = is_up ? &plan->up.layout : &plan->down.layout;
  const int32_t choices = is_up ? 1 : nbk_pairs_per_token(plan);
  const int32_t runs = nbk_pairs_per_token(plan) / choices;
  const int32_t slots = layout->k_tiles * layout->tile_k;
  self->x_at =
      nbk_matmul_shared_bytes(nbk_uses_table(nbk_codec_on(layout, resources->architecture)));
  self->x_pitch = slots * 2;
  self->norm_at = self->x_at + choices * self->x_pitch;
  const int32_t norm = is_up && plan->norm.data ? slots * (int32_t)plan->norm.column_bytes : 0;
  nbk_ring_request request = {.start = self->norm_at + norm, .end = room, .alignment = 128};
  const int32_t stages = nbk_min(layout->k_tiles, FEWEST_STAGES);
  const int32_t most_warps = nbk_min(
      (room - request.start - 128) / stages / (layout->packed_tile_bytes + 128), NBK_DIRECT_WARPS);
  if (most_warps < choices) return false;
  // Blocks come in whole waves, so that every multiprocessor has the same number.
  const int64_t fewest = (int64_t)runs * nbk_div_ceil(layout->tiles, most_warps / choices);
  const int64_t wave = (int64_t)resources->multiprocessors * sharing;
  const int64_t blocks = nbk_round_up(fewest * plan->tokens, wave);
  if (sharing == 1 && blocks > wave) return false;
  self->token_blocks = (int32_t)nbk_min(blocks / plan->tokens, (int64_t)runs * layout->tiles);
  request.tiles = choices * nbk_div_ceil(layout->tiles, self->token_blocks / runs);
  self->warps = nbk_max(request.tiles, FEWEST_WARPS);
  nbk_fit_ring(layout, request, &self->ring);
  return true;
}

// Where it can, up has one block on each multiprocessor. It then takes over half of the shared
// memory, so that its blocks cannot bunch up, and leaves the rest for down to start in.
bool nbk_choose_direct_configs(const nbk_moe_plan *plan, const nbk_resources *resources,
                               nbk_direct_config *configs) {
  if (!is_suited(plan)) return false;
  const int32_t half = nbk_half_of_shared(resources->shared_bytes);
  const int32_t more = half + NBK_RESERVED_SHARED_BYTES;
  const int32_t less = half - NBK_RESERVED_SHARED_BYTES;
  if (fit(plan, resources, NBK_UP, 1, more, &configs[NBK_UP])) {
    configs[NBK_UP].ring.shared_bytes = more;
  } else if (!fit(plan, resources, NBK_UP, 2, half, &configs[NBK_UP])) {
    return false;
  }
  nbk_direct_config *down = &configs[NBK_DOWN];
  if (!fit(plan, resources, NBK_DOWN, 1, less, down) &&
      !fit(plan, resources, NBK_DOWN, 2, less, down))
    return false;
  down->ring.shared_bytes = less;
  return true;
}

// More tokens are more blocks, and each repeats the routing. That takes longer than a launch does,
// as do groups. The rarer scores and layouts would double the code.
bool nbk_suits_direct_blocks(const nbk_route_plan *route) {
  const nbk_rows *bias = &route->selection_bias;
  if (bias->data && (route->score != NBK_ROUTE_SIGMOID || !nbk_has_whole_packets(route, bias)))
    return false;
  return route->tokens == 1 && route->experts <= NBK_DIRECT_ROUTED_EXPERTS && route->groups == 0 &&
         !route->has_given_ids && nbk_has_whole_packets(route, &route->logits);
}
