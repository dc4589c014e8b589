// Turns a plan into the kernel's arguments, and launches it.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/element.cuh"
#include "cpp/kernels/common/shared.cuh"
#include "cpp/kernels/matmul/job.cuh"

namespace nbk {
namespace {

// Has no data unless the factors are a float for each row, or one for all.
nbk_rows row_scales_of(const nbk_quantized_layout &layout) {
  const nbk_part &scales = layout.parts[NBK_PART_SCALES];
  const nbk_grouped_axis &rows = layout.axes[1];
  const nbk_view view = {scales.data, scales.start,  scales.format.dtype,         {},
                         1,           {layout.rows}, {rows.step[NBK_PART_SCALES]}};
  const bool fits = scales.format.bits >= 16 && layout.axes[0].groups == 1 &&
                    (rows.group == 1 || rows.groups == 1) &&
                    !layout.parts[NBK_PART_ZERO_POINTS].data &&
                    !layout.parts[NBK_PART_OFFSETS].data;
  return nbk_rows_of(fits ? &view : nullptr);
}

Matrix matrix_of(const nbk_matrix &matrix, const nbk_rows &bias) {
  const nbk_quantized_layout &layout = matrix.layout;
  const auto factors = [&](int part) {
    return Factors{layout.parts[part], layout.axes[1].step[part]};
  };
  nbk_rows source = matrix.codes;
  if (matrix.records) source = {matrix.records, 0, 1, NBK_U8, true};
  return {source,
          false,
          bias,
          row_scales_of(layout),
          layout.parts[NBK_PART_TENSOR_SCALE],
          layout.divides,
          layout.parts[NBK_PART_TABLE],
          Divisor(nbk_max(layout.axes[1].group, 1)),
          Divisor(nbk_max(layout.axes[0].group, 1)),
          factors(NBK_PART_SCALES),
          factors(NBK_PART_ZERO_POINTS),
          factors(NBK_PART_OFFSETS)};
}

nbk_status map_tiles(nbk_queue queue, Job &job) {
  const int64_t width = int64_t{job.columns} * job.codes.bits / 8;
  for (int i = 0; i < job.matrices; ++i) {
    const nbk_rows &source = job.matrix[i].source;
    const int64_t pitch = job.rows > 1 ? source.row_bytes : nbk_round_up(width, 16);
    job.matrix[i].has_tile_map = source.has_packets && pitch >= width && pitch < int64_t{1} << 40;
    if (!job.matrix[i].has_tile_map) continue;
    const nbk_block_copy matrix = {nullptr, source.data, width, job.rows, 0, pitch};
    NBK_TRY(nbk_runtime_map_tiles(queue, &matrix, &job.tile_maps[i]));
  }
  return NBK_OK;
}

// Picks the quickest way to the factors of matrices in place that suits both.
void choose_factor_path(const nbk_matmul_plan &plan, Job &job) {
  bool has_groups = false;
  job.scales_at_end = true;
  job.streams_scales = !nbk_is_fine(&plan.tiling) && !plan.tiling.zero_points.dtype;
  for (int i = 0; i < plan.matrices; ++i) {
    const nbk_part &scales = job.matrix[i].scales.part;
    has_groups |= !job.is_packed && plan.matrix[i].layout.axes[0].groups > 1;
    job.scales_at_end &= job.matrix[i].row_scales.data != nullptr;
    job.streams_scales &= scales.format.bits >= 16 && is_natural(scales.data, scales.format.bits);
  }
  job.streams_scales &= has_groups;
  job.gathers_factors = has_groups && !job.streams_scales;
}

Job job_of(const nbk_matmul_plan &plan, const nbk_geometry &geometry, int32_t architecture) {
  Job job = {};
  job.geometry = geometry;
  job.tiling = plan.tiling;
  job.tiling.codec = nbk_codec_on(&plan.tiling, architecture);
  job.token_blocks = Divisor(job.geometry.token_blocks);
  const int32_t quads = job.geometry.matrix_tiles * NBK_TILE / 4;
  job.quads = Divisor(quads);
  job.token_stride = (geometry.finishes_alone ? 1 : geometry.warps) * kWarp / quads;
  job.tokens = plan.tokens;
  job.rows = plan.rows;
  job.columns = plan.columns;
  job.matrices = plan.matrices;
  job.constant_weights = plan.constant_weights;
  job.is_packed = plan.matrix[0].records != nullptr;
  job.is_signs = plan.matrix[0].layout.is_signs;
  job.activation = plan.activation;
  job.input = input_of(plan);
  job.out = plan.out;
  job.residual = plan.residual;
  job.codes = nbk_format_of(plan.tiling.codes);
  job.faults = plan.faults;
  for (int i = 0; i < plan.matrices; ++i) {
    job.matrix[i] = matrix_of(plan.matrix[i], plan.bias[i]);
    job.gathers_codes |= !job.matrix[i].source.has_packets;
  }
  choose_factor_path(plan, job);
  return job;
}

Kernel<Job> kernel_for(nbk_dtype x, int index) {
  return x == NBK_F16 ? f16_kernel(index) : bf16_kernel(index);
}

nbk_status find_resources(nbk_queue queue, Kernel<Job> kernel, nbk_resources *resources) {
  return nbk_runtime_resources(queue, reinterpret_cast<const void *>(kernel), NBK_FAVOUR_SHARED,
                               resources);
}

}  // namespace
}  // namespace nbk

