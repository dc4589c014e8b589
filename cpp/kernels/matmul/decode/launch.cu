// Configures the decode kernel for a plan, and launches it.
#include "cpp/kernels/common/device/element.cuh"
#include "cpp/kernels/matmul/decode/params.cuh"
#include "cpp/kernels/matmul/decode/variant.cuh"

namespace nbk::matmul::decode {
namespace {

// Picks the quickest way to the codes and quant params of matrices in place that suits both.
void choose_gathers(const nbk_matmul_plan &plan, Params &params) {
  bool has_groups = false;
  params.streams_scales = !nbk_is_fine(&plan.layout) && !plan.layout.zero_points.dtype;
  for (int i = 0; i < plan.matrices; ++i) {
    const nbk_part &scales = params.matrix[i].scales.part;
    has_groups |= !params.is_packed && plan.matrix[i].quantized.axes[0].groups > 1;
    params.streams_scales &=
        scales.format.bits >= 16 && is_natural(scales.data, scales.format.bits);
    params.gathers_codes |= !params.matrix[i].source.has_packets;
  }
  params.streams_scales &= has_groups;
  params.gathers_quant_params = has_groups && !params.streams_scales;
}

Kernel<Params> kernel_for(nbk_dtype x, int index) {
  return x == NBK_F16 ? f16_kernel(index) : bf16_kernel(index);
}

bool supports(const nbk_matmul_plan &plan, const nbk_gpu &) { return plan.x.dtype != NBK_F8_E4M3; }

template <class Own>
nbk_status launch_as(const nbk_matmul_plan &plan, const nbk_launch_context &context,
                     const nbk_matmul_config &config, Kernel<Own> kernel, int64_t blocks,
                     Own params) {
  nbk_resources resources;
  NBK_TRY(find_resources(context.queue, kernel, NBK_FAVOUR_SHARED, &resources));
  NBK_TRY(make_params(plan, context.queue, resources.architecture, NBK_TILE, params));
  params.config = config;
  params.scheduler = TileScheduler(plan, config.grid);
  params.epilogue =
      EpilogueShape::of(config.matrix_tiles, (config.has_epilogue_warp ? 1 : config.warps) * kWarp);
  choose_gathers(plan, params);
  if (nbk_prepares_x(&plan, &config)) NBK_TRY(prepare_x(plan, context, params));
  const bool starts_early =
      context.overlap && plan.constant_weights && resources.architecture >= 90;
  if (!starts_early) params.config.pace_clocks = 0;
  if (params.input.x.has_packets)
    params.whole_x_k_iters = params.input.columns / (plan.layout.splits * plan.layout.tile_k);
  return launch(context, kernel, blocks, (config.warps + NBK_PRODUCERS) * kWarp, params,
                config.shared_bytes);
}

#ifdef NBK_WITH_SM90A
bool supports_slim(const nbk_matmul_plan &plan, const nbk_gpu &gpu) {
  const nbk_resources card = {gpu.multiprocessors, gpu.shared_bytes, gpu.architecture};
  return supports(plan, gpu) && nbk_choose_slim_config(&plan, &card).warps > 0;
}

nbk_status run_slim(const nbk_matmul_plan &plan, const nbk_launch_context &context) {
  nbk_gpu gpu;
  NBK_TRY(nbk_runtime_gpu(context.queue, &gpu));
  const nbk_resources card = {gpu.multiprocessors, gpu.shared_bytes, gpu.architecture};
  const nbk_matmul_config config = nbk_choose_slim_config(&plan, &card);
  slim::Params params = {};
  params.outputs_of_token = Divisor(int64_t{config.matrix_tiles} * NBK_TILE);
  params.sums_bytes = nbk_slim_sums_bytes(&plan.layout);
  // A multiprocessor without a block would take two of the next kernel's.
  const int64_t working = config.grid.row_blocks;
  const bool has_spares = context.overlap && 4 * working >= int64_t{3} * gpu.multiprocessors;
  return launch_as(plan, context, config,
                   slim::kernel_for(plan.x.dtype, nbk_slim_format_of(&plan), config.warp_tile),
                   has_spares ? gpu.multiprocessors : working, params);
}

nbk_status load_slim(nbk_queue queue) {
  nbk_resources resources;
  for (int index = 0; index < NBK_SLIM_FORMATS * NBK_SLIM_TILES; ++index) {
    for (const nbk_dtype x : {NBK_F16, NBK_BF16}) {
      const auto kernel = slim::kernel_for(x, index / NBK_SLIM_TILES, index % NBK_SLIM_TILES);
      NBK_TRY(find_resources(queue, kernel, NBK_FAVOUR_SHARED, &resources));
    }
  }
  return NBK_OK;
}

const void *any_slim_kernel() {
  return reinterpret_cast<const void *>(slim::kernel_for(NBK_BF16, 0, 0));
}
#endif

nbk_status run(const nbk_matmul_plan &plan, const nbk_launch_context &context) {
  const nbk_queue queue = context.queue;
  nbk_resources resources;
  NBK_TRY(find_resources(queue, kernel_for(plan.x.dtype, 0), NBK_FAVOUR_SHARED, &resources));
  const nbk_matmul_config config = nbk_choose_matmul_config(&plan, &resources);
  if (config.warps == 0) {
    return NBK_FAIL(NBK_UNSUPPORTED, queue.op,
                    "CUDA device %d has too little shared memory, %d bytes for a block",
                    queue.device, resources.shared_bytes);
  }
  const Kernel<Params> kernel =
      kernel_for(plan.x.dtype, 2 * config.warp_tile + (nbk_codec_bits(plan.layout.codec) == 4));
  return launch_as(plan, context, config, kernel, nbk_work_tiles(&config.grid), Params{});
}

nbk_status load(nbk_queue queue) {
  nbk_resources resources;
  for (int index = 0; index < 2 * NBK_MATMUL_WARP_TILE_COUNT; ++index) {
    for (const nbk_dtype x : {NBK_F16, NBK_BF16})
      NBK_TRY(find_resources(queue, kernel_for(x, index), NBK_FAVOUR_SHARED, &resources));
  }
  return NBK_OK;
}

}  // namespace

const Variant<nbk_matmul_plan> kVariant = {supports, run, load};
NBK_IF_SM90A(const Variant<nbk_matmul_plan> kSlimVariant = {supports_slim, run_slim, load_slim, 90,
                                                            any_slim_kernel};)

}  // namespace nbk::matmul::decode
