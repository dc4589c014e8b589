// Turns a plan into the arguments that all of the matmul's kernels share.
#include "cpp/kernels/matmul/params.cuh"

#include "cpp/kernels/common/weight/packed_tile.cuh"

namespace nbk::matmul {
namespace {

// Has no data unless nbk_has_row_scales.
nbk_rows row_scales_of(const nbk_quantized_layout &quantized) {
  const nbk_part &scales = quantized.parts[NBK_PART_SCALES];
  const nbk_grouped_axis &rows = quantized.axes[1];
  const nbk_view view = {scales.data, scales.start,     scales.format.dtype,         {},
                         1,           {quantized.rows}, {rows.step[NBK_PART_SCALES]}};
  return nbk_rows_of(nbk_has_row_scales(&quantized) ? &view : nullptr);
}

Matrix matrix_of(const nbk_matrix &matrix, const nbk_rows &bias) {
  const nbk_quantized_layout &quantized = matrix.quantized;
  const auto quant = [&](int part) {
    return QuantPart{quantized.parts[part], quantized.axes[1].step[part]};
  };
  nbk_rows source = matrix.codes;
  if (matrix.packed_tiles) source = {matrix.packed_tiles, 0, 1, NBK_U8, true};
  return {source,
          false,
          bias,
          row_scales_of(quantized),
          quantized.parts[NBK_PART_TENSOR_SCALE],
          quantized.divides,
          quantized.parts[NBK_PART_TABLE],
          Divisor(nbk_max(quantized.axes[1].group, 1)),
          Divisor(nbk_max(quantized.axes[0].group, 1)),
          quant(NBK_PART_SCALES),
          quant(NBK_PART_ZERO_POINTS),
          quant(NBK_PART_OFFSETS)};
}

nbk_status make_tensor_maps(const nbk_matmul_plan &plan, nbk_queue queue, int box_rows,
                            Params &params) {
  const int64_t width = int64_t{params.columns} * params.codes.bits / 8;
  for (int i = 0; i < params.matrices; ++i) {
    Matrix &matrix = params.matrix[i];
    const int64_t pitch = params.rows > 1 ? matrix.source.row_bytes : nbk_round_up(width, 16);
    matrix.has_tensor_map = nbk_can_map_codes(&plan, &matrix.source);
    if (!matrix.has_tensor_map) continue;
    const nbk_boxed_tensor codes = {
        matrix.source.data,
        1,
        2,
        {static_cast<uint64_t>(width), static_cast<uint64_t>(params.rows)},
        {static_cast<uint64_t>(pitch)},
        {kTileRowBytes, static_cast<uint32_t>(box_rows)},
        128};
    NBK_TRY(nbk_runtime_tensor_map(queue, &codes, &params.tensor_maps[i]));
  }
  return NBK_OK;
}

}  // namespace

nbk_status make_params(const nbk_matmul_plan &plan, nbk_queue queue, int32_t architecture,
                       int box_rows, Params &params) {
  params.layout = plan.layout;
  params.layout.codec = nbk_codec_on(&plan.layout, architecture);
  params.rows = plan.weight_rows;
  params.columns = plan.columns;
  params.matrices = plan.matrices;
  params.constant_weights = plan.constant_weights;
  params.is_packed = plan.matrix[0].packed_tiles != nullptr;
  params.is_signs = plan.matrix[0].quantized.is_signs;
  params.activation = plan.activation;
  params.limit = plan.limit;
  params.input = RmsInput::of(plan.x, plan.norm, plan.columns, plan.epsilon);
  params.out = plan.out;
  params.residual = plan.residual;
  params.codes = nbk_format_of(plan.layout.codes);
  params.faults = plan.faults;
  params.scales_at_end = true;
  for (int i = 0; i < plan.matrices; ++i) {
    params.matrix[i] = matrix_of(plan.matrix[i], plan.bias[i]);
    params.scales_at_end &= params.matrix[i].row_scales.data != nullptr;
  }
  return !params.is_packed && architecture >= 90 ? make_tensor_maps(plan, queue, box_rows, params)
                                                 : NBK_OK;
}

}  // namespace nbk::matmul
