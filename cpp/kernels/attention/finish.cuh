// Adds up a block's warps in order, into a unit's partials, or into the results of a request that
// has one chunk.
#ifndef CPP_KERNELS_ATTENTION_FINISH_CUH
#define CPP_KERNELS_ATTENTION_FINISH_CUH

#include "cpp/kernels/attention/tiles.cuh"
#include "cpp/kernels/common/async_copy.cuh"

namespace nbk::attention {

template <class V>
class Finisher {
 public:
  // For the whole block.
  __device__ __forceinline__ static void finish(const Job &job, const Unit &unit,
                                                const RunningSums<V> &running) {
    const float loss = running.range.loss() / unit_of(codec_of<V::kValues>(job.sides[1]));
    const int rows = uniform(unit.rows);
#pragma unroll 1
    for (int first = 0; first < rows; first += V::kPassRows) {
#pragma unroll 1
      for (int part = 0; part < kParts; ++part) {
        if (first || part) __syncthreads();
        // Registers have no run-time index, and the compiler must not see that this is one.
        const uint32_t chosen = kept(1U << (first / kRowTile * kParts + part));
#pragma unroll
        for (int known = 0; known < V::kRowTiles * kParts; ++known) {
          if (V::kRowTiles * kParts == 1 || chosen >> known & 1)
            put(running, known / kParts, known % kParts, first % kRowTile, loss);
        }
        __syncthreads();
        if (threadIdx.x < V::kPassRows * kWarp)
          add_up(job, unit, first + static_cast<int>(threadIdx.x / kWarp), part);
      }
    }
  }

 private:
  static constexpr int kParts = V::kValueOctets / V::kPassOctets;
  static constexpr int kQuads = V::kPassOctets * 2 * kValueLanes;  // In a row, before its scale.

  __device__ __forceinline__ static uint32_t quad_at(uint32_t warp, uint32_t row, int quad) {
    return shared_memory() + V::kSumsAt + (warp * V::kPassRows + row) * V::kSumsPitch + quad * 16;
  }

  __device__ __forceinline__ static void put(const RunningSums<V> &running, int tile, int part,
                                             int first, float loss) {
    const uint32_t row = lane_index() % 4 * 2 - first;
    float totals[] = {running.totals[tile][0], running.totals[tile][1]};
#pragma unroll
    for (int distance = 4; distance < kWarp; distance *= 2) {
      for (float &total : totals) total += __shfl_xor_sync(~0U, total, distance);
    }
    if (row >= V::kPassRows) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t at = quad_at(threadIdx.x / kWarp, row + i, lane_index() / 4);
      if (lane_index() < 4)
        shared<float2>(at + kQuads * 16) = {running.largest[tile][i], totals[i]};
#pragma unroll
      for (int half = 0; half < 2 * V::kPassOctets; ++half) {
        const auto *sums = &running.sums[tile][part * V::kPassOctets + half / 2][half % 2 * 2];
        shared<float4>(at + half * kValueLanes * 16) = {sums[0][i] * loss, sums[0][i + 2] * loss,
                                                        sums[1][i] * loss, sums[1][i + 2] * loss};
      }
    }
  }

  // A warp takes a row, and a lane four elements.
  __device__ __forceinline__ static void add_up(const Job &job, const Unit &unit, int index,
                                                int part) {
    const int lane = lane_index();
    const int bits = bits_of(codec_of<V::kValues>(job.sides[1]));
    const int octet = octet_of(V::kHead, bits, kValueLanes, lane % kValueLanes,
                               part * V::kPassOctets + lane / 16);
    const int column = octet * kOctet + lane / kValueLanes % 2 * 4;
    if (index >= unit.rows || lane >= kQuads || column >= job.plan.v.head_size) return;
    Partial warps[kWarps];
#pragma unroll
    for (int i = 0; i < kWarps; ++i) {
      const float2 scale = shared<float2>(quad_at(i, threadIdx.x / kWarp, kQuads));
      warps[i] = {shared<float4>(quad_at(i, threadIdx.x / kWarp, lane)), scale.x, scale.y};
    }
    Partial whole;
    whole.add(warps);
    if (unit.partial < 0) {
      const Row row = Row::of(job, unit, index);
      write_result(job, row.token, row.head, column, whole,
                   unit.is_poisoned ? kPoison : sink_of(job, row.head));
      return;
    }
    const int64_t partial = unit.partial + int64_t{index} * unit.chunks;
    store_sums(job, job.partial_sums + partial * job.plan.v.head_size + column, whole.sums);
    if (column == 0) job.partial_scales[partial] = {whole.largest, whole.total};
  }

  // Sums that are not discarded leave L2 first: left to age there, they cost a large batch 3%.
  __device__ __forceinline__ static void store_sums(const Job &job, float *to, float4 sums) {
    const uint64_t policy = job.discards_partials ? evict_last() : evict_first();
    asm volatile("st.global.L2::cache_hint.v4.f32 [%0], {%1, %2, %3, %4}, %5;" ::"l"(to),
                 "f"(sums.x), "f"(sums.y), "f"(sums.z), "f"(sums.w), "l"(policy)
                 : "memory");
  }
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_FINISH_CUH
