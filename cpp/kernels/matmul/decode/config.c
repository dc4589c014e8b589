// Tries every configuration that fits, and takes the quickest by a rough model of an H100.
#include "cpp/kernels/matmul/decode/config.h"

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/math/rms.h"

enum {
  SCHEDULERS = 4,
  WARP_THREADS = 32,
  L2_BYTES_PER_CLOCK = 28,  // For each multiprocessor, when all are reading.
  MEMORY_BYTES_PER_CLOCK = 13,
  BLOCK_CLOCKS = 3000,  // To start and to finish a block.
  // Less leaves memory idle. More lengthens its queues, where x and the next launch wait, and 4-bit
  // weights multiply too slowly to make that up.
  NARROW_BYTES_IN_FLIGHT = 56 << 10,
  PAIRED_NARROW_BYTES_IN_FLIGHT = 40 << 10,  // For each of two blocks, with few tokens.
  BYTES_IN_FLIGHT = 96 << 10,
  STAGE_BYTES = 18 << 10,  // Larger stages leave more of the ring idle.
  SHORT_PASSES = 8,
  MARGIN_BYTES = 128,                // The unit in which shared memory is given out.
  COPY_CLOCKS = 30,                  // To issue one.
  MOST_RESIDENT_ELEMENTS = 4 << 10,  // Of x. More would delay the first K iteration.
  MOST_FUSED_NORM_ELEMENTS = 16 << 10,
  LONG_BYTES = 100 * 1000 * 1000,    // Of weights.
  MOST_EPILOGUE_WARP_OUTPUTS = 128,  // Four for each lane.
  MOST_SLIM_TOKENS = 16,
  MOST_SLIM_BATCH_STAGES = 4,
};

typedef struct warp_tile {
  int32_t tiles;
  int32_t tokens;
  int32_t warps;
  int32_t clocks;
} warp_tile;

#define ENTRY(...) {__VA_ARGS__},
static const warp_tile warp_tiles[] = {NBK_MATMUL_WARP_TILES(ENTRY)};
#undef ENTRY

// Such a matmul is a link in a decode step's chain of short kernels. Where its rules differ, they
// come from timing whole layers of models of 1 to 8 billion weights.
static bool has_few_tokens(const nbk_matmul_plan *plan) {
  return plan->tokens <= warp_tiles[0].tokens;
}

// e4m3 goes to bf16 by way of f16 and f32. That long chain holds up a warp with few others beside
// it, and a block that starts late cannot catch up.
static bool widens_slowly(const nbk_matmul_plan *plan) {
  return has_few_tokens(plan) && plan->layout.codec == NBK_CODEC_E4M3 && plan->x.dtype == NBK_BF16;
}

static int32_t take(int32_t *end, int32_t bytes) {
  *end += bytes;
  return *end - bytes;
}

// Returns the bytes of shared memory.
static int32_t lay_out(const nbk_matmul_plan *plan, nbk_codec codec, nbk_matmul_config *self) {
  const nbk_weight_layout *layout = &plan->layout;
  const bool is_packed = plan->matrix[0].packed_tiles != NULL;
  const int32_t packed_tiles = layout->splits * self->tiles << self->m_warps_shift;
  const int32_t slots = layout->k_tiles * layout->tile_k;
  // The padding spreads the tokens that a warp reads at once over all banks.
  const int32_t x_columns =
      self->has_resident_x ? slots : self->stages * layout->splits * layout->tile_k;
  self->x_pitch = x_columns * 2 + 32;
  self->split_bytes = is_packed ? layout->packed_tile_bytes : layout->code_bytes;
  self->row_tile_bytes = layout->splits * self->split_bytes;
  self->stage_bytes = self->tiles * self->row_tile_bytes;
  const int32_t tokens = self->grid.tokens;
  const int32_t gathered = is_packed ? 0 : layout->packed_tile_bytes - layout->code_bytes;
  int32_t end = nbk_round_up(nbk_matmul_shared_bytes(nbk_uses_table(codec)), 1024);
  self->at.weights = take(&end, self->stages * self->stage_bytes);
  self->at.x = take(&end, tokens * self->x_pitch);
  self->at.quant_params = take(&end, packed_tiles * gathered);
  self->at.norm = take(&end, self->fuses_norm ? slots * (int32_t)plan->norm.column_bytes : 0);
  self->at.rms_partials = take(&end, self->fuses_norm ? tokens * NBK_RMS_PARTIALS * 4 : 0);
  self->has_epilogue_warp = warp_tiles[self->warp_tile].tokens == warp_tiles[0].tokens &&
                            tokens * self->matrix_tiles * NBK_TILE <= MOST_EPILOGUE_WARP_OUTPUTS;
  self->at.split_sums = self->has_epilogue_warp ? end : nbk_matmul_shared_bytes(false);
  const int32_t sums = layout->splits * tokens * nbk_sums_pitch(self);
  return self->shared_bytes = nbk_max(end, self->at.split_sums + sums);
}

