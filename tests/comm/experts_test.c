// The splits that docs/multi-gpu.md gives for a stack of experts: the ranks' outputs from their own
// shards must add up to that of the whole layer.
#include <float.h>
#include <math.h>

#include "cpp/comm/move.h"
#include "cpp/comm/schedule.h"
#include "tests/comm/transfers.h"
#include "tests/support/tolerances.h"

enum {
  EXPERTS = 5,
  HIDDEN = 64,
  GROUP = 32,
  WIDTH = 5 * GROUP,
  TOKENS = 4,
  CHOICES = 3,
  RANKS = 3
};

typedef struct scheme {
  nbk_dtype codes;
  nbk_dtype scales;
} scheme;

typedef struct layer {
  nbk_stack_part part;  // NBK_STACK_GATE if the gate and up are apart.
  nbk_quantized gate;   // Or both.
  nbk_quantized up;
  nbk_quantized down;
  int32_t first_expert;
} layer;

// All views of a case are in here, and start as zeros.
static _Alignas(16) uint8_t arena[1 << 22];
static size_t arena_used;

static nbk_view create(nbk_dtype dtype, int32_t rank, const int64_t *shape) {
  nbk_view view;
  REQUIRE_OK(nbk_view_init(&view, arena + arena_used, dtype, nbk_cpu(), rank, shape, NULL));
  arena_used += (size_t)nbk_round_up(nbk_view_bytes(&view), 16);
  REQUIRE(arena_used <= sizeof arena, "the arena is full");
  return view;
}

static nbk_view random_floats(nbk_dtype dtype, int32_t rank, const int64_t *shape) {
  const nbk_view view = create(dtype, rank, shape);
  const nbk_fill_options seed = {.struct_size = sizeof seed, .seed = arena_used};
  REQUIRE_OK(nbk_fill_normal(NULL, &view, 0, 0.25, &seed));
  return view;
}

static nbk_quantized random_stack(scheme how, int64_t rows, int64_t columns) {
  const nbk_view values = random_floats(NBK_BF16, 3, (int64_t[]){EXPERTS, rows, columns});
  if (!how.scales) return (nbk_quantized){sizeof(nbk_quantized), .codes = values};
  const nbk_quantized stack = {
      sizeof stack, .group = {1, 1, GROUP}, .codes = create(how.codes, 3, values.shape),
      .scales = create(how.scales, 3, (int64_t[]){EXPERTS, rows, columns / GROUP})};
  REQUIRE_OK(nbk_quantize(NULL, &stack, &values, NULL));
  return stack;
}

// Follows the schedule of a scatter whose root is the rank itself, for its own pieces.
static nbk_quantized shard_of(const nbk_quantized *whole, nbk_split split, int32_t rank,
                              nbk_shard_range *ranges) {
  split.struct_size = sizeof split;
  nbk_quantized shard = {.struct_size = sizeof shard};
  REQUIRE_OK(nbk_shard_describe(&shard, ranges, whole, &split, rank, RANKS));
  shard.codes = create(shard.codes.dtype, 3, shard.codes.shape);
  if (shard.scales.dtype) shard.scales = create(shard.scales.dtype, 3, shard.scales.shape);
  nbk_quantized out = shard;
  out.codes.device = out.scales.device = nbk_cuda(0);
  const nbk_comm_call call = {NBK_SCATTER, rank, rank, RANKS, .chunk_bytes = 1024};
  nbk_exec exec = nbk_exec_on(NULL);
  exec.workspace_bytes = nbk_slots_bytes(RANKS, call.chunk_bytes);
  exec.workspace = create(NBK_U8, 1, (int64_t[]){(int64_t)exec.workspace_bytes}).data;
  nbk_comm_plan plan;
  REQUIRE_OK(nbk_plan_transfer(&call, &exec, &out, whole, &split, &plan));
  for (nbk_round round = {0}; nbk_next_round(&plan, &round);) {
    nbk_piece piece = nbk_piece_of(&plan, round, rank);
    piece.out.device = nbk_cpu();
    if (piece.bytes > 0) REQUIRE_OK(nbk_move(NULL, &piece.out, &piece.in));
  }
  return shard;
}

static layer by_expert(const layer *whole, int32_t rank) {
  static const int64_t sizes[RANKS] = {1, 3, 1};
  const nbk_split split = {.axis = 0, .sizes = sizes};
  nbk_shard_range own;
  layer shard = {whole->part, .gate = shard_of(&whole->gate, split, rank, &own)};
  if (whole->part == NBK_STACK_GATE) shard.up = shard_of(&whole->up, split, rank, NULL);
  shard.down = shard_of(&whole->down, split, rank, NULL);
  shard.first_expert = (int32_t)own.start;
  return shard;
}

