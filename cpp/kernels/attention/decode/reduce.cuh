// Merges the accumulators of a block's warps in order, and hands each row to the epilogue.
#ifndef CPP_KERNELS_ATTENTION_DECODE_REDUCE_CUH
#define CPP_KERNELS_ATTENTION_DECODE_REDUCE_CUH

#include "cpp/kernels/attention/decode/kv_tile.cuh"
#include "cpp/kernels/attention/epilogue.cuh"

namespace nbk::attention::decode {

template <class Config>
class WarpReduction {
 public:
  // For the whole block.
  __device__ __forceinline__ static void run(const Params &params, const WorkTile &work,
                                             const Accumulators<Config> &acc) {
    const float loss = acc.range.loss() / unit_of(codec_of<Config::kValues>(params.kv[1]));
    const int rows = uniform(work.rows);
#pragma unroll 1
    for (int first = 0; first < rows; first += Config::kPassRows) {
#pragma unroll 1
      for (int part = 0; part < kParts; ++part) {
        if (first || part) __syncthreads();
        // Registers have no run-time index, and the compiler must not see that this is one.
        const uint32_t chosen = pin_register(1U << (first / kRowTile * kParts + part));
#pragma unroll
        for (int known = 0; known < Config::kRowTiles * kParts; ++known) {
          if (Config::kRowTiles * kParts == 1 || chosen >> known & 1)
            put(acc, known / kParts, known % kParts, first % kRowTile, loss);
        }
        __syncthreads();
        if (threadIdx.x < Config::kPassRows * kWarp)
          add_up(params, work, first + static_cast<int>(threadIdx.x / kWarp), part);
      }
    }
  }

 private:
  static constexpr int kParts = Config::kValueOctets / Config::kPassOctets;
  static constexpr int kQuads =
      Config::kPassOctets * 2 * kValueLanes;  // In a row, before its scale.

  __device__ __forceinline__ static uint32_t quad_at(uint32_t warp, uint32_t row, int quad) {
    return shared_memory() + Config::kSumsAt +
           (warp * Config::kPassRows + row) * Config::kSumsPitch + quad * 16;
  }

  __device__ __forceinline__ static void put(const Accumulators<Config> &acc, int tile, int part,
                                             int first, float loss) {
    const uint32_t row = lane_index() % 4 * 2 - first;
    float totals[] = {acc.softmax[tile].totals[0], acc.softmax[tile].totals[1]};
#pragma unroll
    for (int distance = 4; distance < kWarp; distance *= 2) {
      for (float &total : totals) total += __shfl_xor_sync(~0U, total, distance);
    }
    if (row >= Config::kPassRows) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t at = quad_at(threadIdx.x / kWarp, row + i, lane_index() / 4);
      if (lane_index() < 4)
        shared<float2>(at + kQuads * 16) = {acc.softmax[tile].row_max[i], totals[i]};
#pragma unroll
      for (int half = 0; half < 2 * Config::kPassOctets; ++half) {
        const auto *sums = &acc.sums[tile][part * Config::kPassOctets + half / 2][half % 2 * 2];
        shared<float4>(at + half * kValueLanes * 16) = {sums[0][i] * loss, sums[0][i + 2] * loss,
                                                        sums[1][i] * loss, sums[1][i + 2] * loss};
      }
    }
  }

  // A warp takes a row, and a lane four elements.
  __device__ __forceinline__ static void add_up(const Params &params, const WorkTile &work,
                                                int index, int part) {
    const int lane = lane_index();
    const int bits = bits_of(codec_of<Config::kValues>(params.kv[1]));
    const int octet = octet_of(Config::kHead, bits, kValueLanes, lane % kValueLanes,
                               part * Config::kPassOctets + lane / 16);
    const int column = octet * kOctet + lane / kValueLanes % 2 * 4;
    if (index >= work.rows || lane >= kQuads || column >= params.plan.v.head_size) return;
    Partial warps[kWarps];
#pragma unroll
    for (int i = 0; i < kWarps; ++i) {
      const float2 scale = shared<float2>(quad_at(i, threadIdx.x / kWarp, kQuads));
      warps[i] = {shared<float4>(quad_at(i, threadIdx.x / kWarp, lane)), scale.x, scale.y};
    }
    Partial whole;
    whole.add(warps);
    write_work(params, work, index, column, whole);
  }
};

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_REDUCE_CUH
