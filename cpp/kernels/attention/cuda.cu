// Chooses the attention kernel for a plan, and launches it and the one that combines its chunks.
#include "cpp/kernels/attention/job.cuh"

namespace nbk::attention {
namespace {

Codec codec_for(nbk_dtype dtype) {
  switch (dtype) {
    case NBK_BF16: return Codec::kBf16;
    case NBK_F16: return Codec::kF16;
    case NBK_F8_E4M3: return Codec::kE4m3;
    case NBK_F8_E5M2: return Codec::kE5m2;
    case NBK_I8: return Codec::kInt8;
    default: return Codec::kInt4;
  }
}

Array array_of(const nbk_strided &view) {
  const nbk_part &part = view.part;
  const auto bytes = [&](int64_t elements) { return elements * part.format.bits / 8; };
  Array array = {};
  array.is_aligned = true;
  if (!part.data) return array;
  array.data = part.data + bytes(part.start);
  array.page_step = bytes(view.steps[0]);
  array.token_step = bytes(view.steps[1]);
  array.head_step = bytes(view.steps[2]);
  array.group_step = bytes(part.step);
  array.dtype = part.format.dtype;
  array.element_bytes = part.format.bits / 8;
  array.is_aligned = reinterpret_cast<uintptr_t>(part.data) % nbk_max(array.element_bytes, 1) == 0;
  return array;
}

bool is_run(const nbk_strided &view, int groups) {
  const int bytes = groups * view.part.format.bits / 8;
  return !view.part.data || (bytes <= 8 && nbk_rows_align(&view, bytes));
}

Side side_of(const nbk_cache_layout &cache) {
  const nbk_format format = cache.data.part.format;
  Side side = {};
  side.codes = array_of(cache.data);
  side.scales = array_of(cache.scales);
  side.zero_points = array_of(cache.zero_points);
  side.codec = codec_for(format.dtype);
  side.head_bytes = static_cast<int>(cache.head_size) * format.bits / 8;
  side.codes.is_aligned = side.head_bytes % 16 == 0 && nbk_rows_align(&cache.data, 16);
  side.codes.has_words = nbk_rows_align(&cache.data, 4);
  side.groups = static_cast<int>(cache.groups);
  side.has_runs = (side.groups == 2 || side.groups == kRunGroups) &&
                  is_run(cache.scales, side.groups) && is_run(cache.zero_points, side.groups);
  side.group_reciprocal = nbk_parts(1 << 16, static_cast<uint32_t>(cache.group / kOctet));
  if (format.kind == NBK_KIND_SIGNED) {
    side.flip = format.bits == 8 ? 0x80808080U : 0x88888888U;
    side.bias = static_cast<float>(1 << (format.bits - 1));
  }
  return side;
}

Job job_of(const nbk_attention_plan &plan, void *workspace) {
  Job job = {};
  job.plan = plan;
  job.sides[0] = side_of(plan.k);
  job.sides[1] = side_of(plan.v);
  job.room = nbk_find_partial_room(&plan);
  if (job.room.partials) {
    const uintptr_t skip = -reinterpret_cast<uintptr_t>(workspace) % NBK_PARTIAL_ALIGNMENT;
    job.partial_sums = reinterpret_cast<float *>(static_cast<uint8_t *>(workspace) + skip);
    job.partial_scales =
        reinterpret_cast<float2 *>(job.partial_sums + job.room.partials * plan.v.head_size);
    job.discards_partials = plan.v.head_size % kLineFloats == 0 &&
                            plan.tokens * plan.query_heads >= NBK_DISCARDING_ROWS;
  }
  job.page_size = Divisor(nbk_min(plan.k.page_size, NBK_MOST_ATTENDED));
  job.ratio = Divisor(plan.ratio);
  job.heads = Divisor(plan.k.heads);
  job.cap = plan.soft_cap * kLog2E;
  job.missing_score = plan.table.faults.poisons ? NAN : -INFINITY;
  job.inverse_cap = plan.soft_cap != 0 ? 1 / job.cap : 0;
  const nbk_part &pages = plan.table.pages.part;
  job.has_plain_table = pages.format.bits == 32 && (pages.step == 1 || plan.table.entries == 1) &&
                        reinterpret_cast<uintptr_t>(pages.data) % 4 == 0;
  job.has_aligned_q = nbk_rows_align(&plan.q, 16);
  job.has_aligned_out = nbk_rows_align(&plan.out, plan.out.part.format.bits / 2);
  return job;
}

CompiledList variants_for(int head_size) {
  if (head_size == 64) return compiled_variants<64>();
  return head_size == 128 ? compiled_variants<128>() : compiled_variants<256>();
}

// Only a guess for ragged queries, which either kind of kernel gives the same bits.
bool expects_many_rows(const nbk_attention_plan &plan) {
  if (plan.tokens_each) return plan.tokens_each * plan.ratio > kRowTile;
  return plan.tokens > plan.table.batch || plan.ratio > kRowTile;
}

// The scales of a tile come through L1, which holds few of them when shared memory has all it can.
nbk_status find_resources(nbk_queue queue, const Compiled &variant, nbk_resources *card) {
  return nbk_runtime_resources(queue, reinterpret_cast<const void *>(variant.kernel), NBK_FAVOUR_L1,
                               card);
}

bool can_run(const Compiled &variant, const Job &job) {
  if (variant.keys == Codec::kAny) return true;
  if (variant.rows > kRowTile && !expects_many_rows(job.plan)) return false;
  if (variant.keys == Codec::kBf16 && job.plan.q.part.format.dtype != NBK_BF16) return false;
  for (const Side &side : job.sides) {
    if (side.codec != (&side == job.sides ? variant.keys : variant.values)) return false;
    if (side.groups > 1 && !variant.is_grouped) return false;
    if (!side.codes.is_aligned || !side.scales.is_aligned || !side.zero_points.is_aligned)
      return false;
  }
  return true;
}

// Lays out a warp's shared memory for a card with that much, and returns how many blocks fit.
int lay_out(Job &job, const Compiled &variant, int shared_bytes) {
  constexpr int kReserved = 1024;  // By the driver, for each block.
  constexpr int kMostLevels = 16 * kLegRounds;
  // Many groups make for shorter legs, so that their levels fit.
  const int groups = job.sides[0].groups + job.sides[1].groups;
  job.leg_rounds = std::min(kMostLevels / groups, kLegRounds);
  job.levels_step = job.leg_rounds * kTile * 4 + (variant.is_grouped ? 32 : 0);  // Shifts banks.
  job.sides[0].levels_at = variant.levels_at;
  job.sides[1].levels_at = variant.levels_at + job.sides[0].groups * job.levels_step;
  const bool has_levels = variant.is_grouped || is_integer(variant.values);
  job.stages_at = static_cast<int>(
      nbk_round_up(variant.levels_at + (has_levels ? groups * job.levels_step : 0), 128));
  job.warp_bytes = job.stages_at + variant.stages_bytes;
  for (int blocks = variant.blocks_per_sm; blocks > 0; --blocks) {
    // The kernel that combines chunks should find room beside them.
    const int each =
        blocks == 1 ? shared_bytes - kReserved : (shared_bytes - kReserved) / blocks - kReserved;
    if (variant.warps_at + kWarps * job.warp_bytes <= each) return blocks;
  }
  return 0;
}

int64_t most_units(const Job &job, int rows) {
  const nbk_attention_plan &plan = job.plan;
  const int64_t row_blocks =
      plan.tokens_each
          ? plan.table.batch * nbk_div_ceil(int64_t{plan.tokens_each} * plan.ratio, rows)
          : plan.table.batch + int64_t{plan.tokens} * plan.ratio / rows;
  return nbk_min(row_blocks, INT32_MAX) * plan.k.heads * job.room.most_chunks;
}

}  // namespace
}  // namespace nbk::attention

