// Scales that are not in packed tiles: those of matrices in place, and those of fp8 x. A producer
// warp puts them in each stage as f32, the former in the layout of a packed tile's. The consumers
// apply a token's only scale themselves.
#ifndef CPP_KERNELS_MATMUL_TILED_SCALES_CUH
#define CPP_KERNELS_MATMUL_TILED_SCALES_CUH

#include "cpp/kernels/matmul/tiled/producer.cuh"

namespace nbk::matmul::tiled {

__device__ __forceinline__ bool streams_scales(const Params &params, Kind kind) {
  return (kind == Kind::kFp8 || kind == Kind::kBytes) &&
         (params.streams_row_scales || params.streams_x_scales);
}

// For a consumer warp, where a token's scale is the same all along K.
template <int kCount>
__device__ __forceinline__ void scale_tokens(const Params &params, const BatchTile &work,
                                             float (&sums)[kCount]) {
  float own[(2 * kCount + kWarp - 1) / kWarp];
  const auto load = [&](auto read) {
    int token = lane_index();
    for (float &scale : own) {
      scale = read(
          nbk_address_in(&params.x_scales, work.first_token + nbk_min(token, work.tokens - 1), 0));
      token += kWarp;
    }
  };
  if (params.has_f32_scales) {
    load([](const uint8_t *from) { return *reinterpret_cast<const float *>(from); });
  } else {
    load([&](const uint8_t *from) { return read_float(from, params.x_scales.dtype); });
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i % 4 >= 2) continue;
    const float scale = __shfl_sync(~0U, own[i / 16], i / 4 % 4 * 8 + lane_index() % 4 * 2 + i % 2);
    sums[i] *= scale;
    sums[i + 2] *= scale;
  }
}

template <class Tile>
class ScaleProducer {
 public:
  // Scales are loaded a K tile ahead, or only once if they are the same all along K.
  __device__ __forceinline__ static void run(const Params &params) {
    if (kIsFp8 || !params.constant_weights) wait_for_earlier_kernels();
    if (params.layout.k_tiles == 0) return;
    produce(params, [&](const BatchTile &work, int k_tile)
                        NBK_INLINE_LAMBDA { return ScaleProducer(params, work, k_tile); });
  }

  __device__ __forceinline__ void operator()(int k_tile, uint32_t stage, Mbarrier) {
    store(params_, stage);
    if (params_.scales_vary_along_k)
      load(params_, nbk_min(next_k_tile(params_, k_tile), params_.layout.k_tiles - 1));
  }

 private:
  static constexpr bool kIsFp8 = Tile::kKind == Kind::kFp8;
  static constexpr int kOwnRows = NBK_CONSUMER_WARPS * NBK_TILE / kWarp;
  static constexpr int kOwnTokens = kIsFp8 ? (Tile::kTokens + kWarp - 1) / kWarp : 0;

  __device__ __forceinline__ static bool loads_rows(const Params &params) {
    return !params.is_packed && !params.scales_at_end;
  }

  // A lane's row i is in warp 2 * i or the next, and so in matrix i % 2 of a pair.
  __device__ __forceinline__ static const Matrix &matrix_of(const Params &params, int i) {
    return params.matrix[i % 2 & params.matrices - 1];
  }

  // Rows and tokens past the work tile's repeat its last.
  __device__ __forceinline__ ScaleProducer(const Params &params, const BatchTile &work, int k_tile)
      : params_(params) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const Matrix &matrix = matrix_of(params, i);
      const Slot slot(params, i * 2 + lane_index() / NBK_TILE);
      uint32_t group =
          work.first_row + nbk_min(slot.row + row_of_quant_param(lane_index()), work.rows - 1);
      matrix.group_rows.split(group);
      const nbk_part &part = matrix.scales.part;
      from_[i] = part.data + (part.start + group * matrix.scales.row_step) * (part.format.bits / 8);
      values_[i] = 1;
    }
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i)
      from_[kOwnRows + i] =
          nbk_address_in(&params.x_scales,
                         work.first_token + nbk_min(i * kWarp + lane_index(), work.tokens - 1), 0);
    load(params, k_tile);
  }

  __device__ __forceinline__ void load(const Params &params, int k_tile) {
    if (params.has_f32_scales) return load_as<true>(params, k_tile);
    load_as<false>(params, k_tile);
  }

  template <bool kIsF32>
  __device__ __forceinline__ void load_as(const Params &params, int k_tile) {
    const auto group_of = [&](const Divisor &columns) {
      uint32_t group = k_tile * NBK_TILE_K;
      columns.split(group);
      return group;
    };
#pragma unroll
    for (int which = 0; which < 2 && loads_rows(params); ++which) {
      const Matrix &matrix = matrix_of(params, which);
      const nbk_format &format = matrix.scales.part.format;
      const int64_t offset =
          group_of(matrix.group_columns) * matrix.scales.part.step * (kIsF32 ? 4 : format.bits / 8);
#pragma unroll
      for (int i = which; i < kOwnRows; i += 2)
        values_[i] = read<kIsF32>(from_[i] + offset, format.dtype);
    }
    const int64_t offset = group_of(params.x_group) * params.x_scales.column_bytes;
#pragma unroll
    for (int i = kOwnRows; i < kOwnRows + kOwnTokens; ++i)
      values_[i] = read<kIsF32>(from_[i] + offset, params.x_scales.dtype);
  }

  template <bool kIsF32>
  __device__ __forceinline__ static float read(const uint8_t *from, nbk_dtype dtype) {
    if (kIsF32) return *reinterpret_cast<const float *>(from);
    if (dtype == NBK_F8_E8M0) return nbk_decode(nbk_format_of(NBK_F8_E8M0), *from);
    if (dtype == NBK_F8_E4M3) return nbk_decode(nbk_format_of(NBK_F8_E4M3), *from);
    return read_float(from, dtype);
  }

  __device__ __forceinline__ void store(const Params &params, uint32_t stage) const {
    const nbk_stage_layout &at = params.config.stage;
    stage += lane_index() * 4;
#pragma unroll
    for (int i = 0; i < kOwnRows && !params.is_packed; ++i)
      shared<float>(stage + at.quant_params + i * kWarp * 4) = values_[i];
#pragma unroll
    for (int i = 0; i < kOwnTokens && lane_index() < Tile::kTokens; ++i)
      shared<float>(stage + at.x_scales + i * kWarp * 4) = values_[kOwnRows + i];
  }

  const Params &params_;
  // The rows' first, and then the tokens'.
  const uint8_t *from_[kOwnRows + kOwnTokens];
  float values_[kOwnRows + kOwnTokens];
};

}  // namespace nbk::matmul::tiled

#endif  // CPP_KERNELS_MATMUL_TILED_SCALES_CUH
