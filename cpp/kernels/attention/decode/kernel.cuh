// The decode kernel: small persistent blocks, whose warps share each KV tile.
#ifndef CPP_KERNELS_ATTENTION_DECODE_KERNEL_CUH
#define CPP_KERNELS_ATTENTION_DECODE_KERNEL_CUH

#include <iterator>

#include "cpp/kernels/attention/decode/loader.cuh"
#include "cpp/kernels/attention/decode/products.cuh"
#include "cpp/kernels/attention/decode/scales.cuh"
#include "cpp/kernels/attention/epilogue.cuh"
#include "cpp/kernels/attention/queries.cuh"

namespace nbk::attention::decode {

// A lane's arrays. Given one object with both these and addresses, CUDA 13.0 never ends compiling.
template <class Config>
struct Registers {
  static constexpr int kCount = ValueSums<Config>::kCount;

  Scales<Config> scales;
  uint32_t head_scales[2];  // Of the next work tile.
  Seen<Config::kWarpTokens> seen[2];
  OnlineSoftmax softmax[2];
  ValueSums<Config> sums;
  Totals<kCount, Config::kIsUsual ? 1 : 2> totals;
  float4 kept[kCount / 4];
};

template <class Config>
class Mainloop {
 public:
  __device__ __forceinline__ Mainloop(const Params &params, int work_tiles, Registers<Config> &regs)
      : params_(params), regs_(regs), loader_(params, work_tiles), tile_(loader_.tile()) {}

  __device__ __forceinline__ const Loader<Config> &loader() const { return loader_; }

  __device__ __forceinline__ void run() {
    Token token = start();
    const bool is_cramped = Config::kMayBeCramped && params_.is_cramped;
    bool starts_work = true;
#pragma unroll 1
    for (int keys = 0, values = 0;;) {
      const TileWalk<kTile> next = loader_.tile();
      const bool has_next = loader_.has_tile();
      const bool ends_work = next.work_at != tile_.work_at;
      const int next_keys = Config::kKeyStages - 1 - keys;
      const int next_values = is_cramped || values + 1 == Config::kValueStages ? 0 : values + 1;
      const uint32_t missing = token.missing;
      const bool is_whole = token.is_whole;
      const auto start_next = [&]() NBK_INLINE_LAMBDA {
        if (has_next) token = loader_.start(params_, next_keys, next_values, [] {});
        cp_async_commit();
        if (has_next && !Config::kCopiesEarly) loader_.advance(params_);
      };
      if (Config::kSharesStage) __syncthreads();
      if (Config::kCopiesEarly) start_next();
      const int top = regs_.scales.store(params_, values);
      // Only now: loads share a scoreboard, so the scales would wait for the new look-up too.
      if (has_next && Config::kCopiesEarly) loader_.advance(params_);
      if (has_next) regs_.scales.fetch(params_, token);
      cp_async_wait<Config::kKeyStages - 1>();
      __syncwarp();
      if (starts_work) begin_work();

      auto &stages = Config::storage().stages;
      const uint32_t keys_at = Config::address_of(stages.keys[keys]);
      WarpScores scores;
      multiply_keys<Config>(params_, Config::address_of(stages.queries), keys_at, scores);
      const bool is_plain = find_maxes(missing, is_whole, top, scores);
      __syncthreads();
      if (!Config::kCopiesEarly && !is_cramped) start_next();
      if (has_next && ends_work) {
        Loader<Config>::start_queries(params_, next.work(),
                                      Loader<Config>::find_queries(params_, next.work()));
        cp_async_commit();
        fetch_head_scales(token);
      }
      weigh(is_plain, scores);
      __syncthreads();
      if (Sums::has_columns())
        add_values(Config::kSharesStage ? keys_at : Config::address_of(stages.values[values]),
                   values);
      if (is_cramped) {
        __syncthreads();
        start_next();
      }
      if (ends_work || next.first == segment_end_) {
        if (Sums::has_columns()) end_segment(ends_work);
        begin_segment(next.first);
      }

      if (!has_next) break;
      tile_ = next;
      starts_work = ends_work;
      keys = next_keys;
      values = next_values;
    }
  }

