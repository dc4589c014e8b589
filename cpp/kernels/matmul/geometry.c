#include "cpp/kernels/matmul/geometry.h"

#include <nibkern/types/arithmetic.h>

typedef struct variant {
  int32_t tiles;
  int32_t tokens;
  int32_t warps;
  int32_t blocks;
} variant;

#define ENTRY(...) {__VA_ARGS__},
static const variant variants[] = {NBK_MATMUL_VARIANTS(ENTRY)};
#undef ENTRY

struct tune { int variant, slices, tiles, stages, hold, signal, lookahead; } nbk_tune;
nbk_geometry nbk_last;

nbk_codec nbk_codec_on(const nbk_tiling *tiling, int32_t architecture) {
  return tiling->codec == NBK_CODEC_E4M3 && architecture < 89 ? NBK_CODEC_TABLE8 : tiling->codec;
}

static void lay_out(const nbk_matmul_plan *plan, nbk_codec codec, nbk_geometry *self) {
  const nbk_tiling *tiling = &plan->tiling;
  const bool is_packed = plan->matrix[0].records != NULL;
  const int32_t records = self->slices * self->tiles;
  const int32_t x_stages = self->fuses_norm ? self->rounds : self->stages;
  // The paddings spread the rows that a warp reads at once over all banks.
  self->x_pitch = x_stages * self->slices * tiling->step * 2 + 32;
  self->slice_bytes = is_packed ? tiling->record_bytes : tiling->code_bytes / NBK_TILE;
  self->tile_bytes = self->slices * self->slice_bytes;
  if (!is_packed) self->tile_bytes = (self->tile_bytes + 2 * nbk_codec_bits(codec)) * NBK_TILE;
  self->stage_bytes = self->tiles * self->tile_bytes;
  self->weights_at = NBK_TABLE_AT + (nbk_uses_table(codec) ? NBK_TABLE_BYTES : 0);
  self->x_at = self->weights_at + self->stages * self->stage_bytes;
  self->factors_at = self->x_at + self->tokens * self->x_pitch;
  self->scratch_at =
      self->factors_at + (is_packed ? 0 : records * (tiling->record_bytes - tiling->code_bytes));
  self->strands_at = self->scratch_at + (nbk_is_fine(tiling) ? records * nbk_scratch_bytes(nbk_is_integer(codec)) : 0);
  self->shared_bytes = nbk_max(self->strands_at + (self->fuses_norm ? self->tokens * NBK_STRANDS * 4 : 0),
                               NBK_TABLE_AT + self->slices * self->tokens * nbk_sums_pitch(self));
}

nbk_geometry nbk_choose_geometry(const nbk_matmul_plan *plan, const nbk_resources *resources) {
  const variant *kernel = &variants[nbk_tune.variant];
  nbk_geometry self = {.variant = nbk_tune.variant, .slices = nbk_tune.slices, .tiles = nbk_tune.tiles, .stages = nbk_tune.stages, .lookahead = nbk_tune.hold & 3};
  self.slice_shift = __builtin_ctz((unsigned)self.slices);
  self.matrix_tiles = self.tiles / plan->matrices;
  self.warps = self.slices * self.tiles / kernel->tiles;
  self.tokens = (int32_t)nbk_min(plan->tokens, kernel->tokens);
  self.rounds = nbk_div_ceil(plan->tiling.steps, self.slices);
  self.fuses_norm = plan->norm.data && (nbk_tune.hold & 4) && kernel->tokens == 8;
  self.signal_round = nbk_tune.signal < 0 ? -1 : nbk_max(self.rounds - nbk_tune.signal, 0);
  const int32_t tiles = nbk_div_ceil(plan->rows, NBK_TILE);
  self.row_blocks = nbk_min(nbk_round_up(nbk_div_ceil(tiles, self.matrix_tiles), resources->multiprocessors), tiles);
  if (nbk_tune.lookahead == 2) self.row_blocks = nbk_div_ceil(tiles, self.matrix_tiles);
  self.fewest_tiles = (int32_t)(tiles / self.row_blocks);
  self.fuller_blocks = (int32_t)(tiles % self.row_blocks);
  self.token_blocks = nbk_div_ceil(plan->tokens, self.tokens);
  lay_out(plan, nbk_codec_on(&plan->tiling, resources->architecture), &self);
  if (nbk_tune.lookahead == 0) self.shared_bytes = nbk_max(self.shared_bytes, 78000);
  return nbk_last = self;
}
