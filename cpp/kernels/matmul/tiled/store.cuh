// A warpgroup's way into the epilogue. Its accumulators have the weight's rows across lanes, and
// `out` has them side by side, so they go through shared memory, a few tokens at a time.
#ifndef CPP_KERNELS_MATMUL_TILED_STORE_CUH
#define CPP_KERNELS_MATMUL_TILED_STORE_CUH

#include "cpp/kernels/matmul/epilogue.cuh"
#include "cpp/kernels/matmul/tiled/params.cuh"

namespace nbk::matmul::tiled {

// An mbarrier, since racecheck mixes up named barriers that are in use at once.
__device__ __forceinline__ Mbarrier warpgroup_barrier(int warpgroup) {
  const Stage pair = SharedStorage::extra_barriers();
  return warpgroup ? pair.empty() : pair.full();
}

// A quad of the residual. Unlike read_floats, fetching one does not wait for it.
class ResidualQuad {
 public:
  __device__ __forceinline__ void fetch(const nbk_rows &rows, const uint8_t *address, int count) {
    if (!rows.has_packets || count < 4) return;
    if (rows.dtype == NBK_F32) {
      bits_ = *reinterpret_cast<const uint4 *>(address);
    } else {
      const uint2 halves = *reinterpret_cast<const uint2 *>(address);
      bits_.x = halves.x;
      bits_.y = halves.y;
    }
  }

  __device__ __forceinline__ Quad get(const nbk_rows &rows, const uint8_t *address,
                                      int count) const {
    if (!rows.has_packets || count < 4)
      return read_apart<4>(address, rows.column_bytes, rows.dtype, count);
    const uint32_t words[] = {bits_.x, bits_.y, bits_.z, bits_.w};
    Quad values;
    with_float_format(rows.dtype, [&](auto id) { nbk_unpack(id.value, values.of, words, 4); });
    return values;
  }

 private:
  uint4 bits_ = {};
};

// For both warpgroups. It uses up `total`.
template <nbk_dtype kX, int kCount>
__device__ __forceinline__ void store(const Params &params, const BatchTile &work,
                                      float (&total)[kCount]) {
  constexpr int kGroupThreads = kGroupWarps * kWarp;
  constexpr int kTokens = 2 * kCount < NBK_STAGED_TOKENS ? 2 * kCount : NBK_STAGED_TOKENS;
  constexpr int kMostQuads = kGroupWarps * NBK_TILE / 4;
  constexpr int kTurns = kTokens * kMostQuads / kGroupThreads;
  const int warpgroup = warp_index() / kGroupWarps;
  const auto thread = static_cast<int>(threadIdx.x % kGroupThreads);
  const int quads = kMostQuads >> (params.matrices - 1);
  const int stride = kGroupThreads / kMostQuads * params.matrices;
  const int quad = thread & quads - 1;
  const int own_token = thread / (kMostQuads / 2) >> (2 - params.matrices);
  const int row = (warpgroup * quads + quad) * 4;
  const int count = work.rows - row;
  const uint32_t staged =
      shared_memory() + params.config.staged_sums_at + warpgroup * kTokens * NBK_STAGED_PITCH;
  const uint32_t written = staged + lane_index() % 4 * 2 * NBK_STAGED_PITCH +
                           (thread / kWarp * NBK_TILE + lane_index() / 4) * 4;
  const auto first_in = [&](const nbk_rows &rows, int64_t step) {
    return nbk_address_in(&rows, work.first_token + own_token, work.first_row + row) +
           work.entry * step;
  };
  const uint8_t *from = first_in(params.residual, params.steps.residual);
  uint8_t *to = first_in(params.out, params.steps.out);
  const bool is_bad = is_bad_pair(params);
  Affine affines[2] = {};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (count > 0 && i < params.matrices)
      affines[i] = load_affine(params, i, work.first_row + row, count, is_bad);
  }
  const Mbarrier barrier = warpgroup_barrier(warpgroup);
#pragma unroll 1
  for (int left = work.tokens; left > 0; left -= kTokens) {
    const int end = count > 0 ? nbk_min(left, kTokens) - own_token : 0;
    ResidualQuad residuals[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (params.residual.data && turn * stride < end)
        residuals[turn].fetch(params.residual, from + turn * stride * params.residual.row_bytes,
                              count);
    }
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i)
      shared<float>(written + (i / 4 * 8 + i % 2) * NBK_STAGED_PITCH + i / 2 % 2 * 8 * 4) =
          total[i];
    barrier.arrive();
    // Registers have no run-time index, so the next tokens' move up.
#pragma unroll
    for (int i = kTokens / 2; i < kCount; ++i) total[i - kTokens / 2] = total[i];
    barrier.wait(0);
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (turn * stride >= end) break;
      const uint32_t sums = staged + (own_token + turn * stride) * NBK_STAGED_PITCH + quad * 16;
      Quad values = finish_quad<kX>(
          params,
          [&](int which) {
            return read_packet<4>(&shared<uint8_t>(sums + which * quads * 16), NBK_F32);
          },
          [&](int which) { return affines[which]; });
      if (params.residual.data)
        add_residual(values,
                     residuals[turn].get(params.residual,
                                         from + turn * stride * params.residual.row_bytes, count));
      write_floats(params.out, to + turn * stride * params.out.row_bytes, count, values,
                   NBK_OVERFLOW_NONFINITE);
    }
    __syncwarp();
    barrier.arrive();
    from += kTokens * params.residual.row_bytes;
    to += kTokens * params.out.row_bytes;
    barrier.wait(1);
  }
}

}  // namespace nbk::matmul::tiled

#endif  // CPP_KERNELS_MATMUL_TILED_STORE_CUH
