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
  const nbk_view view = {scales.data, scales.start, scales.format.dtype, {}, 1, {layout.rows}, {rows.step[NBK_PART_SCALES]}};
  const bool fits = scales.format.bits >= 16 && layout.axes[0].groups == 1 && (rows.group == 1 || rows.groups == 1) &&
                    !layout.parts[NBK_PART_ZERO_POINTS].data && !layout.parts[NBK_PART_OFFSETS].data;
  return nbk_rows_of(fits ? &view : nullptr);
}

Matrix matrix_of(const nbk_matrix &matrix, const nbk_rows &bias, int32_t tile_bytes) {
  const nbk_quantized_layout &layout = matrix.layout;
  const auto factors = [&](int part) {
    return Factors{layout.parts[part], layout.axes[1].step[part]};
  };
  const nbk_part &codes = layout.parts[NBK_PART_CODES];
  const nbk_view view = {codes.data,
                         codes.start,
                         codes.format.dtype,
                         {},
                         2,
                         {layout.rows, layout.axes[0].extent},
                         {layout.axes[1].step[NBK_PART_CODES], codes.step}};
  nbk_rows source = nbk_rows_of(codes.data ? &view : nullptr);
  if (matrix.records) source = {matrix.records, tile_bytes, 1, NBK_U8, true};
  return {source,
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

// A row has `bytes`, and a step takes `step_bytes` of it.
Feed feed_of(const Job &job, int32_t step_bytes, int64_t bytes) {
  Feed feed = {};
  feed.bytes = job.tiling.slices * step_bytes;
  const int64_t before = int64_t{job.geometry.rounds - 1} * feed.bytes;
  feed.last_bytes = static_cast<int32_t>(bytes - before);
  feed.last_padded_bytes = static_cast<int32_t>(int64_t{job.tiling.steps} * step_bytes - before);
  return feed;
}

Feed weight_feed(const Job &job) {
  const nbk_geometry &geometry = job.geometry;
  const nbk_tiling &tiling = job.tiling;
  Feed feed = feed_of(job, geometry.slice_bytes,
                      job.is_packed ? int64_t{tiling.steps} * tiling.record_bytes
                                    : int64_t{job.columns} * nbk_codec_bits(tiling.codec) / 8);
  feed.to = geometry.weights_at;
  feed.to_pitch = geometry.tile_bytes / (job.is_packed ? 1 : NBK_TILE);
  feed.stage_bytes = geometry.stage_bytes;
  feed.advance = int64_t{feed.bytes} * (job.is_packed ? tiling.tiles : 1);
  feed.is_packed = job.is_packed;
  return feed;
}

Feed x_feed(const Job &job) {
  Feed feed = feed_of(job, job.tiling.step * 2, int64_t{job.input.columns} * 2);
  feed.to = job.geometry.x_at;
  feed.to_pitch = job.geometry.x_pitch;
  feed.stage_bytes = feed.bytes;
  feed.advance = feed.bytes / 2 * job.input.x.column_bytes;
  return feed;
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

Job job_of(const nbk_matmul_plan &plan, const nbk_site &site, const nbk_geometry &geometry, int32_t architecture) {
  Job job = {};
  job.geometry = geometry;
  job.tiling = plan.tiling;
  job.tiling.codec = nbk_codec_on(&plan.tiling, architecture);
  job.token_blocks = Divisor(job.geometry.token_blocks);
  const int32_t quads = job.geometry.matrix_tiles * NBK_TILE / 4;
  job.quads = Divisor(quads);
  job.token_stride = job.geometry.warps * kWarp / quads;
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
  job.device_status = site.device_status;
  for (int i = 0; i < plan.matrices; ++i) {
    job.matrix[i] = matrix_of(plan.matrix[i], plan.bias[i], job.geometry.tile_bytes);
    job.gathers_codes |= !job.matrix[i].source.has_packets;
  }
  choose_factor_path(plan, job);
  return job;
}

Kernel<Job> kernel_for(nbk_dtype x, int variant) {
  return x == NBK_F16 ? f16_kernel(variant) : bf16_kernel(variant);
}

nbk_status find_resources(nbk_queue queue, Kernel<Job> kernel, nbk_resources *resources) {
  return nbk_runtime_resources(queue, reinterpret_cast<const void *>(kernel), resources);
}

}  // namespace
}  // namespace nbk

nbk_status nbk_matmul_cuda(const nbk_matmul_plan *plan, const nbk_site *site) {
  using namespace nbk;
  nbk_resources resources;
  NBK_TRY(find_resources(site->queue, kernel_for(plan->x.dtype, 0), &resources));
  const nbk_geometry geometry = nbk_choose_geometry(plan, &resources);
  if (geometry.warps == 0) {
    return NBK_FAIL(NBK_UNSUPPORTED, site->queue.op, "CUDA device %d has too little shared memory, %d bytes for a block",
                    site->queue.device, resources.shared_bytes);
  }
  Job job = job_of(*plan, *site, geometry, resources.architecture);
  const Kernel<Job> kernel = kernel_for(plan->x.dtype, geometry.variant);
  if (geometry.variant > 0) NBK_TRY(find_resources(site->queue, kernel, &resources));

  const int32_t slots = plan->tiling.steps * plan->tiling.step;
  if (slots > 0 && (plan->tiling.group_slots > 0 || (plan->norm.data && !geometry.fuses_norm))) {
    auto *workspace = static_cast<uint8_t *>(site->workspace);
    workspace += -reinterpret_cast<uintptr_t>(workspace) % 16;
    job.input = {{workspace, int64_t{slots} * 2, 2, plan->x.dtype, true}, {}, slots, 0, 0};
    NBK_TRY(prepare_input(*plan, *site, job.input.x));
  }
  job.feeds[0] = weight_feed(job);
  job.feeds[1] = x_feed(job);
  return launch(*site, kernel, geometry.row_blocks * geometry.token_blocks,
                (geometry.warps + 2) * kWarp, job, geometry.shared_bytes);
}

nbk_status nbk_matmul_cuda_load(nbk_queue queue) {
  using namespace nbk;
  nbk_resources resources;
  for (int variant = 0; variant < NBK_MATMUL_VARIANT_COUNT; ++variant) {
    for (const nbk_dtype x : {NBK_F16, NBK_BF16})
      NBK_TRY(find_resources(queue, kernel_for(x, variant), &resources));
  }
  return preload_prepare_input(queue);
}
