// The fused kernel: a decode step's append, attention and merge. See README.md.
#ifndef CPP_KERNELS_ATTENTION_APPEND_ATTENTION_KERNEL_CUH
#define CPP_KERNELS_ATTENTION_APPEND_ATTENTION_KERNEL_CUH

#include "cpp/kernels/attention/append_attention/fold.cuh"
#include "cpp/kernels/attention/append_attention/new_rows.cuh"

namespace nbk::attention::fused {

template <class Config>
class Mainloop {
 public:
  __device__ __forceinline__ Mainloop(const Params &params, const Place &place, const Span &span,
                                      const Deal &deal)
      : params_(params), place_(place), span_(span), deal_(deal) {}

  __device__ __forceinline__ static int own_token() {
    return warp() * kWarpTokens + lane_index() % kWarpTokens;
  }

  // `guess` is this lane's entry, unless a window has moved on.
  __device__ __forceinline__ void start(Entry guess, const nbk_token &unchecked) {
    const int position = deal_.first + own_token();
    if (__builtin_expect(guess.position != position, 0))
      guess = Entry::at(params_, place_, position);
    token_ = Token::of(params_, place_, span_, guess);
    if (!params_.has_constant_cache) {
      prefetch_token<Config>(params_.kv[0].codes, token_);
      prefetch_token<Config>(params_.kv[1].codes, token_);
      wait_for_earlier_kernels();
    }
    start_copies();
    if (Config::kStages == 1) prefetch_token<Config>(params_.kv[1].codes, token_);
    fresh_ = NewToken::of(params_, unchecked);
    const bool is_poisoned = span_.is_bad && params_.plan.table.faults.poisons;
    sink_ = is_poisoned ? kPoison : sink_of(params_, place_.query_head());
  }

  // While K is on its way, the last warps each run a part of the loop to warm the i-cache, as in
  // warm_icache_and_run.
  __device__ __forceinline__ void run(SegmentSums<Config> &sums) {
    const ClusterFold<Config> fold(deal_.blocks);
    sums.clear();
    int queries = place_.rows;
    int round = 0;
    const int own_warp = warp_index();
#pragma unroll 1
    for (int pass = !params_.warms_icache || warp() < kWarmsOutput;; pass = 1) {
      const bool is_live = uniform(pin_register(pass));
      const auto runs = [&](int warmer) { return is_live || own_warp == warmer; };
      const bool has_segment = place_.rank < deal_.segments;
      bool ends_segment = true;
      if (has_segment) {
        const int first = deal_.first;
        const Token token = token_;
        int source = -1;
        uint32_t needs = 0;
        if (is_live) {
          source = token.source(params_, fresh_);
          needs = agree_on_needs(source, queries > 0);
          ends_segment = advance();
        }
        // First, because the keys leave too few registers.
        if (runs(kWarmsRows))
          prepare_rows<Config>(params_, place_, fresh_, queries, needs, is_live);
        Scores<kWarpTokens> scores = {};
        if (runs(kWarmsScores)) scores = score(first, token, source, queries > 0 || needs, is_live);
        if (runs(kWarmsSums)) {
          sums.add(scores, is_live, [&] {
            finish_copy<0>();
            place_new_values<Config>(source);
          });
        }
      }
      const bool ends = ends_segment && (deal_.segments <= deal_.blocks || !is_live);
      if (is_live && !ends && deal_.first < span_.end) {
        __syncthreads();
        start_copies();
      }
      if (is_live) queries = 0;
      if (!ends_segment) continue;
      if (is_live) cluster_wait();
      if (has_segment && runs(kWarmsFold)) fold.send(place_, sums, is_live);
      if (is_live ? fold.owns(place_) : own_warp <= kWarmsFold) {
        const Output<Config> output(params_, place_, is_live && ends);
        Partial<Config> folded;
        if (runs(kWarmsFold))
          folded = fold.receive(params_, place_, min(deal_.segments, deal_.blocks), round, is_live);
        if (ends && runs(kWarmsOutput)) output.write(params_, place_, folded, sink_);
        if (!ends) fold.keep(params_, folded);
      }
      if (ends && place_.rank == 0 && runs(kWarmsOutput))
        store_rows<Config>(params_, place_, fresh_, partials_barrier<Config>(0), round % 2,
                           is_live);
      if (ends && is_live) return;
      sums.clear();
      if (!is_live) continue;
      __syncwarp();
      cluster_arrive_relaxed();
      deal_.segments -= deal_.blocks;
      ++round;
    }
  }

 private:
  static constexpr int kWarpTokens = Config::kWarpTokens;
  enum { kWarmsOutput = kWarps - 5, kWarmsFold, kWarmsSums, kWarmsScores, kWarmsRows };

  __device__ __forceinline__ void start_copies() const {
#pragma unroll
    for (int side = 0; side < Config::kStages; ++side) start_copy<Config>(params_, side, token_);
  }

