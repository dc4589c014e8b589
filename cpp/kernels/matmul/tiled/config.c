// Tries every configuration that fits, and takes the quickest by a rough model, fitted to an H200.
#include "cpp/kernels/matmul/tiled/config.h"

#include "cpp/kernels/matmul/decode/config.h"

enum {
  L2_BYTES_PER_CLOCK = 34,  // For each multiprocessor, when all are reading.
  MEMORY_BYTES_PER_CLOCK = 20,
  MULTICAST_CLOCKS = 40,  // For each K tile, since two blocks wait for each other.
  LAUNCH_CLOCKS = 4800,
  SHARED_LAUNCH_CLOCKS = 3800,  // A block of half the size starts beside the kernel before.
  ADD_CLOCKS = 7000,            // The kernel that adds splits, but for its loads.
  MOST_SPARE_BYTES = 16 << 20,  // More would not stay in L2.
  TOKEN_SUMS_BYTES = NBK_CONSUMER_WARPS * NBK_TILE * 4,  // One token of a work tile, in f32.
  // Of x. Half of L2 is near each multiprocessor, and the weights pass through it.
  BAND_BYTES = 12 << 20,
  DECODE_TOKENS = 16,  // Up to here the decode kernel is as quick as memory.
  LONG_TOKENS = 1024,  // And from here it need not be asked.
};

static bool is_fp8(const nbk_matmul_plan *plan) { return plan->x.dtype == NBK_F8_E4M3; }

static bool is_prepared(const nbk_matmul_plan *plan) {
  return plan->norm.data || plan->layout.group_slots > 0;
}

static bool is_pitch(int64_t bytes, int64_t count) {
  return count == 1 || (bytes > 0 && bytes < INT64_C(1) << 40);
}

bool nbk_can_map_x(const nbk_matmul_plan *plan) {
  return plan->tokens <= INT32_MAX - NBK_MOST_TILE_TOKENS &&
         (is_prepared(plan) || (plan->x.has_packets && is_pitch(plan->x.row_bytes, plan->tokens) &&
                                is_pitch(plan->steps.x, plan->batch)));
}

bool nbk_can_map_weights(const nbk_matmul_plan *plan) {
  bool can = true;
  for (int i = 0; i < plan->matrices; ++i)
    can &= plan->matrix[i].packed_tiles || nbk_can_map_codes(plan, &plan->matrix[i].codes);
  return can;
}

// In place, one warp fetches the quant params: a scale for each row and K tile, and no more.
static bool can_stream_scales(const nbk_matmul_plan *plan) {
  return !nbk_is_fine(&plan->layout) && !plan->layout.zero_points.dtype;
}

// With fp8 x no other kernel gives the same bits, so these take any strides.
static bool can_take(const nbk_matmul_plan *plan) {
  if (is_fp8(plan)) return true;
  return plan->columns > 0 && plan->layout.codes != NBK_F32 &&
         (plan->batch == 1 || !is_prepared(plan)) && nbk_can_map_x(plan) &&
         nbk_can_map_weights(plan) && (plan->matrix[0].packed_tiles || can_stream_scales(plan));
}

static int32_t x_bytes(const nbk_matmul_plan *plan, int32_t tokens) {
  return tokens * plan->layout.tile_k * (is_fp8(plan) ? 1 : 2);
}

// With fp8 x, as many as fill an H100 when x has one row, if each is long enough to be worth a
// turn. This sets the order of summation, so it must not depend on the tokens or the card's size.
static int32_t splits_of(const nbk_matmul_plan *plan, bool has_wgmma) {
  enum { WAVE_TILES = 132 * NBK_CONSUMER_WARPS, MOST_SPLITS = 4, FEWEST_K_TILES = 8 };
  const nbk_weight_layout *layout = &plan->layout;
  if (!is_fp8(plan)) return layout->splits;
  int32_t splits = has_wgmma ? MOST_SPLITS : 1;
  while (splits > 1 &&
         (layout->tiles * splits > WAVE_TILES || layout->k_tiles < FEWEST_K_TILES * splits))
    splits /= 2;
  return splits;
}

// A box is at most 256 words wide, and lands at a multiple of 128 bytes.
static bool can_map_packed(const nbk_matmul_plan *plan) {
  const nbk_weight_layout *layout = &plan->layout;
  return plan->matrix[0].packed_tiles && layout->splits > 1 &&
         layout->packed_tile_bytes <= 256 * 8 &&
         layout->packed_tile_bytes * (NBK_CONSUMER_WARPS / 2 / plan->matrices) % 128 == 0;
}

