// The decode kernel: persistent blocks that go through their work tiles a prefetch window at a
// time.
#ifndef CPP_KERNELS_ATTENTION_DECODE_KERNEL_CUH
#define CPP_KERNELS_ATTENTION_DECODE_KERNEL_CUH

#include <iterator>

#include "cpp/kernels/attention/decode/reduce.cuh"
#include "cpp/kernels/attention/decode/stages.cuh"

namespace nbk::attention::decode {

template <class Config>
class Mainloop {
 public:
  __device__ __forceinline__ Mainloop(const Params &params, uint32_t warps_at)
      : params_(params), ring_(warps_at), scales_(warps_at), stages_(params, warps_at) {}

  // For the whole block, on the work tiles that were just scheduled.
  __device__ __forceinline__ void attend(int work_tiles) {
    const uint32_t end = shared_memory() + Config::kWorkTilesAt + work_tiles * sizeof(WorkTile);
    const bool has_many = work_tiles >= Config::kManyWorkTiles;
    PrefetchWindow window = {};  // No iterations, so that the first turn only looks ahead.
    PrefetchWindow next = {shared_memory() + Config::kWorkTilesAt};
    next.begin = uniform(next.work().begin);
    bool starts_work = true;
    do {
      if (window.iters) prepare(window, starts_work);
      if (next.work_at != end) {
        look_ahead(next, window, has_many ? Config::kFirstTilesOfMany : Config::kFirstTiles);
      } else if (Config::kLastTiles > Config::kStages && has_many) {
        ring_.prefetch(params_, Config::kStages, Config::kLastTiles);
      }
      if (window.iters) {
        if (starts_work) __syncthreads();
        run(window);
        starts_work = next.work_at != window.work_at;
        if (starts_work) WarpReduction<Config>::run(params_, window.work(), acc_);
      }
      window = next;
      if (next.work_at == end) continue;
      next.begin += params_.window_iters * NBK_ITER_TOKENS;
      if (next.begin < uniform(next.work().end)) continue;
      next.work_at += sizeof(WorkTile);
      if (next.work_at != end) next.begin = uniform(next.work().begin);
    } while (window.work_at != end);
  }

 private:
  __device__ __forceinline__ void prepare(const PrefetchWindow &window, bool starts_work) {
    if (starts_work) {
      queries_.store(params_, window.work());
      acc_.clear(params_);
    }
    if constexpr (Config::kIsScaled) {
      ValueRange range = acc_.range;
      scales_.store(params_, window.work(), range);
      acc_.widen_range(range);
    }
  }

  __device__ __forceinline__ void look_ahead(PrefetchWindow &next, const PrefetchWindow &current,
                                             int first_tiles) {
    const WorkTile &work = next.work();
    const int iters = (work.end - next.begin + NBK_ITER_TOKENS - 1) / NBK_ITER_TOKENS;
    next.iters = uniform(min(max(iters, 1), params_.window_iters));
    Slot slots[kOwnTokens];
    ring_.list(params_, next, slots);
    if (!current.iters) {
      ring_.prefetch(params_, 0, first_tiles);
      wait_for_earlier_kernels();
      // No sooner: the kernel that merges splits reads the tables before its own wait.
      allow_next_kernel();
    }
    if (next.work_at != current.work_at) queries_.fetch(params_, work);
    if constexpr (Config::kIsScaled) scales_.fetch(params_, slots, work);
    if constexpr (!Config::kIsGeneral) stages_.fill(params_, ring_);
  }