// Blocks come in whole waves, so that every multiprocessor has the same number.
static void spread(const nbk_matmul_plan *plan, int32_t multiprocessors, nbk_matmul_config *self) {
  const int32_t tiles = nbk_row_tiles(plan);
  const int64_t token_blocks = nbk_div_ceil(plan->tokens, self->grid.tokens);
  const int64_t fewest = nbk_div_ceil(tiles, self->matrix_tiles) * token_blocks;
  const bool is_paired = has_few_tokens(plan) && self->shares && fewest > multiprocessors;
  const int32_t wave = is_paired ? 2 * multiprocessors : multiprocessors;
  self->grid = nbk_tile_grid_of(plan, self->grid.tokens,
                                nbk_min(nbk_round_up(fewest, wave) / token_blocks, tiles));
}

static int32_t most_stages(const nbk_matmul_config *self) {
  return self->k_iters > 0 ? nbk_min(self->k_iters, NBK_MOST_STAGES) : 1;
}

static int32_t enough_stages(nbk_codec codec, bool is_paired, const nbk_matmul_config *self) {
  const int32_t narrow = is_paired ? PAIRED_NARROW_BYTES_IN_FLIGHT : NARROW_BYTES_IN_FLIGHT;
  const int32_t wanted = nbk_codec_bits(codec) == 4 ? narrow : BYTES_IN_FLIGHT;
  const int32_t filling = nbk_div_ceil(wanted, self->stage_bytes);
  return nbk_min(filling < 3 ? 3 : filling, most_stages(self));
}

// With room for three, the next kernel's blocks would bunch up where this one's end first.
static void keep_third_block_out(const nbk_resources *resources, nbk_matmul_config *self) {
  self->shared_bytes =
      nbk_max(self->shared_bytes, resources->shared_bytes / 3 + NBK_RESERVED_SHARED_BYTES);
}

// Two blocks on a multiprocessor hide each other's start and end, also when the second is the next
// kernel's. So half of the shared memory comes first, if the ring is deep enough in it.
static bool fit_stages(const nbk_matmul_plan *plan, const nbk_resources *resources,
                       nbk_matmul_config *self) {
  const nbk_codec codec = nbk_codec_on(&plan->layout, resources->architecture);
  const int32_t whole = resources->shared_bytes;
  const int32_t half = nbk_half_of_shared(resources->shared_bytes) - MARGIN_BYTES;
  self->stages = 1;
  if (lay_out(plan, codec, self) > whole) return false;
  // A kernel takes all the registers that its largest block, with the producers, leaves it.
  const int32_t room = nbk_round_up(warp_tiles[self->warp_tile].warps + NBK_PRODUCERS, SCHEDULERS);
  const bool two_have_registers = 2 * (self->warps + NBK_PRODUCERS) <= room;
  const bool is_paired =
      has_few_tokens(plan) && two_have_registers &&
      nbk_div_ceil(nbk_row_tiles(plan), self->matrix_tiles) > resources->multiprocessors;
  const int32_t enough = enough_stages(codec, is_paired, self);
  self->stages = enough / 2 + 1;
  self->shares = two_have_registers && lay_out(plan, codec, self) <= half;
  const bool is_enough = has_few_tokens(plan) || (self->shares && self->k_iters > 4 * enough);
  self->stages = is_enough ? enough : nbk_min(enough + 1, most_stages(self));
  while (lay_out(plan, codec, self) > (self->shares ? half : whole)) --self->stages;
  keep_third_block_out(resources, self);
  return true;
}

