// Tries every configuration that fits, and takes the quickest by a rough model of an H100.
#include "cpp/kernels/matmul/tiled/config.h"

#include "cpp/kernels/matmul/decode/config.h"

enum {
  L2_BYTES_PER_CLOCK = 34,  // For each multiprocessor, when all are reading.
  MEMORY_BYTES_PER_CLOCK = 13,
  LAUNCH_CLOCKS = 5000,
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
  self->stages_at = nbk_round_up(self->staged_sums_at + staged, 1024);
  self->stages =
      nbk_min((resources->shared_bytes - self->stages_at) / stage->bytes, (int32_t)NBK_MOST_STAGES);
  self->shared_bytes = self->stages_at + self->stages * stage->bytes;
}

// Of both warpgroups on one K tile, fitted to the times of int4, bf16 and fp8 on an H200. A warp
// waits for each product before it scales it, so much of the time does not depend on the tokens.
static double multiply_clocks(const nbk_matmul_plan *plan, int32_t tokens, bool has_wgmma) {
  const nbk_weight_layout *layout = &plan->layout;
  const double tensor_cores = tokens * (has_wgmma ? 4.0 : 10.0);
  if (is_fp8(plan)) return 310 + 2 * tensor_cores;
  if (layout->codec == NBK_CODEC_PLAIN) return 230 + tensor_cores;
  const int32_t scalings =
      layout->tile_k / nbk_scaled_slots(layout) * (nbk_needs_offset_correction(layout) ? 2 : 1);
  return 400 + tensor_cores * (has_wgmma ? 1 : 2) + scalings * (140 + 1.5 * tokens);
}

static double clocks_of(const nbk_matmul_plan *plan, const nbk_tiled_config *self, bool has_wgmma) {
  const nbk_tile_grid *grid = &self->grid;
  const int32_t tiles = (grid->fewest_tiles + (grid->fuller_blocks > 0)) * plan->matrices;
  const double weights = tiles * plan->layout.packed_tile_bytes;
  const double x = x_bytes(plan, grid->tokens);
  const double copied = weights / (self->multicast == NBK_MULTICAST_WEIGHTS ? 2 : 1) +
                        x / (self->multicast == NBK_MULTICAST_X ? 2 : 1);
  const double k_tile =
      nbk_max(multiply_clocks(plan, grid->tokens, has_wgmma), copied / L2_BYTES_PER_CLOCK,
              weights / MEMORY_BYTES_PER_CLOCK / (double)grid->token_blocks);
  const double waves = (double)nbk_div_ceil(nbk_work_tiles(grid) * plan->batch, self->blocks);
  return waves * (plan->layout.k_tiles * k_tile + 600 + 12.0 * grid->tokens) + LAUNCH_CLOCKS;
}

// Returns whether the grid can be cut that way. `fills_waves` spreads the rows over more work
// tiles, where that needs no more waves.
static bool cut(const nbk_matmul_plan *plan, int32_t multiprocessors, bool fills_waves,
                nbk_tiled_config *self) {
  const int32_t tokens = self->grid.tokens;
  const int32_t pair = self->multicast == NBK_MULTICAST_X ? 2 : 1;
  const int32_t wave = self->multicast ? multiprocessors / 2 * 2 : multiprocessors;
  const int64_t token_blocks = nbk_div_ceil(plan->tokens, tokens);
  const int64_t columns = token_blocks * plan->batch;
  int64_t row_blocks =
      nbk_round_up(nbk_div_ceil(nbk_row_tiles(plan), NBK_CONSUMER_WARPS / plan->matrices), pair);
  if (wave == 0 || row_blocks > nbk_row_tiles(plan) || columns > INT32_MAX / 2 / row_blocks)
    return false;
  if (self->multicast == NBK_MULTICAST_WEIGHTS && token_blocks % 2 != 0) return false;
  if (fills_waves)
    row_blocks = nbk_min(nbk_round_up(row_blocks * columns, wave) / columns, nbk_row_tiles(plan)) /
                 pair * pair;
  self->grid = nbk_tile_grid_of(plan, tokens, row_blocks);
  self->blocks = (int32_t)nbk_min(row_blocks * columns, wave);
  const int64_t block_bytes = (int64_t)x_bytes(plan, tokens) * nbk_max(plan->layout.k_tiles, 1);
  self->band = (int32_t)nbk_min(nbk_max(BAND_BYTES / block_bytes / 2 * 2, 8), token_blocks);
  return true;
}

nbk_tiled_config nbk_choose_tiled_config(const nbk_matmul_plan *plan,
                                         const nbk_resources *resources, bool has_wgmma) {
  nbk_tiled_config best = {0};
  if (!can_take(plan)) return best;
  const bool can_multicast =
      has_wgmma && plan->columns > 0 && nbk_can_map_x(plan) && nbk_can_map_weights(plan);
  const int32_t fewest = has_wgmma ? NBK_FEWEST_TILE_TOKENS : NBK_MMA_SYNC_TILE_TOKENS;
  const int32_t most = has_wgmma ? NBK_MOST_TILE_TOKENS : NBK_MMA_SYNC_TILE_TOKENS;
  for (int32_t tokens = fewest; tokens <= most; tokens *= 2) {
    for (int32_t choice = 0; choice < (can_multicast ? 6 : 2); ++choice) {
      nbk_tiled_config next = {.grid.tokens = tokens,
                               .multicast = (nbk_multicast)(choice / 2),
                               .splits = is_fp8(plan) ? 1 : plan->layout.splits};
      lay_out(plan, resources, &next);
      if (next.stages < 2 || !cut(plan, resources->multiprocessors, choice % 2, &next)) continue;
      next.clocks = (float)clocks_of(plan, &next, has_wgmma);
      if (best.blocks == 0 || next.clocks < best.clocks) best = next;
    }
  }
  return best;
}

bool nbk_prefers_tiled(const nbk_matmul_plan *plan, const nbk_resources *resources,
                       bool has_wgmma) {
  const bool is_alone = is_fp8(plan) || plan->batch > 1;
  if (!is_alone && plan->tokens <= DECODE_TOKENS) return false;
  const nbk_tiled_config tiled = nbk_choose_tiled_config(plan, resources, has_wgmma);
  if (tiled.blocks == 0) return false;
  if (is_alone || plan->tokens >= LONG_TOKENS) return true;
  // With many splits the decode kernel's copies of x overlap better than its model expects.
  const double overlap = plan->layout.splits > 2 ? 0.85 : 1;
  return tiled.clocks < overlap * nbk_choose_matmul_config(plan, resources).clocks;
}
