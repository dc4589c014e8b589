// The tiled kernel for few rows of the largest heads, such as MLA's decode step. It multiplies on
// mma.sync, since wgmma's 64 rows would be mostly padding.
#include "cpp/kernels/attention/sm90a/roles.cuh"
#include "cpp/kernels/attention/sm90a/variant.cuh"
#include "cpp/kernels/attention/tiled/kernel.cuh"

namespace nbk::attention::sm90a {
namespace {

// See MmaSyncTile for what each member does.
struct NarrowTile : Roles {
  using Shape = attention::Shape<NBK_LARGEST_KEY, NBK_LARGEST_VALUE>;
  static constexpr int kWarps = 4;
  static constexpr int kGroupWarps = 1;
  static constexpr int kParts = 4;
  static constexpr bool kHasScorers = true;
  static constexpr tiled::Home kTotals = tiled::Home::kRegisters;
  static constexpr bool kOverlaps = false;
  static constexpr int kTile = Shape::kTile;
  static constexpr int kColumns = Shape::kValue / kParts;

  template <nbk_dtype kHalf>
  __device__ __forceinline__ static void multiply_values(float (&sums)[kColumns / 2],
                                                         const uint32_t (&weights)[kTile / 16][4],
                                                         uint32_t values) {
    tiled::ValueTile<kTile, kColumns, kHalf>::multiply(sums, weights, values);
    fence();
  }
};

tiled::CompiledKernel find(int) { return tiled::compile<NarrowTile>(); }

// Each 16 rows read the cache again, which costs nothing while multiprocessors would be idle.
bool is_quicker(const Params &params, const nbk_gpu &gpu) {
  const nbk_attention_plan &plan = params.plan;
  const int of_ragged = plan.tokens <= plan.table.batch ? 1 : plan.tokens;
  const int queries =
      nbk_min(plan.tokens_each ? plan.tokens_each : of_ragged, params.share.most_queries);
  const int64_t row_blocks = nbk_div_ceil(int64_t{queries} * plan.gqa_ratio, tiled::kWarpRows);
  const int unit = 1 << nbk_segment_shift(&plan, plan.longest - 1);
  const int64_t runs = nbk_min(nbk_div_ceil(plan.longest, unit), params.most_segments);
  return row_blocks == 1 ||
         row_blocks * plan.k.heads <= gpu.multiprocessors / nbk_max(runs * plan.table.batch, 1);
}

bool supports(const Params &params, const nbk_gpu &gpu) {
  return params.key_size == NBK_LARGEST_KEY && params.kv[0].is_bf16 && params.kv[1].is_bf16 &&
         params.query_terms == 1 && params.has_aligned_q && is_quicker(params, gpu);
}

}  // namespace

constexpr Variant<Params> kNarrowVariant = tiled::variant_of<find>(90, supports);

}  // namespace nbk::attention::sm90a