static double k_iter_clocks(const nbk_matmul_plan *plan, const nbk_matmul_config *self,
                            double *busy) {
  const nbk_weight_layout *layout = &plan->layout;
  // A warp alone on its scheduler is bound by latency.
  const double turns = nbk_max((double)nbk_div_ceil(self->warps, SCHEDULERS), 1.5);
  const warp_tile *kernel = &warp_tiles[self->warp_tile];
  // Scales within a K tile cost a warp with two row tiles more than they cost two warps with one.
  const int32_t scalings =
      layout->tile_k / nbk_scaled_slots(layout) * (nbk_needs_offset_correction(layout) ? 2 : 1);
  const double scaling = 1 + (scalings - 1) * 0.1 * kernel->tiles;
  const double widening = widens_slowly(plan) ? 2.5 : 1;
  const double multiply = turns * kernel->clocks * scaling * widening * layout->tile_k / NBK_TILE_K;
  const int32_t tiles = (self->grid.fewest_tiles + (self->grid.fuller_blocks > 0)) * plan->matrices;
  const double weights = tiles * self->row_tile_bytes;
  const double x = self->grid.tokens * layout->splits * layout->tile_k * 2;
  const double copy = nbk_max((weights + x) / L2_BYTES_PER_CLOCK, self->grid.tokens * COPY_CLOCKS);
  *busy = multiply + copy;
  return nbk_max(multiply, copy,
                 weights / MEMORY_BYTES_PER_CLOCK / (double)self->grid.token_blocks);
}

static double clocks_of(const nbk_matmul_plan *plan, int32_t multiprocessors,
                        const nbk_matmul_config *self) {
  double busy;
  const double k_iter = k_iter_clocks(plan, self, &busy);
  // Copies and multiplications overlap imperfectly, and not at all without a ring.
  const double unhidden = self->stages >= nbk_min(self->k_iters, 3) ? 0.1
                          : self->stages == 2                       ? 0.2
                                                                    : 1;
  const double waves = (double)nbk_div_ceil(nbk_work_tiles(&self->grid), multiprocessors);
  // Blocks that share hide most of that, but not the building of a table.
  const double alone = widens_slowly(plan) && waves > 1 ? 3 : 1;
  const double unshared = !self->shares ? alone : has_few_tokens(plan) ? 0.5 : 0.25;
  const double ends = waves * (unshared + nbk_uses_table(plan->layout.codec));
  const double coarseness =
      2.0 * nbk_max(self->stage_bytes - STAGE_BYTES, 0) / MEMORY_BYTES_PER_CLOCK;
  // Scales within a K tile leave a small warp waiting, and a second block fills those gaps.
  const double filled =
      self->shares && self->warp_tile == 0 && nbk_is_fine(&plan->layout) ? 0.9 : 1;
  return waves * self->k_iters * (k_iter + unhidden * busy) * filled + ends * BLOCK_CLOCKS +
         coarseness;
}

// The next kernel fetches its first stages as soon as it starts. After a short kernel that should
// fill the pause between the two, instead of competing with this one's first stages.
static void set_timing(const nbk_matmul_plan *plan, const nbk_resources *resources,
                       nbk_matmul_config *self) {
  const bool is_one_wave = nbk_work_tiles(&self->grid) <= resources->multiprocessors;
  const double bytes =
      (double)nbk_row_tiles(plan) * plan->matrices * self->k_iters * self->row_tile_bytes;
  // Blocks can bunch up if two fit a multiprocessor. They would behind the small kernel that
  // prepares x, and in a long kernel that costs more than sharing gains.
  if (is_one_wave && (nbk_prepares_x(plan, self) || (has_few_tokens(plan) && bytes > LONG_BYTES))) {
    self->shares = false;
    self->shared_bytes = nbk_max(self->shared_bytes, resources->shared_bytes / 2);
  }
  // With many tokens a late stage costs more than a queue does.
  self->pace_clocks =
      (uint32_t)(self->stage_bytes / MEMORY_BYTES_PER_CLOCK / (has_few_tokens(plan) ? 1 : 2));
  const bool is_short =
      self->k_iters > self->stages && self->k_iters <= SHORT_PASSES * self->stages;
  const int32_t last_pass = self->k_iters - self->stages;
  self->signal_k_iter = is_short ? self->k_iters - 2 - self->k_iters / 8
                        : has_few_tokens(plan) && last_pass > 0 ? last_pass
                                                                : -1;
  double busy;
  const double clocks = (self->signal_k_iter - self->stages) * k_iter_clocks(plan, self, &busy);
  self->signal_clocks = clocks > 0 && self->shares && is_one_wave ? (uint32_t)clocks : UINT32_MAX;
}

