// Chooses among the compiled decode kernels, and launches one.
#include "cpp/kernels/attention/decode/params.cuh"
#include "cpp/kernels/attention/decode/variant.cuh"

namespace nbk::attention::decode {
namespace {

KernelList kernels_for(int head_size) {
  if (head_size == 64) return compiled_kernels<64>();
  return head_size == 128 ? compiled_kernels<128>() : compiled_kernels<256>();
}

// Only a guess for ragged queries, which either kind of kernel gives the same bits.
bool expects_many_rows(const nbk_attention_plan &plan) {
  if (plan.tokens_each) return plan.tokens_each * plan.gqa_ratio > kRowTile;
  return plan.tokens > plan.table.batch || plan.gqa_ratio > kRowTile;
}

// The scales of a tile come through L1, which holds few of them when shared memory has all it can.
constexpr nbk_favour kFavour = NBK_FAVOUR_L1;

bool serves(const CompiledKernel &compiled, const Params &params) {
  if (compiled.keys == Codec::kAny) return true;
  if (compiled.rows > kRowTile && !expects_many_rows(params.plan)) return false;
  if (compiled.keys == Codec::kBf16 && params.plan.q.part.format.dtype != NBK_BF16) return false;
  for (const KvOperand &operand : params.kv) {
    if (operand.codec != (&operand == params.kv ? compiled.keys : compiled.values)) return false;
    if (operand.groups > 1 && !compiled.is_grouped) return false;
    if (!operand.codes.is_aligned || !operand.scales.is_aligned || !operand.zero_points.is_aligned)
      return false;
  }
  return true;
}

// Lays out a warp's shared memory for a card with that much, and returns how many blocks fit.
int lay_out(Params &params, const CompiledKernel &compiled, int shared_bytes) {
  constexpr int kReserved = 1024;  // By the driver, for each block.
  constexpr int kMostQuantParams = 16 * kWindowIters;
  // Many groups make for shorter prefetch windows, so that their quant params fit.
  const int groups = params.kv[0].groups + params.kv[1].groups;
  params.window_iters = std::min(kMostQuantParams / groups, kWindowIters);
  params.quant_params_step =
      params.window_iters * kTile * 4 + (compiled.is_grouped ? 32 : 0);  // Shifts banks.
  params.quant_params_at[0] = compiled.quant_params_at;
  params.quant_params_at[1] =
      compiled.quant_params_at + params.kv[0].groups * params.quant_params_step;
  const bool has_quant_params = compiled.is_grouped || is_integer(compiled.values);
  params.stages_at = static_cast<int>(nbk_round_up(
      compiled.quant_params_at + (has_quant_params ? groups * params.quant_params_step : 0), 128));
  params.warp_bytes = params.stages_at + compiled.stages_bytes;
  for (int blocks = compiled.blocks_per_sm; blocks > 0; --blocks) {
    // The kernel that merges splits should find room beside them.
    const int each =
        blocks == 1 ? shared_bytes - kReserved : (shared_bytes - kReserved) / blocks - kReserved;
    if (compiled.warps_at + kWarps * params.warp_bytes <= each) return blocks;
  }
  return 0;
}

int64_t most_work_tiles(const Params &params, int rows) {
  const nbk_attention_plan &plan = params.plan;
  const int64_t row_blocks =
      plan.tokens_each
          ? plan.table.batch * nbk_div_ceil(int64_t{plan.tokens_each} * plan.gqa_ratio, rows)
          : plan.table.batch + int64_t{plan.tokens} * plan.gqa_ratio / rows;
  return nbk_min(row_blocks, INT32_MAX) * plan.k.heads * params.room.most_splits;
}

nbk_status run(const nbk_attention_plan &plan, const nbk_launch_context &context) {
  int head_size = 64;
  while (head_size < nbk_max(plan.k.head_size, plan.v.head_size)) head_size *= 2;
  Params params = {};
  static_cast<attention::Params &>(params) = make_params(plan, context.workspace);
  const KernelList list = kernels_for(head_size);
  const CompiledKernel *compiled = list.begin;
  int64_t blocks = 0;
  for (; compiled != list.end; ++compiled) {
    if (!serves(*compiled, params)) continue;
    nbk_resources card;
    NBK_TRY(find_resources(context.queue, compiled->kernel, kFavour, &card));
    blocks = int64_t{card.multiprocessors} * lay_out(params, *compiled, card.shared_bytes);
    if (blocks) break;
  }
  if (!blocks)
    return NBK_FAIL(NBK_UNSUPPORTED, context.queue.op, "the GPU has too little shared memory");
  blocks = nbk_max(nbk_min(blocks, most_work_tiles(params, compiled->rows)), 1);
  NBK_TRY(launch(context, compiled->kernel, blocks, kThreads, params,
                 compiled->warps_at + kWarps * params.warp_bytes));
  return launch_merge_splits(params, context);
}

nbk_status load(nbk_queue queue) {
  for (int head_size = 64; head_size <= NBK_LARGEST_HEAD; head_size *= 2) {
    const KernelList list = kernels_for(head_size);
    for (const CompiledKernel *compiled = list.begin; compiled != list.end; ++compiled) {
      nbk_resources resources;
      NBK_TRY(find_resources(queue, compiled->kernel, kFavour, &resources));
    }
  }
  return NBK_OK;
}

}  // namespace

const Variant<nbk_attention_plan> kVariant = {supports_all, run, load};

}  // namespace nbk::attention::decode
