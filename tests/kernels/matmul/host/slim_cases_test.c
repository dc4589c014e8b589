// Another kernel would pass the slim kernel's tests too, so this checks that their cases reach it.
#include "tests/kernels/matmul/slim_cases.h"

#include "cpp/kernels/common/math/rms.h"
#include "cpp/kernels/matmul/decode/config.h"

static const nbk_resources h100 = {132, 232448, 90};
static const nbk_resources h100_pcie = {114, 232448, 90};

static nbk_rows placed(bool is_present, nbk_dtype dtype, test_layout layout) {
  static _Alignas(16) uint8_t somewhere[16];
  nbk_view view = {.data = somewhere, .offset = layout.offset, .dtype = dtype, .rank = layout.rank};
  memcpy(view.shape, layout.shape, sizeof view.shape);
  memcpy(view.strides, layout.strides, sizeof view.strides);
  return nbk_rows_of(is_present ? &view : NULL);
}

static nbk_matmul_plan plan_of(const matmul_case *which, int64_t tokens) {
  static uint8_t somewhere;
  const weight_scheme *scheme = weight_scheme_named(which->scheme);
  const bool in_place = works_in_place(scheme) && (!scheme->codes || which->flags & IN_PLACE);
  const int64_t row_groups = scheme->group[0] ? nbk_div_ceil(which->n, scheme->group[0]) : 1;
  const int64_t groups = scheme->group[1] ? nbk_div_ceil(which->k, scheme->group[1]) : 1;
  const nbk_quantized in = {
      .codes = {.dtype = scheme->codes ? scheme->codes : which->x,
                .rank = 2,
                .shape = {which->n, which->k}},
      .scales = {.dtype = scheme->scales, .rank = 2, .shape = {row_groups, groups}},
      .zero_points.dtype = scheme->zero_points,
      .offsets.dtype = scheme->offsets,
      .tensor_scale.dtype = scheme->tensor_scale,
      .group = {scheme->group[0], scheme->group[1]}};
  const test_layout outputs = place_matrix(which->out_at, tokens, which->n);
  nbk_matmul_plan plan = {
      .tokens = tokens,
      .rows = (int32_t)which->n,
      .columns = (int32_t)which->k,
      .out = placed(true, which->out, outputs),
      .x = placed(true, which->x, place_matrix(which->x_at, tokens, which->k)),
      .residual = placed(which->flags & (RESIDUAL | ACCUMULATE),
                         which->flags & ACCUMULATE ? which->out : which->rest, outputs),
      .norm = placed(which->flags & NORM, which->rest, place_vector(which->rest_at, which->k)),
      .matrices = which->flags & UP ? 2 : 1,
      .batch = 1,
      .weight_rows = (int32_t)which->n};
  nbk_matrix *matrix = &plan.matrix[0];
  if (in_place) {
    matrix->codes =
        placed(true, in.codes.dtype, place_matrix(which->weight_at, which->n, which->k));
    matrix->quantized.parts[NBK_PART_SCALES].format = nbk_format_of(scheme->scales);
    matrix->quantized.axes[0].groups = groups;
    matrix->quantized.axes[1].group = scheme->group[0];
    matrix->quantized.axes[1].groups = row_groups;
  } else {
    matrix->packed_tiles = &somewhere;
  }
  plan.matrix[1] = *matrix;
  cr_assert_eq(nbk_choose_weight_layout("test", &in, in_place, &plan.layout), NBK_OK);
  if (scheme->pack_flags & NBK_PACK_MANY_ROWS) nbk_suit_many_rows(&plan.layout);
  return plan;
}

// Each is a set of bits.
typedef struct coverage {
  unsigned kernels[NBK_SLIM_FORMATS];  // 2 * warp_tile + whether x is f16.
  unsigned tokens;
  unsigned splits;
  unsigned activations[2];   // Alone, and gated.
  unsigned streamed_wraps;   // Of formats.
  unsigned partial_k_iters;  // Of formats.
  // Of warp tiles.
  unsigned resident_wraps;
  unsigned streamed_tiles;  // That wrap.
  unsigned partial_row_tiles;
  unsigned biases;
  unsigned tensor_scales;
  // Of dtypes.
  unsigned short_norms;
  unsigned general_norms;
  unsigned residuals[2];             // Apart, and in place.
  unsigned outputs[NBK_SLIM_TILES];  // For each warp tile.
  unsigned spare_blocks;             // Without a residual, and with one.
} coverage;

static unsigned bit_of(nbk_dtype dtype) { return dtype == NBK_F32 ? 1 : dtype == NBK_F16 ? 2 : 4; }