nbk_status nbk_matmul_cuda(const nbk_matmul_plan *plan, const nbk_site *site) {
  using namespace nbk;
  nbk_resources resources;
  NBK_TRY(find_resources(site->queue, kernel_for(plan->x.dtype, 0), &resources));
  const nbk_geometry geometry = nbk_choose_geometry(plan, &resources);
  if (geometry.warps == 0) {
    return NBK_FAIL(NBK_UNSUPPORTED, site->queue.op,
                    "CUDA device %d has too little shared memory, %d bytes for a block",
                    site->queue.device, resources.shared_bytes);
  }
  Job job = job_of(*plan, geometry, resources.architecture);
  const Kernel<Job> kernel =
      kernel_for(plan->x.dtype, 2 * geometry.variant + (nbk_codec_bits(plan->tiling.codec) == 4));
  NBK_TRY(find_resources(site->queue, kernel, &resources));

  if (!job.is_packed && resources.architecture >= 90) NBK_TRY(map_tiles(site->queue, job));

  if (nbk_prepares_x(plan, &geometry)) {
    const int32_t slots = plan->tiling.steps * plan->tiling.step;
    auto *workspace = static_cast<uint8_t *>(site->workspace);
    workspace += -reinterpret_cast<uintptr_t>(workspace) % 16;
    job.input = {{workspace, int64_t{slots} * 2, 2, plan->x.dtype, true}, {}, slots, 0, 0};
    NBK_TRY(prepare_input(*plan, *site, job.input.x));
  }
  const bool starts_early = site->overlap && plan->constant_weights && resources.architecture >= 90;
  if (!starts_early) job.geometry.pace_clocks = 0;
  if (job.input.x.has_packets)
    job.whole_x_rounds = job.input.columns / (plan->tiling.slices * plan->tiling.step);
  return launch(*site, kernel, geometry.row_blocks * geometry.token_blocks,
                (geometry.warps + NBK_PRODUCERS) * kWarp, job, geometry.shared_bytes);
}

nbk_status nbk_matmul_cuda_load(nbk_queue queue) {
  using namespace nbk;
  nbk_resources resources;
  for (int index = 0; index < 2 * NBK_MATMUL_VARIANT_COUNT; ++index) {
    for (const nbk_dtype x : {NBK_F16, NBK_BF16})
      NBK_TRY(find_resources(queue, kernel_for(x, index), &resources));
  }
  return preload_prepare_input(queue);
}
