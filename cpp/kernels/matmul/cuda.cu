// Turns a plan into the kernel's arguments, and launches it.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/matmul/job.cuh"

namespace nbk {
namespace {

Matrix matrix_of(const nbk_matrix &matrix, const nbk_rows &bias, int64_t source_bytes) {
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
  if (matrix.records) source = {matrix.records, source_bytes, 1, NBK_U8, true};
  return {source,
          bias,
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
Feed feed_of(const Job &job, Feed feed, int32_t step_bytes, int64_t bytes) {
  feed.round_bytes = job.geometry.slices * step_bytes;
  const int64_t before = int64_t{job.geometry.rounds - 1} * feed.round_bytes;
  feed.last_bytes = static_cast<int32_t>(bytes - before);
  feed.last_padded_bytes = static_cast<int32_t>(int64_t{job.tiling.steps} * step_bytes - before);
  return feed;
}

Job job_of(const nbk_matmul_plan &plan, const nbk_site &site, const nbk_resources &resources) {
  Job job = {};
  job.geometry = nbk_choose_geometry(&plan, &resources);
  job.tiling = plan.tiling;
  job.tiling.codec = nbk_codec_on(&plan.tiling, resources.architecture);
  job.token_blocks = Divisor(job.geometry.token_blocks);
  job.quads = Divisor(job.geometry.matrix_tiles * NBK_TILE / 4);
  job.tokens = plan.tokens;
  job.rows = plan.rows;
  job.columns = plan.columns;
  job.matrices = plan.matrices;
  job.constant_weights = plan.constant_weights;
  job.is_packed = plan.matrix[0].records != nullptr;
  const int64_t source_bytes = job.is_packed ? int64_t{plan.tiling.steps} * plan.tiling.record_bytes : int64_t{plan.columns} * nbk_codec_bits(plan.tiling.codec) / 8;
  const nbk_geometry &geometry = job.geometry;
  const int32_t pitch = geometry.tile_bytes / (job.is_packed ? 1 : NBK_TILE);
  job.feeds[0] = feed_of(job, {geometry.weights_at, pitch, geometry.stage_bytes, 0, 0, 0}, geometry.slice_bytes, source_bytes);
  job.is_signs = plan.matrix[0].layout.is_signs;
  job.activation = plan.activation;
  job.input = {plan.x, plan.norm, plan.columns, plan.epsilon};
  job.out = plan.out;
  job.residual = plan.residual;
  job.codes = nbk_format_of(plan.tiling.codes);
  job.device_status = site.device_status;
  for (int i = 0; i < plan.matrices; ++i) {
    job.matrix[i] = matrix_of(plan.matrix[i], plan.bias[i], source_bytes);
    job.gathers_codes |= !job.matrix[i].source.has_packets;
    job.gathers_factors |= !job.is_packed && plan.matrix[i].layout.axes[0].groups > 1;
  }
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
  Job job = job_of(*plan, *site, resources);
  const nbk_geometry &geometry = job.geometry;
  const Kernel<Job> kernel = kernel_for(plan->x.dtype, geometry.variant);
  if (geometry.variant > 0) NBK_TRY(find_resources(site->queue, kernel, &resources));

  const int32_t slots = plan->tiling.steps * plan->tiling.step;
  if (slots > 0 && (plan->tiling.group_slots > 0 || (plan->norm.data && !geometry.fuses_norm))) {
    auto *workspace = static_cast<uint8_t *>(site->workspace);
    workspace += -reinterpret_cast<uintptr_t>(workspace) % 16;
    job.input = {{workspace, int64_t{slots} * 2, 2, plan->x.dtype, true}, {}, slots, 0};
    NBK_TRY(prepare_input(*plan, *site, job.input.x));
  }
  const int32_t step_bytes = plan->tiling.step * 2;
  job.feeds[1] = feed_of(job, {geometry.x_at, geometry.x_pitch, geometry.slices * step_bytes, 0, 0, 0}, step_bytes, int64_t{job.input.columns} * 2);
  return launch(*site, kernel, geometry.row_blocks * geometry.token_blocks,
                (geometry.warps + 2) * 32, job, geometry.shared_bytes);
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