// TMA, and wgmma on fp8, need codes at the alignment of their swizzle. The quant params then lie
// apart.
static void lay_out(const nbk_matmul_plan *plan, const nbk_resources *resources,
                    nbk_tiled_config *self) {
  const nbk_weight_layout *layout = &plan->layout;
  const int32_t tokens = self->grid.tokens;
  const bool is_whole = plan->matrix[0].packed_tiles && !is_fp8(plan);
  nbk_stage_layout *stage = &self->stage;
  stage->codes = x_bytes(plan, tokens);
  stage->code_pitch = is_whole ? layout->packed_tile_bytes : layout->code_bytes;
  stage->quant_params = stage->codes + layout->code_bytes * (is_whole ? 1 : NBK_CONSUMER_WARPS);
  stage->quant_pitch = layout->packed_tile_bytes - (is_whole ? 0 : layout->code_bytes);
  stage->x_scales = stage->codes + NBK_CONSUMER_WARPS * layout->packed_tile_bytes;
  stage->bytes = nbk_round_up(stage->x_scales + (is_fp8(plan) ? tokens * 4 : 0), 1024);
  const bool has_table =
      !is_fp8(plan) && nbk_uses_table(nbk_codec_on(layout, resources->architecture));
  const int32_t staged = 2 * nbk_min(tokens, (int32_t)NBK_STAGED_TOKENS) * NBK_STAGED_PITCH;
  self->staged_sums_at = nbk_matmul_shared_bytes(has_table);
  self->split_barriers_at = self->staged_sums_at + staged;
  self->split_sums_at = self->split_barriers_at + NBK_CONSUMER_WARPS * 16;
  const int32_t split_sums =
      nbk_takes_rounds(self) && !self->uses_workspace ? tokens * TOKEN_SUMS_BYTES : 0;
  self->stages_at = nbk_round_up(self->split_sums_at + split_sums, 1024);
  const int32_t room =
      self->shares ? nbk_half_of_shared(resources->shared_bytes) : resources->shared_bytes;
  self->stages = nbk_min((room - self->stages_at) / stage->bytes, (int32_t)NBK_MOST_STAGES);
  self->shared_bytes = self->stages_at + self->stages * stage->bytes;
}

// Of both warpgroups on one K tile. A warp waits for each product before it scales it, so much of
// the time does not depend on the tokens.
static double multiply_clocks(const nbk_matmul_plan *plan, int32_t tokens, bool has_wgmma) {
  const nbk_weight_layout *layout = &plan->layout;
  const double tensor_cores = tokens * (has_wgmma ? 4.0 : 10.0);
  if (is_fp8(plan) && plan->x_group < plan->columns) return 430 + 1.4 * tensor_cores;
  if (is_fp8(plan) || layout->codec == NBK_CODEC_PLAIN) return 230 + tensor_cores;
  const int32_t scalings =
      layout->tile_k / nbk_scaled_slots(layout) * (nbk_needs_offset_correction(layout) ? 2 : 1);
  const double widening = nbk_codec_bits(layout->codec) == 4 ? 400 : 720;
  return widening + tensor_cores * (has_wgmma ? 1.22 : 2) + scalings * (105 + tokens);
}

static double k_tile_clocks(const nbk_matmul_plan *plan, const nbk_tiled_card *card,
                            const nbk_tiled_config *self) {
  const nbk_tile_grid *grid = &self->grid;
  const int32_t tiles = (grid->fewest_tiles + (grid->fuller_blocks > 0)) * plan->matrices;
  const bool is_packed = plan->matrix[0].packed_tiles != NULL;
  const double tile_bytes = is_packed ? plan->layout.packed_tile_bytes : plan->layout.code_bytes;
  // A tensor map's box has all of a warpgroup's rows, used or not.
  const double weights =
      nbk_round_up(tiles, self->maps_packed || !is_packed ? NBK_CONSUMER_WARPS / 2 : 1) *
      tile_bytes;
  const double x = x_bytes(plan, grid->tokens);
  const double from_l2 = (weights / (self->multicast == NBK_MULTICAST_WEIGHTS ? 2 : 1) +
                          x / (self->multicast == NBK_MULTICAST_X ? 2 : 1)) *
                         (1 + self->shares) / L2_BYTES_PER_CLOCK;
  const double from_memory = tiles * tile_bytes * self->blocks / card->resources.multiprocessors /
                             MEMORY_BYTES_PER_CLOCK / (double)grid->token_blocks;
  // A second block fills some of the first's waits.
  const double multiply =
      multiply_clocks(plan, grid->tokens, card->has_wgmma) * (self->shares ? 1.8 : 1);
  // Wider weights crowd L2, so some of their copies show.
  const double unhidden = nbk_codec_bits(plan->layout.codec) > 4 ? 0.1 * from_l2 : 0;
  return nbk_max(multiply, from_l2, from_memory) + unhidden +
         (self->multicast ? MULTICAST_CLOCKS : 0);
}