static bool can_keep_x_resident(const nbk_matmul_plan *plan) {
  const int64_t slots = (int64_t)plan->layout.k_tiles * plan->layout.tile_k;
  const int64_t most = plan->norm.data ? MOST_FUSED_NORM_ELEMENTS : MOST_RESIDENT_ELEMENTS;
  return (!plan->norm.data || plan->norm.has_packets) && plan->x.has_packets &&
         plan->columns % 8 == 0 && plan->layout.group_slots == 0 && plan->tokens <= 4 &&
         plan->tokens * slots <= most;
}

// Each warp then writes its own codes into the ring, and two M warps would overwrite each other's.
static bool gathers_codes(const nbk_matmul_plan *plan) {
  return !plan->matrix[0].packed_tiles &&
         !(plan->matrix[0].codes.has_packets && plan->matrix[plan->matrices - 1].codes.has_packets);
}

static nbk_matmul_config search(const nbk_matmul_plan *plan, const nbk_resources *resources,
                                bool has_resident_x) {
  nbk_matmul_config best = {0};
  for (int32_t choice = 0; choice < NBK_MATMUL_WARP_TILE_COUNT * 2; ++choice) {
    const warp_tile *kernel = &warp_tiles[choice / 2];
    const int32_t m_warps_shift = choice % 2;
    if (m_warps_shift > 0 && gathers_codes(plan)) continue;
    // Half of the tokens' room would go unused.
    if (kernel->tokens << m_warps_shift > warp_tiles[0].tokens &&
        kernel->tokens << m_warps_shift >= 2 * plan->tokens)
      continue;
    const int32_t stride = nbk_max(kernel->tiles, plan->matrices);
    for (int32_t tiles = stride; tiles <= NBK_MOST_TILES; tiles += stride) {
      nbk_matmul_config next = {
          .warp_tile = choice / 2,
          .m_warps_shift = m_warps_shift,
          .warps = plan->layout.splits * tiles / kernel->tiles << m_warps_shift,
          .tiles = tiles,
          .matrix_tiles = tiles / plan->matrices,
          .grid.tokens = (int32_t)nbk_min(plan->tokens, kernel->tokens << m_warps_shift),
          .k_iters = nbk_div_ceil(plan->layout.k_tiles, plan->layout.splits),
          .has_resident_x = has_resident_x,
          .fuses_norm = has_resident_x && plan->norm.data};
      if (next.warps > kernel->warps || !fit_stages(plan, resources, &next)) break;
      spread(plan, resources->multiprocessors, &next);
      const double clocks = clocks_of(plan, resources->multiprocessors, &next);
      if (best.warps > 0 && clocks >= best.clocks) continue;
      set_timing(plan, resources, &next);
      best = next;
      best.clocks = (float)clocks;
    }
  }
  return best;
}

nbk_matmul_config nbk_choose_matmul_config(const nbk_matmul_plan *plan,
                                           const nbk_resources *resources) {
  if (can_keep_x_resident(plan)) {
    const nbk_matmul_config resident = search(plan, resources, true);
    if (resident.stages >= nbk_min(resident.k_iters, 2) && resident.warps > 0) return resident;
  }
  return search(plan, resources, false);
}

nbk_slim_format nbk_slim_format_of(const nbk_matmul_plan *plan) {
  const nbk_weight_layout *layout = &plan->layout;
  if (layout->group_slots > 0 || gathers_codes(plan)) return NBK_SLIM_FORMATS;
  if (nbk_is_fine(layout)) {
    const bool suits = layout->codec == NBK_CODEC_INT4 && nbk_scaled_slots(layout) == 2 * NBK_TILE;
    return suits ? NBK_SLIM_INT4_FINE : NBK_SLIM_FORMATS;
  }
  if (layout->codec == NBK_CODEC_PLAIN)
    return nbk_dtype_bits(layout->codes) == 16 ? NBK_SLIM_PLAIN : NBK_SLIM_FORMATS;
  if (!plan->matrix[0].packed_tiles) {
    const bool suits = layout->codec == NBK_CODEC_E4M3 &&
                       nbk_has_row_scales(&plan->matrix[0].quantized) &&
                       nbk_has_row_scales(&plan->matrix[plan->matrices - 1].quantized);
    return suits ? NBK_SLIM_E4M3_IN_PLACE : NBK_SLIM_FORMATS;
  }
  if (layout->codec == NBK_CODEC_INT4)
    return layout->zero_points.dtype ? NBK_SLIM_INT4_WITH_ZEROS : NBK_SLIM_INT4;
  return layout->codec == NBK_CODEC_E4M3 ? NBK_SLIM_E4M3 : NBK_SLIM_FORMATS;
}