 private:
  static constexpr int kTile = Config::kTile;
  static constexpr int kWarps = Config::kWarps;
  static constexpr int kWarpTokens = Config::kWarpTokens;
  static_assert(Config::kCopiesEarly || !Config::kIsScaled);
  static constexpr bool kMayHaveHeadScales =
      Config::kIsScaled && !(Config::kIsUsual && is_integer(Config::kKeys));
  using Sums = ValueSums<Config>;
  using WarpScores = Scores<kWarpTokens>;

  struct Place {
    int row = lane_index() / 4;
    int column = Sums::first_column();
    bool leads = threadIdx.x < kWarp && lane_index() % 4 == 0;

    static constexpr bool kHasOctets = false;

    __device__ __forceinline__ static int offset(int pair) { return Sums::offset(pair); }
  };

  template <class Action>
  __device__ __forceinline__ void for_halves(Action action) const {
    action(0);
    if (!Config::kIsUsual && has_two_halves_) action(1);
  }

  // Starts the first tile's copies, and returns this lane's token of it.
  __device__ __forceinline__ Token start() {
    const uint8_t *query = Loader<Config>::find_queries(params_, tile_.work());
    const Token token = loader_.start(params_, 0, 0, [&] {
      wait_for_earlier_kernels();
      Loader<Config>::start_queries(params_, tile_.work(), query);
    });
    cp_async_commit();
    // No sooner: the kernel that merges splits reads the tables before its own wait.
    allow_next_kernel();
    loader_.advance(params_);
    regs_.scales.fetch(params_, token);
    fetch_head_scales(token);
    regs_.totals.clear();
    begin_segment(tile_.first);
    return token;
  }

  __device__ __forceinline__ void fetch_head_scales(const Token &token) {
#pragma unroll
    for (int i = 0; i < 2 && kMayHaveHeadScales; ++i) {
      const Array &scales = params_.kv[i].scales;
      regs_.head_scales[i] =
          load_aligned(scales.at<true>({0, 0}, token.head),
                       params_.kv[i].scaling == Scaling::kHead ? scales.element_bytes : 0);
    }
  }

  __device__ __forceinline__ float head_scale_of(int operand) const {
    return kMayHaveHeadScales ? head_scale(params_.kv[operand], regs_.head_scales[operand]) : 1;
  }

  __device__ __forceinline__ void begin_work() {
    has_two_halves_ = __any_sync(~0U, tile_.work().rows > kRows / 2);
    is_mixed_ = __any_sync(~0U, tile_.differs_by_row(0, NBK_MOST_ATTENDED));
    if (Loader<Config>::has_queries(tile_.work())) {
      const auto query = Loader<Config>::query();
      const float of_query = Config::kIsUsual && Config::kKeys == Codec::kE4m3
                                 ? query.template fit_as<true>(true, 0, Config::kKeys)
                                 : query.fit(params_, Config::kKeys);
      if (lane_index() % kLinePieces == 0) {
        Config::storage().row_factors[Loader<Config>::query_row()] =
            row_factor(params_, of_query, head_scale_of(0));
      }
    }
    value_scale_ = head_scale_of(1);
    __syncthreads();
  }

  __device__ __forceinline__ static uint32_t factors_at(int operand) {
    return Config::address_of(Config::storage().factors[operand]) + warp() * kWarpTokens * 4;
  }

  __device__ __forceinline__ bool has_factors(int operand) const {
    return Config::has_factors(params_, operand);
  }

  // This warp's place in an array with a value from each.
  template <class Four>
  __device__ __forceinline__ static auto &own_in(Four *first, int pitch) {
    return (&first[size_t{threadIdx.x / kWarp / 4} * pitch].x)[warp() % 4];
  }

  __device__ __forceinline__ int first_token() const { return tile_.first + warp() * kWarpTokens; }

  __device__ __forceinline__ Row row(int half) const {
    return Row::of(params_, tile_.work(), half * 8 + lane_index() / 4);
  }