static void add(coverage *seen, const matmul_case *which, const nbk_matmul_plan *plan,
                const nbk_matmul_config *config, const nbk_resources *card) {
  const nbk_slim_format format = nbk_slim_format_of(plan);
  const unsigned warp_tile = 1U << config->warp_tile;
  const bool wraps = config->k_iters > config->stages;
  const bool is_short = plan->tokens == 1 && which->k <= 4096 && config->warps >= NBK_RMS_PARTIALS;
  const int64_t blocks = config->grid.row_blocks;
  seen->kernels[format] |= 1U << (2 * config->warp_tile + (which->x == NBK_F16));
  seen->tokens |= 1U << (plan->tokens - 1);
  seen->splits |= (unsigned)plan->layout.splits;
  seen->activations[plan->matrices - 1] |= 1U << which->activation;
  seen->outputs[config->warp_tile] |= bit_of(which->out);
  if (wraps && !config->has_resident_x) seen->streamed_wraps |= 1U << format;
  if (wraps && !config->has_resident_x) seen->streamed_tiles |= warp_tile;
  if (wraps && config->has_resident_x) seen->resident_wraps |= warp_tile;
  if (plan->layout.k_tiles % plan->layout.splits) seen->partial_k_iters |= 1U << format;
  if (which->n % NBK_TILE) seen->partial_row_tiles |= warp_tile;
  if (which->flags & BIAS) seen->biases |= warp_tile;
  if (weight_scheme_named(which->scheme)->tensor_scale) seen->tensor_scales |= warp_tile;
  if (config->fuses_norm && is_short) seen->short_norms |= bit_of(plan->norm.dtype);
  if (config->fuses_norm && !is_short) seen->general_norms |= bit_of(plan->norm.dtype);
  if (plan->residual.data)
    seen->residuals[(which->flags & ACCUMULATE) != 0] |= bit_of(plan->residual.dtype);
  if (blocks >= 100 && blocks < card->multiprocessors)
    seen->spare_blocks |= plan->residual.data ? 2 : 1;
}

static coverage cover(const nbk_resources *card) {
  coverage seen = {0};
  slim_case next;
  for (int i = 0; find_slim_case(i, &next); ++i) {
    const nbk_matmul_plan whole = plan_of(&next.whole, next.whole.m);
    cr_expect_eq(nbk_choose_slim_config(&whole, card).warps, 0, "case %d has no other kernel", i);
    for (int j = 0; j < SLIM_BATCHES; ++j) {
      const nbk_matmul_plan plan = plan_of(&next.whole, next.batches[j]);
      const nbk_matmul_config config = nbk_choose_slim_config(&plan, card);
      if (config.warps > 0) add(&seen, &next.whole, &plan, &config, card);
      if (card == &h100 && j == 0) cr_expect_gt(config.warps, 0, "case %d is not taken", i);
    }
  }
  return seen;
}

#define EXPECT_BITS(got, wanted) \
  cr_expect_eq(got, wanted, "%s is %#x, not %#x", #got, got, (unsigned)(wanted))

Test(matmul_config, the_gpu_tests_reach_every_path_of_the_slim_kernel_on_an_h100) {
  const coverage seen = cover(&h100);
  const unsigned formats = (1U << NBK_SLIM_FORMATS) - 1;
  const unsigned activations = (2U << NBK_ACTIVATION_SOFT_CAP) - 1;
  // Packed e4m3 has so few splits that 132 multiprocessors never need two tiles for a warp.
  for (int format = 0; format < NBK_SLIM_FORMATS; ++format)
    EXPECT_BITS(seen.kernels[format], format == NBK_SLIM_E4M3 ? 0x33 : 0x3F);
  EXPECT_BITS(cover(&h100_pcie).kernels[NBK_SLIM_E4M3], 0x3F);
  EXPECT_BITS(seen.tokens, 0xFFFF);
  EXPECT_BITS(seen.splits, 1 | 2 | 4 | 8);
  EXPECT_BITS(seen.activations[0], activations - (1U << NBK_ACTIVATION_SWIGLU_OAI));
  EXPECT_BITS(seen.activations[1], activations - (1U << NBK_ACTIVATION_SOFT_CAP));
  EXPECT_BITS(seen.streamed_wraps, formats);
  EXPECT_BITS(seen.partial_k_iters, formats);
  EXPECT_BITS(seen.resident_wraps, 3);
  EXPECT_BITS(seen.partial_row_tiles, 7);
  EXPECT_BITS(seen.streamed_tiles, 7);
  EXPECT_BITS(seen.biases, 7);
  EXPECT_BITS(seen.tensor_scales, 7);
  EXPECT_BITS(seen.short_norms, 7);
  EXPECT_BITS(seen.general_norms, 7);
  EXPECT_BITS(seen.spare_blocks, 3);
  for (int i = 0; i < 2; ++i) EXPECT_BITS(seen.residuals[i], 7);
  for (int i = 0; i < NBK_SLIM_TILES; ++i) EXPECT_BITS(seen.outputs[i], 7);
}