  __device__ __forceinline__ void run(const PrefetchWindow &window) {
#pragma unroll 1
    for (int iter = 0; iter < window.iters; ++iter, ring_.advance()) {
      KvTile<Config> tile(params_, scales_, iter);
      if constexpr (Config::kIsGeneral) {
        with_codec<Config::kKeys>(params_.kv[0], [&](auto codec) {
          Fragments<Config::kHead, decltype(codec)::value, kKeyLanes> keys;
          keys.load(params_.kv[0], ring_.heads_at(0, 0));
          tile.multiply_keys(keys);
        });
        tile.softmax(window, ring_, acc_);
        with_codec<Config::kValues>(params_.kv[1], [&](auto codec) {
          Fragments<Config::kHead, decltype(codec)::value, kValueLanes> values;
          values.load(params_.kv[1], ring_.heads_at(1, 0));
          tile.multiply_values(values, acc_);
        });
      } else {
        const uint32_t stage = stages_.take(ring_);
        typename Stages<Config>::Keys keys;
        typename Stages<Config>::Values values;
        keys.read(stage);
        tile.multiply_keys(keys);
        // One refill is quicker, where the registers can hold K's and V's addresses and V.
        constexpr bool kIsSmall = Config::kStageBytes <= 2048;
        if constexpr (!kIsSmall) stages_.template refill<true, false>(params_, ring_);
        values.read(stage + Config::kKeyBytes);
        stages_.template refill<kIsSmall, true>(params_, ring_);
        tile.softmax(window, ring_, acc_);
        tile.multiply_values(values, acc_);
      }
    }
  }

  const Params &params_;
  AddressRing ring_;
  Scales<Config> scales_;
  Stages<Config> stages_;
  Queries<Config> queries_;
  Accumulators<Config> acc_;
};

template <class Config>
__global__ void __launch_bounds__(kThreads, Config::kBlocksPerSm)
    attend(const __grid_constant__ Params params) {
  if (!params.plan.is_table_constant) wait_for_earlier_kernels();
  const uint32_t warps_at = shared_memory() + Config::kWarpsAt + warp_index() * params.warp_bytes;
  Stages<Config>::clear(params, warps_at);
  TileScheduler<Config> scheduler;
  do {
    const int work_tiles = uniform(scheduler.next_batch(params));
    if (work_tiles) Mainloop<Config>(params, warps_at).attend(work_tiles);
  } while (!scheduler.is_done(params));
  // A block without work makes room at once. One must wait, for the sake of the next kernel.
  if (blockIdx.x == 0) wait_for_earlier_kernels();
}

template <int kHead, int kRowTiles, Codec kKeys, Codec kValues, bool kIsGrouped>
CompiledKernel compile() {
  using Config = KernelConfig<kHead, kRowTiles, kKeys, kValues, kIsGrouped>;
  return {attend<Config>,
          Config::kRows,
          kKeys,
          kValues,
          kIsGrouped,
          Config::kBlocksPerSm,
          Config::kWarpsAt,
          Config::kQuantParamsAt,
          Config::kStages * Config::kStageBytes};
}

template <int kHead>
KernelList compiled_kernels() {
  static const CompiledKernel kList[] = {
      compile<kHead, 2, Codec::kBf16, Codec::kBf16, false>(),
      compile<kHead, 2, Codec::kF16, Codec::kF16, false>(),
      compile<kHead, 2, Codec::kE4m3, Codec::kE4m3, false>(),
      compile<kHead, 2, Codec::kInt8, Codec::kInt8, false>(),
      compile<kHead, 2, Codec::kInt4, Codec::kInt4, false>(),
      compile<kHead, 2, Codec::kInt4, Codec::kInt4, true>(),
      compile<kHead, 2, Codec::kE4m3, Codec::kInt4, true>(),
      compile<kHead, 1, Codec::kBf16, Codec::kBf16, false>(),
      compile<kHead, 1, Codec::kF16, Codec::kF16, false>(),
      compile<kHead, 1, Codec::kE4m3, Codec::kE4m3, false>(),
      compile<kHead, 1, Codec::kInt8, Codec::kInt8, false>(),
      compile<kHead, 1, Codec::kInt4, Codec::kInt4, false>(),
      compile<kHead, 1, Codec::kInt4, Codec::kInt4, true>(),
      compile<kHead, 1, Codec::kE4m3, Codec::kInt4, false>(),
      compile<kHead, 1, Codec::kE4m3, Codec::kInt4, true>(),
      compile<kHead, 1, Codec::kAny, Codec::kAny, true>(),
  };
  return {std::begin(kList), std::end(kList)};
}

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_KERNEL_CUH