static int64_t spare_bytes_of(const nbk_tiled_config *self) {
  if (!self->uses_workspace) return 0;
  return nbk_work_tiles(&self->grid) * self->splits * self->grid.tokens * TOKEN_SUMS_BYTES;
}

// What a block does with a work tile's sums.
static double ending_clocks(const nbk_tiled_config *self) {
  const int32_t tokens = self->grid.tokens;
  const int32_t rounds = self->split_shift > 0 ? 1 << self->round_shift : 0;
  if (self->uses_workspace) return (300 + 10.0 * tokens) * rounds;
  return (760 + 27.0 * tokens) * rounds + 1100 + 50.0 * (tokens >> self->split_shift);
}

static double clocks_of(const nbk_matmul_plan *plan, const nbk_tiled_card *card,
                        const nbk_tiled_config *self) {
  const double mainloop =
      nbk_div_ceil(plan->layout.k_tiles, 1 << self->split_shift) * k_tile_clocks(plan, card, self);
  const double adding = ADD_CLOCKS + (double)spare_bytes_of(self) /
                                         card->resources.multiprocessors / L2_BYTES_PER_CLOCK;
  const int64_t waves =
      nbk_div_ceil(nbk_work_tiles(&self->grid) * plan->batch, self->blocks >> self->split_shift);
  return (double)waves * (mainloop + ending_clocks(self)) + (self->uses_workspace ? adding : 0) +
         (self->shares ? SHARED_LAUNCH_CLOCKS : LAUNCH_CLOCKS);
}

// The work tiles that the card has at once.
static int32_t wave_of(const nbk_tiled_card *card, const nbk_tiled_config *self) {
  const int32_t cluster = nbk_cluster_blocks(self);
  const int32_t clusters = cluster == 4 ? card->quads[self->shares]
                                        : card->resources.multiprocessors / cluster << self->shares;
  return clusters * cluster >> self->split_shift;
}

// Returns whether the grid can be cut that way. `fills_waves` spreads the rows over more work
// tiles, where that needs no more waves.
static bool cut(const nbk_matmul_plan *plan, int32_t wave, bool fills_waves,
                nbk_tiled_config *self) {
  const int32_t tokens = self->grid.tokens;
  const int32_t pair = self->multicast == NBK_MULTICAST_X ? 2 : 1;
  const int64_t token_blocks = nbk_div_ceil(plan->tokens, tokens);
  const int64_t columns = token_blocks * plan->batch;
  int64_t row_blocks =
      nbk_round_up(nbk_div_ceil(nbk_row_tiles(plan), NBK_CONSUMER_WARPS / plan->matrices), pair);
  if (wave == 0 || row_blocks > nbk_row_tiles(plan) ||
      columns > (INT32_MAX / 2 >> self->round_shift) / row_blocks)
    return false;
  if (self->multicast == NBK_MULTICAST_WEIGHTS && token_blocks % 2 != 0) return false;
  if (fills_waves)
    row_blocks = nbk_min(nbk_round_up(row_blocks * columns, wave) / columns, nbk_row_tiles(plan)) /
                 pair * pair;
  self->grid = nbk_tile_grid_of(plan, tokens, row_blocks);
  self->blocks = (int32_t)nbk_min(row_blocks * columns, wave) << self->split_shift;
  const int64_t block_bytes = (int64_t)x_bytes(plan, tokens) * nbk_max(plan->layout.k_tiles, 1);
  self->band = (int32_t)nbk_min(nbk_max(BAND_BYTES / block_bytes / 2 * 2, 8), token_blocks);
  return true;
}

// Whether the kernel has that use of a cluster, and of a multiprocessor, for the plan.
static bool is_possible(const nbk_matmul_plan *plan, bool has_wgmma, const nbk_tiled_config *self) {
  if (!has_wgmma) return !self->multicast && self->split_shift == 0 && !self->shares;
  if (self->shares &&
      (nbk_codec_bits(plan->layout.codec) != 4 || self->grid.tokens > NBK_MOST_SHARING_TOKENS))
    return false;
  if (self->multicast) return plan->columns > 0 && nbk_can_map_x(plan) && nbk_can_map_weights(plan);
  // A turn needs a K tile.
  return self->split_shift == 0 ||
         (self->splits >> self->split_shift > 0 && plan->layout.k_tiles >= self->splits &&
          (self->uses_workspace ||
           self->grid.tokens >> self->split_shift >= NBK_FEWEST_OWN_TOKENS));
}

