// The attention kernel: persistent blocks that go through their units leg by leg.
#ifndef CPP_KERNELS_ATTENTION_KERNEL_CUH
#define CPP_KERNELS_ATTENTION_KERNEL_CUH

#include <iterator>

#include "cpp/kernels/attention/finish.cuh"
#include "cpp/kernels/attention/stages.cuh"

namespace nbk::attention {

template <class V>
class Attender {
 public:
  __device__ __forceinline__ Attender(const Job &job, uint32_t warps_at)
      : job_(job), ring_(warps_at), scales_(warps_at), stages_(job, warps_at) {}

  // For the whole block, on the units that were just dealt.
  __device__ __forceinline__ void attend(int units) {
    const uint32_t end = shared_memory() + V::kUnitsAt + units * sizeof(Unit);
    const bool has_many = units >= V::kManyUnits;
    Leg leg = {};  // No rounds, so that the first turn only looks ahead.
    Leg next = {shared_memory() + V::kUnitsAt};
    next.begin = uniform(next.unit().begin);
    bool starts_unit = true;
    do {
      if (leg.rounds) prepare(leg, starts_unit);
      if (next.unit_at != end) {
        look_ahead(next, leg, has_many ? V::kFirstTilesOfMany : V::kFirstTiles);
      } else if (V::kLastTiles > V::kStages && has_many) {
        ring_.prefetch(job_, V::kStages, V::kLastTiles);
      }
      if (leg.rounds) {
        if (starts_unit) __syncthreads();
        run(leg);
        starts_unit = next.unit_at != leg.unit_at;
        if (starts_unit) Finisher<V>::finish(job_, leg.unit(), running_);
      }
      leg = next;
      if (next.unit_at == end) continue;
      next.begin += job_.leg_rounds * NBK_ROUND_TOKENS;
      if (next.begin < uniform(next.unit().end)) continue;
      next.unit_at += sizeof(Unit);
      if (next.unit_at != end) next.begin = uniform(next.unit().begin);
    } while (leg.unit_at != end);
  }

 private:
  __device__ __forceinline__ void prepare(const Leg &leg, bool starts_unit) {
    if (starts_unit) {
      queries_.store(job_, leg.unit());
      running_.clear(job_);
    }
    if constexpr (V::kIsScaled) {
      ValueRange range = running_.range;
      scales_.store(job_, leg.unit(), range);
      running_.widen_range(range);
    }
  }

  __device__ __forceinline__ void look_ahead(Leg &next, const Leg &current, int first_tiles) {
    const Unit &unit = next.unit();
    const int rounds = (unit.end - next.begin + NBK_ROUND_TOKENS - 1) / NBK_ROUND_TOKENS;
    next.rounds = uniform(min(max(rounds, 1), job_.leg_rounds));
    Slot slots[kOwnTokens];
    ring_.list(job_, next, slots);
    if (!current.rounds) {
      ring_.prefetch(job_, 0, first_tiles);
      wait_for_earlier_kernels();
      // No sooner: the kernel that combines chunks reads the tables before its own wait.
      allow_next_kernel();
    }
    if (next.unit_at != current.unit_at) queries_.fetch(job_, unit);
    if constexpr (V::kIsScaled) scales_.fetch(job_, slots, unit);
    if constexpr (!V::kIsGeneral) stages_.fill(job_, ring_);
  }

  __device__ __forceinline__ void run(const Leg &leg) {
#pragma unroll 1
    for (int round = 0; round < leg.rounds; ++round, ring_.advance()) {
      Tile<V> tile(job_, scales_, round);
      if constexpr (V::kIsGeneral) {
        with_codec<V::kKeys>(job_.sides[0], [&](auto codec) {
          Heads<V::kHead, decltype(codec)::value, kKeyLanes> keys;
          keys.load(job_.sides[0], ring_.heads_at(0, 0));
          tile.multiply_keys(keys);
        });
        tile.weigh(leg, ring_, running_);
        with_codec<V::kValues>(job_.sides[1], [&](auto codec) {
          Heads<V::kHead, decltype(codec)::value, kValueLanes> values;
          values.load(job_.sides[1], ring_.heads_at(1, 0));
          tile.multiply_values(values, running_);
        });
      } else {
        const uint32_t stage = stages_.take(ring_);
        typename Stages<V>::Keys keys;
        typename Stages<V>::Values values;
        keys.read(stage);
        tile.multiply_keys(keys);
        // One refill is quicker, where the registers can hold both sides' addresses and V.
        constexpr bool kIsSmall = V::kStageBytes <= 2048;
        if constexpr (!kIsSmall) stages_.template refill<true, false>(job_, ring_);
        values.read(stage + V::kKeyBytes);
        stages_.template refill<kIsSmall, true>(job_, ring_);
        tile.weigh(leg, ring_, running_);
        tile.multiply_values(values, running_);
      }
    }
  }

  const Job &job_;
  Ring ring_;
  Scales<V> scales_;
  Stages<V> stages_;
  Queries<V> queries_;
  RunningSums<V> running_;
};

template <class V>
__global__ void __launch_bounds__(kThreads, V::kBlocksPerSm)
    attend_chunks(const __grid_constant__ Job job) {
  if (!job.plan.is_table_constant) wait_for_earlier_kernels();
  const uint32_t warps_at = shared_memory() + V::kWarpsAt + warp_index() * job.warp_bytes;
  Stages<V>::clear(job, warps_at);
  Dealer<V> dealer;
  do {
    const int units = uniform(dealer.deal(job));
    if (units) Attender<V>(job, warps_at).attend(units);
  } while (!dealer.is_done(job));
  // A block without units makes room at once. One must wait, for the sake of the next kernel.
  if (blockIdx.x == 0) wait_for_earlier_kernels();
}

template <int kHead, int kRowTiles, Codec kKeys, Codec kValues, bool kIsGrouped>
Compiled compile() {
  using V = Variant<kHead, kRowTiles, kKeys, kValues, kIsGrouped>;
  return {attend_chunks<V>, V::kRows,     kKeys,
          kValues,          kIsGrouped,   V::kBlocksPerSm,
          V::kWarpsAt,      V::kLevelsAt, V::kStages * V::kStageBytes};
}

template <int kHead>
CompiledList compiled_variants() {
  static const Compiled kList[] = {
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

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_KERNEL_CUH
