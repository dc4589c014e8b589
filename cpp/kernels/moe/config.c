#include "cpp/kernels/moe/config.h"

enum {
  ALIGNMENT = 256,
  BOX_COLUMNS = 64,  // Of a panel for wgmma, which is as wide as its swizzle.
  OCTET = 8,
  MANY_TOKENS = 20,  // For each expert, on average. Past it, too many need a second decode tile.
};

static int32_t experts_of(const nbk_moe_plan *plan) { return plan->routed + plan->shared; }

static int32_t pairs_of(const nbk_moe_plan *plan) {
  const int64_t tokens = nbk_min(plan->tokens, (int64_t)NBK_MOST_PAIRS);
  return (int32_t)nbk_min(tokens * nbk_pairs_per_token(plan), (int64_t)NBK_MOST_PAIRS);
}

// The most work tiles that one block of rows can have.
static int32_t most_token_blocks(const nbk_moe_plan *plan, int32_t tile_tokens) {
  const int32_t used = nbk_min(experts_of(plan), pairs_of(plan));
  return used + (pairs_of(plan) - used) / tile_tokens;
}

static int64_t most_rows(const nbk_moe_plan *plan) {
  return pairs_of(plan) + (NBK_SWIZZLE_ROWS - 1) * nbk_min(experts_of(plan), pairs_of(plan));
}

static nbk_panels panels_of(const nbk_weight_layout *layout, int64_t rows, bool has_wgmma) {
  const int32_t columns = has_wgmma ? BOX_COLUMNS : layout->tile_k;
  const int32_t pitch = columns * 2 + (has_wgmma ? 0 : NBK_PANEL_PADDING);
  return (nbk_panels){NULL, rows * pitch, pitch, __builtin_ctz((unsigned)columns),
                      has_wgmma ? NBK_SWIZZLE_ROWS - 1 : 0};
}

// Byte offsets into the aligned workspace. They suit either kernel, and any card.
typedef struct regions {
  int64_t terms;
  int64_t work[2];
  int64_t in[2];  // y takes the place of the first.
  int64_t unmapped_h;
  int64_t end;
} regions;

static int64_t take(int64_t *end, int64_t bytes) {
  const int64_t first = *end;
  *end += nbk_round_up(bytes, ALIGNMENT);
  return first;
}

static int64_t y_pitch(const nbk_moe_plan *plan) {
  return (int64_t)plan->down.layout.tiles * NBK_TILE * 4;
}

static int32_t unmapped_h_pitch(const nbk_moe_plan *plan) {
  return plan->down.layout.group_slots > 0 ? nbk_round_up(plan->up.rows * 2, 16) : 0;
}

static regions find_regions(const nbk_moe_plan *plan) {
  const int64_t rows = most_rows(plan);
  regions at = {0};
  at.terms = take(&at.end, pairs_of(plan) * (int64_t)sizeof(nbk_term));
  for (int i = NBK_UP; i <= NBK_DOWN; ++i) {
    const nbk_weight_layout *layout = i == NBK_UP ? &plan->up.layout : &plan->down.layout;
    // A work tile may be as small as two row tiles. Then come the rest of a turn, and an empty one.
    const int64_t work = (int64_t)most_token_blocks(plan, OCTET) * nbk_div_ceil(layout->tiles, 2);
    at.work[i] =
        take(&at.end, (work + 2 * (int64_t)NBK_MOST_BLOCKS) * (int64_t)sizeof(nbk_expert_tile));
    const int64_t in = layout->k_tiles * panels_of(layout, rows, false).panel_bytes;
    at.in[i] = take(&at.end, i == NBK_UP ? nbk_max(in, rows * y_pitch(plan)) : in);
  }
  at.unmapped_h = take(&at.end, rows * unmapped_h_pitch(plan));
  return at;
}

uint64_t nbk_moe_workspace_bytes(const nbk_moe_plan *plan) {
  return plan->tokens == 0 ? 0 : (uint64_t)find_regions(plan).end + ALIGNMENT;
}

bool nbk_has_many_tokens(const nbk_moe_plan *plan) {
  const double routed =
      plan->routed > 0 ? (double)plan->choices * plan->routed / plan->all_experts : 0;
  return (double)plan->tokens * (routed + plan->shared) > (double)MANY_TOKENS * experts_of(plan);
}

