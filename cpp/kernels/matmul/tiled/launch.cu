// Configures a tiled kernel for a plan, and launches it.
#include "cpp/kernels/common/weight/packed_tile.cuh"
#include "cpp/kernels/matmul/tiled/params.cuh"

namespace nbk::matmul::tiled {
namespace {

Kind kind_of(const nbk_matmul_plan &plan) {
  if (plan.x.dtype == NBK_F8_E4M3) return Kind::kFp8;
  const int bits = nbk_codec_bits(plan.layout.codec);
  return bits == 16 ? Kind::kPlain : bits == 8 ? Kind::kBytes : Kind::kNibbles;
}

bool is_aligned_f32(nbk_dtype dtype, const void *data) {
  return dtype == NBK_F32 && reinterpret_cast<uintptr_t>(data) % 4 == 0;
}

nbk_status map_x(const nbk_matmul_plan &plan, nbk_queue queue, Params &params) {
  const nbk_rows &x = params.input.x;
  const int size = nbk_dtype_bits(x.dtype) / 8;
  const int64_t width = nbk_round_up(int64_t{params.input.columns} * size, 16);
  const auto as_size = [](int64_t value) { return static_cast<uint64_t>(value); };
  const int tokens =
      params.config.grid.tokens / (params.config.multicast == NBK_MULTICAST_X ? 2 : 1);
  const nbk_boxed_tensor tensor = {
      x.data,
      size,
      3,
      {as_size(params.input.columns), as_size(plan.tokens), as_size(plan.batch)},
      {as_size(plan.tokens > 1 ? x.row_bytes : width),
       as_size(plan.batch > 1 ? plan.steps.x : width)},
      {static_cast<uint32_t>(kTileRowBytes / size), static_cast<uint32_t>(tokens), 1},
      kTileRowBytes};
  params.has_x_map = true;
  return nbk_runtime_tensor_map(queue, &tensor, &params.x_map);
}

}  // namespace

// The mma.sync kernel may have been compiled for an older card, whose codecs need more room.
bool supports(const Kernels &kernels, const nbk_matmul_plan &plan, const nbk_gpu &gpu) {
  const nbk_resources resources = {gpu.multiprocessors, gpu.shared_bytes,
                                   kernels.has_wgmma ? 90 : 80};
  return nbk_prefers_tiled(&plan, &resources, kernels.has_wgmma);
}

nbk_status run(const Kernels &kernels, const nbk_matmul_plan &plan,
               const nbk_launch_context &context) {
  const nbk_queue queue = context.queue;
  const Kind kind = kind_of(plan);
  nbk_resources resources;
  NBK_TRY(find_resources(queue, kernels.find(plan.x.dtype, kind, NBK_MMA_SYNC_TILE_TOKENS),
                         NBK_FAVOUR_SHARED, &resources));
  const nbk_tiled_config config = nbk_choose_tiled_config(&plan, &resources, kernels.has_wgmma);
  const Kernel<Params> kernel = kernels.find(plan.x.dtype, kind, config.grid.tokens);
  NBK_TRY(find_resources(queue, kernel, NBK_FAVOUR_SHARED, &resources));

  Params params = {};
  NBK_TRY(make_params(plan, queue, resources.architecture, kGroupWarps * NBK_TILE / plan.matrices,
                      params));
  params.config = config;
  params.scheduler = BandScheduler(plan, config);
  params.steps = plan.steps;
  params.x_scales = plan.x_scales;
  params.x_group = Divisor(nbk_max(plan.x_group, 1));
  params.scales_vary_along_k = kind == Kind::kFp8 && plan.x_group < plan.columns;
  params.has_f32_scales =
      kind != Kind::kFp8 || is_aligned_f32(plan.x_scales.dtype, plan.x_scales.data);
  for (int i = 0; i < plan.matrices && !params.is_packed && !params.scales_at_end; ++i) {
    const nbk_part &scales = params.matrix[i].scales.part;
    params.scales_vary_along_k |= plan.matrix[i].quantized.axes[0].groups > 1;
    params.has_f32_scales &= is_aligned_f32(scales.format.dtype, scales.data);
  }
  if (needs_prepared_x(plan)) NBK_TRY(prepare_x(plan, context, params));
  if (resources.architecture >= 90 && plan.columns > 0 && nbk_can_map_x(&plan))
    NBK_TRY(map_x(plan, queue, params));
  return launch(context, kernel, config.blocks, kThreads, params, config.shared_bytes,
                config.multicast ? 2 : 1);
}

nbk_status load(const Kernels &kernels, nbk_queue queue) {
  nbk_resources resources;
  for (int tokens = NBK_FEWEST_TILE_TOKENS; tokens <= NBK_MOST_TILE_TOKENS; tokens *= 2) {
    NBK_TRY(find_resources(queue, kernels.find(NBK_F8_E4M3, Kind::kFp8, tokens), NBK_FAVOUR_SHARED,
                           &resources));
    for (const Kind kind : {Kind::kPlain, Kind::kNibbles, Kind::kBytes}) {
      for (const nbk_dtype x : {NBK_F16, NBK_BF16})
        NBK_TRY(
            find_resources(queue, kernels.find(x, kind, tokens), NBK_FAVOUR_SHARED, &resources));
    }
  }
  return NBK_OK;
}

}  // namespace nbk::matmul::tiled