  // For the whole block: the set of requests whose new rows it needs for this stage.
  __device__ __forceinline__ uint32_t agree_on_needs(int source, bool is_first) const {
    // Alone, a request can only need its own. Without the barrier, rows wait for no warming.
    if (params_.requests == 1 && is_first) return 1;
    const bool needs_own = is_first && place_.rank == 0;
    uint32_t (&needs)[kWarps] = Config::storage().needs;
    const uint32_t own = __reduce_or_sync(~0U, source >= 0 ? 1U << source : 0);
    if (lane_index() == 0) needs[warp()] = own | (needs_own ? 1U << place_.request : 0);
    __syncthreads();
    return __reduce_or_sync(~0U, needs[lane_index() % kWarps]);
  }

  // To the block's next stage, which it takes to L2. Returns whether that is in another segment.
  __device__ __forceinline__ bool advance() {
    const int first = deal_.first;
    deal_.first += Config::kStage;
    if (deal_.segments <= deal_.blocks && deal_.first >= span_.end) return true;
    const bool ends_segment = deal_.first >= min(segment_end(params_, first), span_.end);
    if (ends_segment) {
      const bool is_last = place_.rank + deal_.blocks >= deal_.segments;
      deal_.first = is_last ? span_.end : skip_segments(params_, first, deal_.blocks);
    }
    if (deal_.first >= span_.end) return ends_segment;
    token_ =
        Token::of(params_, place_, span_, Entry::at(params_, place_, deal_.first + own_token()));
    for (const KvOperand &operand : params_.kv) prefetch_token<Config>(operand.codes, token_);
    return ends_segment;
  }

  __device__ __forceinline__ Scores<kWarpTokens> score(int first, Token token, int source,
                                                       bool has_new_rows, bool is_live) const {
    Keys<Config> keys = {};
    if (is_live) {
      finish_copy<Config::kStages - 1>();
      keys.load();
      if (Config::kStages == 1) start_copy<Config>(params_, NBK_SIDE_V, token);
      wait_for_earlier_kernels();
      // No sooner, or its first weights would hold up the cache.
      allow_next_kernel();
      if (has_new_rows) __syncthreads();
    }
    keys.take_new(is_live ? source : 0, is_live);
    Scores<kWarpTokens> scores = keys.multiply(place_.rows, is_live);
    first += warp() * kWarpTokens;
    scores.scale(0, params_.query_factor);
    if (__builtin_expect(params_.adjusts_scores && is_live, 0)) adjust(scores, first);
    const uint32_t missing =
        __ballot_sync(~0U, token.slot == Token::kMissing && lane_index() < kWarpTokens);
    scores.mask(0, params_, {seen_between(span_.begin, span_.end, first)}, {missing});
    return scores;
  }

  __device__ __forceinline__ void adjust(Scores<kWarpTokens> &scores, int first) const {
    if (params_.plan.soft_cap != 0) scores.cap(0, params_);
    if (params_.plan.slopes.part.data)
      scores.add_slope(0, params_, {place_.request, place_.query_head(), span_.end - 1}, first);
  }

  const Params &params_;
  const Place place_;
  const Span span_;
  Deal deal_;
  NewToken fresh_;
  Token token_;  // Of the next stage.
  float sink_;
};

// A block then fits beside one of the decode matmul, and can fetch the cache while that runs.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
#define NBK_FUSED_BOUNDS __maxnreg__(Config::kHead <= 128 ? 112 : 128)
#else
#define NBK_FUSED_BOUNDS __launch_bounds__(kWarps *kWarp, 2)
#endif

template <class Config>
__global__ void NBK_FUSED_BOUNDS append_and_attend(const __grid_constant__ Params params) {
  if (!params.has_constant_indices) wait_for_earlier_kernels();
  // All of the first loads make one trip to memory.
  const Place place = Place::of(params);
  const auto length = static_cast<int>(params.lengths[place.request]);
  const Entry guess =
      Entry::at(params, place, place.rank * kShortSegment + Mainloop<Config>::own_token());
  const nbk_token unchecked = NewToken::load(params);
  const Mbarrier barrier = partials_barrier<Config>(warp_index());
  if (is_elected()) barrier.init(1);
  __syncwarp();
  cluster_arrive_relaxed();
  const Span span = Span::of(params, uniform(length));
  const Deal deal = Deal::of<Config>(params, span, place.rank);
  if (place.rank >= deal.blocks) return cluster_wait();
  Mainloop<Config> mainloop(params, place, span, deal);
  SegmentSums<Config> sums;
  mainloop.start(guess, unchecked);
  mainloop.run(sums);
}

#undef NBK_FUSED_BOUNDS

}  // namespace nbk::attention::fused

#endif  // CPP_KERNELS_ATTENTION_APPEND_ATTENTION_KERNEL_CUH