static layer by_width(const layer *whole, int32_t rank) {
  nbk_split rows = {.axis = 1, .alignment = GROUP};
  if (whole->part == NBK_STACK_INTERLEAVED) rows.alignment *= 2;
  if (whole->part == NBK_STACK_JOINED) {
    rows.section_count = 2;
    rows.sections[0] = rows.sections[1] = WIDTH;
  }
  layer shard = {whole->part, .gate = shard_of(&whole->gate, rows, rank, NULL)};
  if (whole->part == NBK_STACK_GATE) shard.up = shard_of(&whole->up, rows, rank, NULL);
  shard.down = shard_of(&whole->down, (nbk_split){.axis = 2, .alignment = GROUP}, rank, NULL);
  return shard;
}

static nbk_stack pack(const nbk_quantized *in, nbk_stack_part part) {
  const nbk_stack_options options = {sizeof options, .part = part};
  uint64_t bytes;
  nbk_stack stack;
  REQUIRE_OK(nbk_stack_size(&bytes, in->codes.shape[0], in, nbk_cpu(), &options));
  const nbk_view buffer = create(NBK_U8, 1, (int64_t[]){(int64_t)bytes});
  REQUIRE_OK(nbk_stack_init(&stack, &buffer, in->codes.shape[0], in, &options));
  REQUIRE_OK(nbk_stack_pack(NULL, &stack, 0, in, &options));
  return stack;
}

static void add_output(const layer *self, const nbk_view *out, const nbk_view *x,
                       const nbk_view *weights) {
  static const int32_t chosen[TOKENS][CHOICES] = {{0, 1, 4}, {3, 2, 1}, {4, 0, 2}, {2, 3, 0}};
  nbk_view ids;
  REQUIRE_OK(nbk_view_init(&ids, chosen, NBK_I32, nbk_cpu(), 2, weights->shape, NULL));
  const nbk_stack up = pack(&self->gate, self->part);
  const nbk_stack_options as_up = {sizeof as_up, .part = NBK_STACK_UP};
  if (self->part == NBK_STACK_GATE) REQUIRE_OK(nbk_stack_pack(NULL, &up, 0, &self->up, &as_up));
  const nbk_stack down = pack(&self->down, NBK_STACK_WHOLE);
  const nbk_moe_options options = {sizeof options, .residual = out,
                                   .activation = NBK_ACTIVATION_SILU,
                                   .first_expert = self->first_expert, .all_experts = EXPERTS};
  nbk_exec exec = nbk_exec_on(NULL);
  REQUIRE_OK(nbk_moe_workspace(&exec.workspace_bytes, TOKENS, CHOICES, &up, &down, &options));
  exec.workspace = create(NBK_U8, 1, (int64_t[]){(int64_t)exec.workspace_bytes}).data;
  REQUIRE_OK(nbk_moe(&exec, out, x, &ids, weights, &up, &down, &options));
}

static void check(scheme how, nbk_stack_part part, layer (*split)(const layer *, int32_t)) {
  memset(arena, 0, arena_used);
  arena_used = 0;
  layer whole = {part,
                 .gate = random_stack(how, part == NBK_STACK_GATE ? WIDTH : 2 * WIDTH, HIDDEN)};
  if (part == NBK_STACK_GATE) whole.up = random_stack(how, WIDTH, HIDDEN);
  whole.down = random_stack(how, HIDDEN, WIDTH);
  const nbk_view x = random_floats(NBK_BF16, 2, (int64_t[]){TOKENS, HIDDEN});
  const nbk_view weights = random_floats(NBK_F32, 2, (int64_t[]){TOKENS, CHOICES});
  const nbk_view wanted = create(NBK_F32, 2, x.shape);
  const nbk_view sum = create(NBK_F32, 2, x.shape);
  add_output(&whole, &wanted, &x, &weights);
  for (int32_t rank = 0; rank < RANKS; ++rank) {
    const layer shard = split(&whole, rank);
    add_output(&shard, &sum, &x, &weights);
  }
  double errors = 0;
  double squares = 0;
  for (int i = 0; i < TOKENS * HIDDEN; ++i) {
    errors += pow(((const float *)sum.data)[i] - ((const float *)wanted.data)[i], 2);
    squares += pow(((const float *)wanted.data)[i], 2);
  }
  // Only the order of the last f32 sums differs.
  const double error = sqrt(errors / squares);
  EXPECT(error <= MATMUL_SUM_EPSILONS(WIDTH) * FLT_EPSILON, "%s, part %d: the sum is off by %g",
         nbk_dtype_name(how.codes), part, error);
}

static void check_all(layer (*split)(const layer *, int32_t)) {
  const scheme schemes[] = {{.codes = NBK_BF16}, {NBK_I4, NBK_BF16}, {NBK_F4_E2M1, NBK_F8_E8M0}};
  const nbk_stack_part parts[] = {NBK_STACK_GATE, NBK_STACK_JOINED, NBK_STACK_INTERLEAVED};
  for (int i = 0; i < COUNT_OF(schemes) * COUNT_OF(parts); ++i)
    check(schemes[i / COUNT_OF(parts)], parts[i % COUNT_OF(parts)], split);
}

Test(shard, of_experts_by_expert) { check_all(by_expert); }
Test(shard, of_experts_by_width) { check_all(by_width); }