nbk_status nbk_attention_cuda(const nbk_attention_plan *plan, const nbk_site *site) {
  using namespace nbk::attention;
  int head_size = 64;
  while (head_size < nbk_max(plan->k.head_size, plan->v.head_size)) head_size *= 2;
  Job job = job_of(*plan, site->workspace);
  const CompiledList list = variants_for(head_size);
  const Compiled *variant = list.begin;
  int64_t blocks = 0;
  for (; variant != list.end; ++variant) {
    if (!can_run(*variant, job)) continue;
    nbk_resources card;
    NBK_TRY(find_resources(site->queue, *variant, &card));
    blocks = int64_t{card.multiprocessors} * lay_out(job, *variant, card.shared_bytes);
    if (blocks) break;
  }
  if (!blocks)
    return NBK_FAIL(NBK_UNSUPPORTED, site->queue.op, "the GPU has too little shared memory");
  blocks = nbk_max(nbk_min(blocks, most_units(job, variant->rows)), 1);
  NBK_TRY(nbk::launch(*site, variant->kernel, blocks, kThreads, job,
                      variant->warps_at + kWarps * job.warp_bytes));
  if (job.room.most_chunks == 1 && plan->tokens_each) return NBK_OK;
  return launch_combine(job, *site);
}

nbk_status nbk_attention_cuda_load(nbk_queue queue) {
  using namespace nbk::attention;
  for (int head_size = 64; head_size <= NBK_LARGEST_HEAD; head_size *= 2) {
    const CompiledList list = variants_for(head_size);
    for (const Compiled *variant = list.begin; variant != list.end; ++variant) {
      nbk_resources resources;
      NBK_TRY(find_resources(queue, *variant, &resources));
    }
  }
  return load_combine(queue);
}
