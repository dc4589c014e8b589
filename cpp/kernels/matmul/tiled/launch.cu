// Configures a tiled kernel for a plan, and launches it.
#include "cpp/kernels/common/weight/packed_tile.cuh"
#include "cpp/kernels/matmul/decode/variant.cuh"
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

// A row of a map is one row tile's part of a K iteration, in words of 8 bytes.
nbk_status map_packed(nbk_queue queue, Params &params) {
  const nbk_weight_layout &layout = params.layout;
  const auto map = [&](const uint8_t *data, uint64_t k_iters, uint64_t splits, nbk_tensor_map *to) {
    const uint64_t pitch = splits * layout.packed_tile_bytes;
    const nbk_boxed_tensor tensor = {data,
                                     8,
                                     2,
                                     {pitch / 8, k_iters * layout.tiles},
                                     {pitch},
                                     {static_cast<uint32_t>(layout.packed_tile_bytes / 8),
                                      static_cast<uint32_t>(kGroupWarps / params.matrices)},
                                     0};
    return k_iters * splits > 0 ? nbk_runtime_tensor_map(queue, &tensor, to) : nbk_status{NBK_OK};
  };
  const int32_t rest = layout.k_tiles % layout.splits;
  const int64_t last =
      nbk_packed_tile_index(&layout, 0, layout.k_tiles - rest) * layout.packed_tile_bytes;
  for (int i = 0; i < params.matrices; ++i) {
    const uint8_t *data = params.matrix[i].source.data;
    NBK_TRY(map(data, layout.k_tiles / layout.splits, layout.splits, &params.tensor_maps[i]));
    NBK_TRY(map(data + last, 1, rest, &params.last_maps[i]));
  }
  return NBK_OK;
}

void describe_scales(const nbk_matmul_plan &plan, Params &params) {
  const bool is_fp8 = plan.x.dtype == NBK_F8_E4M3;
  params.x_scales = plan.x_scales;
  params.x_group = Divisor(nbk_max(plan.x_group, 1));
  params.streams_x_scales = is_fp8 && plan.x_group < plan.columns;
  params.streams_row_scales = !params.is_packed && !(is_fp8 && params.scales_at_end);
  params.scales_vary_along_k = params.streams_x_scales;
  params.has_f32_scales = !is_fp8 || is_aligned_f32(plan.x_scales.dtype, plan.x_scales.data);
  for (int i = 0; i < plan.matrices && !params.is_packed && !params.scales_at_end; ++i) {
    const nbk_part &scales = params.matrix[i].scales.part;
    params.scales_vary_along_k |= plan.matrix[i].quantized.axes[0].groups > 1;
    params.has_f32_scales &= is_aligned_f32(scales.format.dtype, scales.data);
  }
}

// Chooses again for as long as the card has no room for all of a choice's clusters of four.
nbk_status configure(const Kernels &kernels, const nbk_matmul_plan &plan, nbk_queue queue,
                     nbk_tiled_card &card, nbk_tiled_config &config, Kernel<Params> &kernel) {
  for (;;) {
    config = nbk_choose_tiled_config(&plan, &card);
    kernel = kernels.find(plan.x.dtype, kind_of(plan), config.grid.tokens);
    NBK_TRY(find_resources(queue, kernel, NBK_FAVOUR_SHARED, &card.resources));
    if (nbk_cluster_blocks(&config) < 4) return NBK_OK;
    const nbk_launch request = {reinterpret_cast<const void *>(kernel),
                                nullptr,
                                config.blocks,
                                kThreads,
                                false,
                                config.shared_bytes,
                                4};
    int32_t &quads = card.quads[config.shares];
    NBK_TRY(nbk_runtime_resident_clusters(queue, &request, &quads));
    if (config.blocks <= 4 * quads) return NBK_OK;
  }
}