int32_t nbk_fit_ring(const nbk_weight_layout *layout, nbk_ring_request request,
                     nbk_tiled_config *ring) {
  nbk_stage_layout *stage = &ring->stage;
  stage->codes = nbk_round_up(request.x_bytes, request.alignment);
  stage->code_pitch = stage->quant_pitch = layout->packed_tile_bytes;
  stage->quant_params = stage->codes + layout->code_bytes;
  stage->bytes = nbk_round_up(stage->codes + request.tiles * stage->code_pitch, request.alignment);
  ring->splits = 1;
  ring->stages_at = nbk_round_up(request.start, request.alignment);
  ring->stages = nbk_min((request.end - ring->stages_at) / stage->bytes, (int32_t)NBK_MOST_STAGES);
  ring->shared_bytes = ring->stages_at + ring->stages * stage->bytes;
  return ring->stages;
}

static int32_t fit_ring(const nbk_weight_layout *layout, const nbk_resources *resources,
                        int32_t tile_tokens, int32_t room, nbk_grouped_config *self) {
  const nbk_ring_request request = {
      .start =
          nbk_matmul_shared_bytes(nbk_uses_table(nbk_codec_on(layout, resources->architecture))),
      .end = room,
      .x_bytes = (layout->tile_k >> self->in.column_shift) * tile_tokens * self->in.pitch,
      .tiles = self->most_tiles,
      .alignment = self->in.swizzle ? 1024 : 128};
  return nbk_fit_ring(layout, request, &self->ring);
}

// Two blocks on a multiprocessor fill each other's waits, so that comes first. With few pairs a
// work tile has few row tiles, and the ring can be that much deeper.
static bool fit_decode(const nbk_moe_plan *plan, const nbk_weight_layout *layout,
                       const nbk_resources *resources, int32_t tile_tokens,
                       nbk_grouped_config *self) {
  const int32_t half = nbk_half_of_shared(resources->shared_bytes);
  const int32_t token_blocks = nbk_max(most_token_blocks(plan, tile_tokens), 1);
  for (int32_t sharing = 2; sharing > 0; --sharing) {
    self->blocks = nbk_min(resources->multiprocessors * sharing, (int32_t)NBK_MOST_BLOCKS);
    const int32_t needed = nbk_div_ceil(layout->tiles, nbk_max(self->blocks / token_blocks, 1));
    const int32_t fewest = sharing == 2 ? NBK_CONSUMER_WARPS : 2;
    for (int32_t most = NBK_MOST_TILES; most >= fewest; most /= 2) {
      self->most_tiles = nbk_min(nbk_round_up(needed, 2), most);
      if (fit_ring(layout, resources, tile_tokens, sharing == 2 ? half : resources->shared_bytes,
                   self) >= 3) {
        // With room for three, blocks would bunch up on the multiprocessors that are free first.
        self->ring.shared_bytes = nbk_max(self->ring.shared_bytes,
                                          resources->shared_bytes / 3 + NBK_RESERVED_SHARED_BYTES);
        return true;
      }
    }
  }
  return false;
}

bool nbk_choose_moe_config(const nbk_moe_plan *plan, const nbk_resources *resources, bool has_wgmma,
                           void *workspace, nbk_moe_config *config) {
  uint8_t *base = (uint8_t *)workspace + -(uintptr_t)workspace % ALIGNMENT;
  const regions at = find_regions(plan);
  const int32_t decode_tokens =
      (int32_t)nbk_min(nbk_round_up(plan->tokens, OCTET), NBK_DECODE_TOKENS);
  *config = (nbk_moe_config){.has_wgmma = has_wgmma,
                             .tile_tokens = has_wgmma ? NBK_WGMMA_TOKENS : decode_tokens,
                             .y = {base + at.in[NBK_UP], y_pitch(plan), 4, NBK_F32, true},
                             .terms = (void *)(base + at.terms)};
  for (int i = NBK_UP; i <= NBK_DOWN; ++i) {
    const nbk_weight_layout *layout = i == NBK_UP ? &plan->up.layout : &plan->down.layout;
    nbk_grouped_config *self = &config->of[i];
    self->in = panels_of(layout, most_rows(plan), has_wgmma);
    self->in.data = base + at.in[i];
    self->work = (void *)(base + at.work[i]);
    self->blocks = nbk_min(resources->multiprocessors, (int32_t)NBK_MOST_BLOCKS);
    self->most_tiles = NBK_CONSUMER_WARPS;
    const bool fits = has_wgmma ? fit_ring(layout, resources, config->tile_tokens,
                                           resources->shared_bytes, self) >= 2
                                : fit_decode(plan, layout, resources, config->tile_tokens, self);
    if (!fits) return false;
  }
  config->h = config->of[NBK_DOWN].in;
  if (unmapped_h_pitch(plan) > 0)
    config->h = (nbk_panels){base + at.unmapped_h, 0, unmapped_h_pitch(plan), 30, 0};
  return true;
}