// Its result is added to the residual, here or by the next op.
static bool ends_branch(const nbk_matmul_plan *plan) {
  return plan->residual.data || (plan->out.dtype == NBK_F32 && !plan->norm.data);
}

// Without a norm or a branch's end, nothing says where in a layer it is.
static bool suits_slim_kernel(const nbk_matmul_plan *plan) {
  return (plan->norm.data || ends_branch(plan)) && plan->tokens <= MOST_SLIM_TOKENS &&
         nbk_slim_format_of(plan) != NBK_SLIM_FORMATS && plan->first_row == 0 &&
         plan->columns > 0 && plan->columns % plan->layout.tile_k == 0 && plan->x.has_packets &&
         plan->out.has_packets && (!plan->residual.data || plan->residual.has_packets) &&
         (!plan->norm.data || can_keep_x_resident(plan));
}

// The split sums have a place of their own.
static int32_t lay_out_slim(const nbk_matmul_plan *plan, nbk_matmul_config *self) {
  lay_out(plan, plan->layout.codec, self);
  self->has_epilogue_warp = false;
  self->at.split_sums = self->at.rms_partials + self->grid.tokens * NBK_RMS_PARTIALS * 4;
  return self->shared_bytes = self->at.split_sums + self->grid.tokens * self->tiles * NBK_TILE *
                                                        nbk_slim_sums_bytes(&plan->layout);
}

// README.md says why each multiprocessor must get one block, and how this sees to it.
static void place_in_layer(const nbk_matmul_plan *plan, const nbk_resources *resources,
                           nbk_matmul_config *self) {
  keep_third_block_out(resources, self);
  set_timing(plan, resources, self);
  const int32_t over_half = nbk_half_of_shared(resources->shared_bytes) + MARGIN_BYTES;
  if (ends_branch(plan))
    self->shared_bytes = has_few_tokens(plan) ? over_half : nbk_max(self->shared_bytes, over_half);
  // Attention is likely to follow, and has much to do before its wait.
  if (plan->norm.data && plan->matrices == 1) self->signal_k_iter = -1;
}

nbk_matmul_config nbk_choose_slim_config(const nbk_matmul_plan *plan,
                                         const nbk_resources *resources) {
  const nbk_matmul_config none = {0};
  if (!suits_slim_kernel(plan)) return none;
  const int32_t splits = plan->layout.splits;
  const int32_t needed =
      nbk_div_ceil(nbk_row_tiles(plan), resources->multiprocessors) * plan->matrices;
  // With more than a few tokens, it is quicker only if each block has one row tile.
  if (needed > (has_few_tokens(plan) ? NBK_MOST_TILES : 1)) return none;
  const int32_t each = needed * splits > NBK_SLIM_WARPS ? 2 : 1;
  const int32_t tiles = nbk_round_up(needed, each);
  nbk_matmul_config self = {
      .grid = nbk_tile_grid_of(plan, (int32_t)plan->tokens,
                               nbk_min(nbk_row_tiles(plan), resources->multiprocessors)),
      .warp_tile = each == 2              ? NBK_SLIM_32_BY_8
                   : has_few_tokens(plan) ? NBK_SLIM_16_BY_8
                                          : NBK_SLIM_16_BY_16,
      .warps = splits * tiles / each,
      .tiles = tiles,
      .matrix_tiles = tiles / plan->matrices,
      .k_iters = nbk_div_ceil(plan->layout.k_tiles, splits),
      .stages = 1,
      .shares = has_few_tokens(plan),
      .has_resident_x = can_keep_x_resident(plan),
      .fuses_norm = plan->norm.data != NULL};
  const int32_t outputs = self.grid.tokens * self.matrix_tiles * NBK_TILE;
  if (self.warps > NBK_SLIM_WARPS || outputs > self.warps * WARP_THREADS) return none;
  lay_out_slim(plan, &self);
  // More tokens' x leaves half of the shared memory too shallow a ring.
  const int32_t room = self.shares ? nbk_half_of_shared(resources->shared_bytes) - MARGIN_BYTES
                                   : resources->shared_bytes;
  self.stages = self.shares ? enough_stages(plan->layout.codec, false, &self)
                            : nbk_min(self.k_iters, MOST_SLIM_BATCH_STAGES);
  while (self.stages > 0 && lay_out_slim(plan, &self) > room) --self.stages;
  if (self.stages < nbk_min(self.k_iters, 2)) return none;
  place_in_layer(plan, resources, &self);
  return self;
}