// The scheduler deals a work tile's tokens out to blocks as it does for a cluster.
nbk_status add_splits(Kernel<Params> kernel, const nbk_matmul_plan &plan,
                      const nbk_launch_context &context, Params &params) {
  nbk_resources card;
  NBK_TRY(find_resources(context.queue, kernel, NBK_FAVOUR_SHARED, &card));
  nbk_tiled_config &config = params.config;
  config.split_shift = __builtin_ctz(config.grid.tokens / NBK_ADDED_TOKENS);
  config.round_shift = 0;
  config.staged_sums_at = nbk_matmul_shared_bytes(false);
  params.scheduler = BandScheduler(plan, config);
  const int64_t blocks = nbk_work_tiles(&config.grid) << config.split_shift;
  // Room for no more than a fair share, or they would bunch up where the first kernel has no block.
  const auto share = static_cast<int>(nbk_min(nbk_div_ceil(blocks, card.multiprocessors), 8));
  return launch(context, kernel, blocks, NBK_CONSUMER_WARPS * kWarp, params,
                card.shared_bytes / (share + 1) + NBK_RESERVED_SHARED_BYTES);
}

}  // namespace

// The mma.sync kernel may have been compiled for an older card, whose codecs need more room.
bool supports(const Kernels &kernels, const nbk_matmul_plan &plan, const nbk_gpu &gpu) {
  const nbk_tiled_card card = nbk_tiled_card_of(
      {gpu.multiprocessors, gpu.shared_bytes, kernels.has_wgmma ? 90 : 80}, kernels.has_wgmma);
  if (!nbk_may_prefer_tiled(&plan)) return false;
  const nbk_tiled_config config = nbk_choose_tiled_config(&plan, &card);
  return nbk_prefers_tiled(&plan, &config, &card.resources);
}

nbk_status run(const Kernels &kernels, const nbk_matmul_plan &plan,
               const nbk_launch_context &context) {
  const nbk_queue queue = context.queue;
  nbk_resources resources;
  NBK_TRY(find_resources(queue, kernels.find(plan.x.dtype, kind_of(plan), NBK_MMA_SYNC_TILE_TOKENS),
                         NBK_FAVOUR_SHARED, &resources));
  nbk_tiled_card card = nbk_tiled_card_of(resources, kernels.has_wgmma);
  nbk_tiled_config config;
  Kernel<Params> kernel;
  NBK_TRY(configure(kernels, plan, queue, card, config, kernel));
  // `supports` could not ask the card about its clusters.
  if (kernels.has_wgmma && !nbk_prefers_tiled(&plan, &config, &resources))
    return decode::kVariant.launch(plan, context);

  Params params = {};
  NBK_TRY(make_params(plan, queue, resources.architecture, kGroupWarps * NBK_TILE / plan.matrices,
                      params));
  params.config = config;
  params.minus_zero = -0.0F;
  params.split_sums = reinterpret_cast<float4 *>(plan.spare);
  params.scheduler = BandScheduler(plan, config);
  params.steps = plan.steps;
  describe_scales(plan, params);
  if (config.maps_packed) NBK_TRY(map_packed(queue, params));
  if (needs_prepared_x(plan)) NBK_TRY(prepare_x(plan, context, params));
  if (resources.architecture >= 90 && plan.columns > 0 && nbk_can_map_x(&plan))
    NBK_TRY(map_x(plan, queue, params));
  NBK_TRY(launch(context, kernel, config.blocks, kThreads, params, config.shared_bytes,
                 nbk_cluster_blocks(&config)));
  if (!config.uses_workspace) return NBK_OK;
  return add_splits(kernels.find_adder(plan.x.dtype), plan, context, params);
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
  if (!kernels.find_adder) return NBK_OK;
  for (const nbk_dtype x : {NBK_F16, NBK_BF16})
    NBK_TRY(find_resources(queue, kernels.find_adder(x), NBK_FAVOUR_SHARED, &resources));
  return NBK_OK;
}

}  // namespace nbk::matmul::tiled