  // `top` is of all the warp's tokens. Returns whether every row sees them all, just as they are.
  __device__ __forceinline__ bool find_maxes(uint32_t missing, bool is_whole, int top,
                                             WarpScores &scores) const {
    auto &storage = Config::storage();
    const WorkTile &work = tile_.work();
    const int first = first_token();
    const bool is_plain = !params_.adjusts_scores & !missing & (first >= work.plain_begin) &
                          (first + kWarpTokens <= work.plain_end);
    for_halves([&](int half) NBK_INLINE_LAMBDA {
      const int index = half * 8 + lane_index() / 4;
      if (has_factors(0)) {
        scores.scale(half, storage.row_factors[index], factors_at(0));
      } else {
        scores.scale(half, storage.row_factors[index]);
      }
      int own_top = top;
      if constexpr (Config::kIsUsual) {
        // The tokens that it does not see were not loaded, and have no factor.
        if (!is_whole)
          scores.mask(half, params_, {seen_between(work.begin, work.end, first)}, {missing});
      } else if (!is_plain) {
        if (params_.plan.soft_cap != 0) scores.cap(half, params_);
        if (params_.plan.slopes.part.data) scores.add_slope(half, params_, row(half), first);
        const auto seen = regs_.seen[half] = Seen<kWarpTokens>::of(params_, work, row(half), first);
        scores.mask(half, params_, seen, {missing});
        if (has_factors(1)) own_top = WarpScores::top_of(seen, factors_at(1));
      }
      const float largest = scores.row_max(half);
      if (lane_index() % 4 != 0) return;
      own_in(&storage.maxes[0][index], kRows) = largest;
      if (has_factors(1)) own_in(&storage.tops[0][index], kRows) = own_top;
    });
    return Config::kIsUsual || is_plain;
  }

  __device__ __forceinline__ void weigh(bool is_plain, WarpScores &scores) {
    constexpr nbk_dtype kHalf = half_of(Config::kValues);
    auto &storage = Config::storage();
    uint32_t weights[Config::kWarpSteps][4] = {};
    for_halves([&](int half) NBK_INLINE_LAMBDA {
      OnlineSoftmax &softmax = regs_.softmax[half];
      float largest = -INFINITY;
      int top = 0;
#pragma unroll
      for (int i = 0; i < kWarps / 4; ++i) {
        const float4 maxes = storage.maxes[i][half * 8 + lane_index() / 4];
        largest = fmaxf(largest, fmaxf(fmaxf(maxes.x, maxes.y), fmaxf(maxes.z, maxes.w)));
        const int4 tops = has_factors(1) ? storage.tops[i][half * 8 + lane_index() / 4] : int4{};
        top = max(max(top, max(tops.x, tops.y)), max(tops.z, tops.w));
      }
      regs_.sums.scale(half, softmax.advance(largest, top));
      float total = scores.exponentiate(half, softmax, 0);
      if constexpr (Config::kWarpSteps > 1)
        total = __fadd_rn(total, scores.exponentiate(half, softmax, 1));
      own_in(&storage.totals[half][0][lane_index()], kWarp) = total;
      if (has_factors(1)) {
        scores.scale(half, softmax.gain(), factors_at(1));
        // An unseen token's factor may be anything.
        if (!is_plain) scores.hide(half, regs_.seen[half], 0);
      } else if (kHalf == NBK_F16) {
        scores.scale(half, softmax.gain());
      }
#pragma unroll
      for (int i = 0; i < 2 * Config::kWarpSteps; ++i)
        weights[i / 2][i % 2 * 2 + half] = scores.template weights<kHalf>(half, i);
    });
#pragma unroll
    for (int step = 0; step < Config::kWarpSteps; ++step) {
      const uint32_t (&own)[4] = weights[step];
      storage.weights[warp() * Config::kWarpSteps + step][lane_index()] = {own[0], own[1], own[2],
                                                                           own[3]};
    }
  }