// `next` has its tokens, and the ways in which its blocks work together.
static void consider(const nbk_matmul_plan *plan, const nbk_tiled_card *card, nbk_tiled_config next,
                     nbk_tiled_config *best) {
  next.splits = splits_of(plan, card->has_wgmma);
  if (!is_possible(plan, card->has_wgmma, &next)) return;
  // The fp8 mainloop has no registers for a total.
  if (next.split_shift > 0 || is_fp8(plan))
    next.round_shift = __builtin_ctz((unsigned)next.splits) - next.split_shift;
  next.maps_packed = card->has_wgmma && can_map_packed(plan);
  lay_out(plan, &card->resources, &next);
  if (next.stages < 2 + next.shares) return;
  // Short turns do better to leave the next kernel room.
  const bool may_fill = !(next.shares && next.split_shift > 0) && !next.uses_workspace;
  for (int fills_waves = 0; fills_waves <= may_fill; ++fills_waves) {
    if (!cut(plan, wave_of(card, &next), fills_waves, &next)) return;
    // With several waves, the workspace gains nothing.
    if (next.uses_workspace && (spare_bytes_of(&next) > plan->spare_bytes ||
                                nbk_work_tiles(&next.grid) << next.split_shift > next.blocks))
      return;
    next.clocks = (float)clocks_of(plan, card, &next);
    if (best->blocks == 0 || next.clocks < best->clocks) *best = next;
  }
}

int64_t nbk_useful_spare_bytes(const nbk_weight_layout *layout, int32_t matrices, int64_t tokens) {
  if (tokens <= DECODE_TOKENS || layout->codes == NBK_F32 || layout->splits < 4 ||
      layout->k_tiles < layout->splits)
    return 0;
  const int64_t each = (int64_t)nbk_div_ceil(layout->tiles, NBK_CONSUMER_WARPS / matrices) *
                       layout->splits * TOKEN_SUMS_BYTES;
  if (each == 0 || each * 2 * DECODE_TOKENS > MOST_SPARE_BYTES) return 0;
  int64_t padded = INT64_C(2) * DECODE_TOKENS;
  while (padded < tokens && padded * each < MOST_SPARE_BYTES) padded *= 2;
  return nbk_min(padded * each, MOST_SPARE_BYTES);
}

static void consider_each_size(const nbk_matmul_plan *plan, const nbk_tiled_card *card,
                               const nbk_tiled_config *ways, size_t count, nbk_tiled_config *best) {
  const int32_t fewest = card->has_wgmma ? NBK_FEWEST_TILE_TOKENS : NBK_MMA_SYNC_TILE_TOKENS;
  const int32_t most = card->has_wgmma ? NBK_MOST_TILE_TOKENS : NBK_MMA_SYNC_TILE_TOKENS;
  for (int32_t tokens = fewest; tokens <= most; tokens *= 2) {
    for (size_t i = 0; i < 2 * count; ++i) {
      nbk_tiled_config next = ways[i / 2];
      next.grid.tokens = tokens;
      next.shares = i % 2;
      consider(plan, card, next, best);
    }
  }
}

// No other kernel takes it in one launch.
static bool is_alone(const nbk_matmul_plan *plan) { return is_fp8(plan) || plan->batch > 1; }

nbk_tiled_config nbk_choose_tiled_config(const nbk_matmul_plan *plan, const nbk_tiled_card *card) {
  static const nbk_tiled_config clusters[] = {{.multicast = NBK_MULTICAST_NONE},
                                              {.multicast = NBK_MULTICAST_X},
                                              {.multicast = NBK_MULTICAST_WEIGHTS},
                                              {.split_shift = 1},
                                              {.split_shift = 2}};
  static const nbk_tiled_config others[] = {{.split_shift = 2, .uses_workspace = true},
                                            {.split_shift = 3, .uses_workspace = true}};
  nbk_tiled_config best = {0};
  if (!can_take(plan)) return best;
  consider_each_size(plan, card, clusters, sizeof clusters / sizeof *clusters, &best);
  // Where the decode kernel is the quicker so far, two kernels mostly lose to it too.
  if (plan->spare_bytes > 0 && !is_alone(plan) && nbk_prefers_tiled(plan, &best, &card->resources))
    consider_each_size(plan, card, others, sizeof others / sizeof *others, &best);
  return best;
}

bool nbk_may_prefer_tiled(const nbk_matmul_plan *plan) {
  return is_alone(plan) || plan->tokens > DECODE_TOKENS;
}

bool nbk_prefers_tiled(const nbk_matmul_plan *plan, const nbk_tiled_config *config,
                       const nbk_resources *resources) {
  if (config->blocks == 0) return false;
  if (is_alone(plan) || plan->tokens >= LONG_TOKENS) return true;
  // With many splits the decode kernel's copies of x overlap better than its model expects.
  const double overlap = plan->layout.splits > 2 ? 0.85 : 1;
  return config->clocks < overlap * nbk_choose_matmul_config(plan, resources).clocks;
}