  __device__ __forceinline__ void add_values(uint32_t values, int stage) {
    if (Config::kIsUsual || !is_mixed_ || !tile_.differs_by_row(tile_.first, kTile)) {
      regs_.sums.multiply(params_, values, stage);
    } else {
      regs_.sums.multiply_apart(params_, tile_, values, stage);
    }
    for_halves([&](int half) NBK_INLINE_LAMBDA {
      float totals[kWarps];
#pragma unroll
      for (int i = 0; i < kWarps / 4; ++i) {
        const float4 four = Config::storage().totals[half][i][lane_index()];
        __builtin_memcpy(&totals[4 * i], &four, sizeof four);
      }
      regs_.softmax[half].add(totals);
    });
  }

  __device__ __forceinline__ void end_segment(bool ends_work) {
    const auto kept = [&](int i) -> float4 & { return regs_.kept[i]; };
    float sums[Sums::kCount];
    regs_.sums.gather(sums);
    regs_.totals.fold(params_, regs_.softmax, value_scale_, sums, kept);
    regs_.totals.keep(sums, kept);
    if (ends_work || !tile_.work().folds)
      regs_.totals.write(params_, tile_.work(), tile_.first, sums, Place());
  }

  __device__ __forceinline__ void begin_segment(int position) {
    segment_end_ = segment_end(params_, position);
    regs_.sums = {};
    regs_.softmax[0] = regs_.softmax[1] = OnlineSoftmax::fresh(params_.first_top);
  }

  const Params &params_;
  Registers<Config> &regs_;
  Loader<Config> loader_;
  TileWalk<kTile> tile_;
  int segment_end_;
  bool has_two_halves_;
  bool is_mixed_;  // Whether the rows see different tokens.
  float value_scale_;
};

template <class Config>
__global__ void __launch_bounds__(Config::kWarps *kWarp, Config::kBlocksPerSm)
    attend(const __grid_constant__ Params params) {
  if (!params.plan.is_table_constant) wait_for_earlier_kernels();
  auto &storage = Config::storage();
  TileScheduler<Config::kTile, Config::kWarps> scheduler(params,
                                                         Config::address_of(storage.scheduler));
#pragma unroll 1
  for (bool is_first = true; !scheduler.is_done(params); is_first = false) {
    const int work_tiles = uniform(scheduler.list(params, Config::address_of(storage.list)));
    if (work_tiles == 0) break;
    Registers<Config> regs = {};
    Mainloop<Config> mainloop(params, work_tiles, regs);
    if (is_first && params.plan.is_table_constant) mainloop.loader().prefetch(params);
    mainloop.run();
    __syncthreads();
  }
  // A block without work makes room at once. One must wait, for the sake of the next kernel.
  if (blockIdx.x == 0) wait_for_earlier_kernels();
}

template <int kHead, Codec kKeys, Codec kValues, Form kForm>
CompiledKernel compile() {
  using Config = KernelConfig<kHead, kKeys, kValues, kForm>;
  const auto suits = [](const Params &params) {
    return kForm != Form::kUsual || is_usual<kKeys>(params);
  };
  return {attend<Config>,
          kKeys,
          kValues,
          Config::kIsGrouped,
          suits,
          Config::kBlocksPerSm,
          Config::kWarps * kWarp,
          sizeof(typename Config::SharedStorage),
          Config::kLeastBytes};
}

template <int kHead>
KernelList compiled_kernels() {
  static const CompiledKernel kList[] = {
      compile<kHead, Codec::kBf16, Codec::kBf16, Form::kUsual>(),
      compile<kHead, Codec::kE4m3, Codec::kE4m3, Form::kUsual>(),
      compile<kHead, Codec::kInt4, Codec::kInt4, Form::kUsual>(),
      compile<kHead, Codec::kBf16, Codec::kBf16, Form::kAny>(),
      compile<kHead, Codec::kF16, Codec::kF16, Form::kAny>(),
      compile<kHead, Codec::kE4m3, Codec::kE4m3, Form::kAny>(),
      compile<kHead, Codec::kInt8, Codec::kInt8, Form::kAny>(),
      compile<kHead, Codec::kInt4, Codec::kInt4, Form::kAny>(),
      compile<kHead, Codec::kInt4, Codec::kInt4, Form::kGrouped>(),
      compile<kHead, Codec::kE4m3, Codec::kInt4, Form::kGrouped>(),
  };
  return {std::begin(kList), std::end(kList)};
}

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_KERNEL_CUH
