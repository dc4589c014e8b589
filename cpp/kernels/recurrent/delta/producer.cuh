// The producers' roles: a warp each puts a chunk's q, k, v and gates into shared memory, in f32.
#ifndef CPP_KERNELS_RECURRENT_DELTA_PRODUCER_CUH
#define CPP_KERNELS_RECURRENT_DELTA_PRODUCER_CUH

#include "cpp/kernels/recurrent/conv/channels.cuh"
#include "cpp/kernels/recurrent/delta/params.cuh"

namespace nbk::delta {

// Where the first three roles read.
struct Source {
  nbk_rows x;
  int first;  // Column of x.
  int end;
  int channel;  // Of the convolution, for column 0.

  __device__ __forceinline__ Source(const nbk_delta_plan &plan, const Band &band, int role) {
    const bool is_v = role == kValues;
    x = nbk_rows_across(is_v            ? &plan.v
                        : role == kKeys ? &plan.k
                                        : &plan.q,
                        is_v ? band.head : band.k_head);
    first = is_v ? band.first_row : 0;
    end = is_v ? min(plan.v_size, first + kBandRows) : plan.k_size;
    channel = is_v            ? nbk_v_channel(&plan, band.head)
              : role == kKeys ? nbk_k_channel(&plan, band.k_head)
                              : nbk_q_channel(&plan, band.k_head);
  }
};

template <int kCount>
__device__ __forceinline__ void store_quads(float *to, const Floats<kCount> &values) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4)
    *reinterpret_cast<float4 *>(to + i) = {values.of[i], values.of[i + 1], values.of[i + 2],
                                           values.of[i + 3]};
}

template <nbk_dtype kX, int kCount>
__device__ __forceinline__ Floats<kCount> rounded(Floats<kCount> values) {
  Packet<nbk_dtype_bits(kX), kCount> codes;
  nbk_pack(kX, codes.words, values.of, kCount, NBK_OVERFLOW_NONFINITE);
  nbk_unpack(kX, values.of, codes.words, kCount);
  return values;
}

// For a whole warp, which has q or k of some tokens. Each sum of squares is warp_sum's butterfly,
// but a lane passes on half of its tokens at each step, and so ends with one.
template <int kTokens, int kCount>
__device__ __forceinline__ void to_length(Floats<kCount> (&tokens)[kTokens], float length) {
  float squares[kTokens] = {};
#pragma unroll
  for (int i = 0; i < kTokens; ++i) {
    for (const float value : tokens[i].of) squares[i] = fmaf(value, value, squares[i]);
  }
#pragma unroll
  for (int distance = kWarp / 2, half = kTokens / 2; distance > 0; distance /= 2, half /= 2) {
    const bool is_upper = lane_index() & distance;
#pragma unroll
    for (int i = 0; i < max(half, 1); ++i) {
      const float low = squares[i];
      const float high = squares[i + half];
      squares[i] = (is_upper ? high : low) + __shfl_xor_sync(~0U, is_upper ? low : high, distance);
    }
  }
  const float own = __fmul_rn(nbk_l2_factor(squares[0]), length);
#pragma unroll
  for (int i = 0; i < kTokens; ++i) {
    const float factor = kTokens == 1 ? own : __shfl_sync(~0U, own, i * kWarp / kTokens);
    for (float &value : tokens[i].of) value = __fmul_rn(value, factor);
  }
}

// Convolves q, k or v, and takes the first two to their length. A lane has kPart tokens of each
// chunk. In the pipelined form their steps interleave, and otherwise they go one by one.
template <class Config, nbk_dtype kX, int kPart>
class Stream {
 public:
  // `first` starts a chunk. The lane has that `part` of it, and that `packet` of the channels.
  __device__ __forceinline__ Stream(const nbk_delta_plan &plan, const Source &source, int role,
                                    int part, int packet, nbk_span span, int64_t slot, int first)
      : role_(role),
        column_(packet * kPacket),
        row_(part * kPart),
        channels_(plan.conv, source.x, source.first + column_, source.end,
                  source.channel + source.first + column_),
        scale_(role == kQueries ? plan.scale : 1),
        token_(first + row_),
        last_(row_ < Config::kChunk ? span.first + span.count - 1 : -1) {
    if (Config::kIsPipelined && token_ > last_) return;
    channels_.load(token_, last_, inputs_);
    if (token_ == span.first) {
      channels_.load_state(slot);
    } else {
      channels_.load_inputs_before(token_);
    }
    channels_.load_taps();
  }

  // Its part of the next chunk, which may run past the request, into rows that nobody reads.
  __device__ __forceinline__ void produce(typename Config::Stage &stage) {
    const bool is_v = role_ == kValues;
    const int pitch = is_v ? kBandRows : Config::kColumns;
    float *to = (is_v             ? stage.v[0]
                 : role_ == kKeys ? stage.k[0]
                                  : stage.q[1]) +
                row_ * pitch + column_;
    // The wait for the consumers covers the latency of L2, but not that of DRAM.
    const int later = token_ + 3 * Config::kChunk + lane_index() % kPart;
    if (Config::kIsPipelined && later <= last_) channels_.prefetch_input(later);
#pragma unroll 1
    for (int done = 0; done < kPart && token_ <= last_; done += kGroup) {
      Values results[kGroup];
      if (Config::kIsPipelined && channels_.is_usual()) {
        convolve<true>(results);
      } else {
        convolve<false>(results);
      }
      token_ += Config::kIsPipelined ? Config::kChunk : 1;
      if (token_ <= last_) {
        channels_.load(token_, last_, inputs_);
        if (Config::kIsPipelined) channels_.load_inputs_before(token_);
      }
      if (!is_v) to_length(results, scale_);
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const int offset = (done + i) * pitch;
        if (column_ < pitch) store_quads(to + offset, results[i]);
      }
    }
  }

 private:
  static constexpr int kPacket = Config::kPacket;
  static constexpr int kGroup = Config::kIsPipelined ? kPart : 1;
  using Channels = conv::Channels<kX, kPacket>;
  using Values = typename Channels::Values;

  template <bool kIsUsual>
  __device__ __forceinline__ void convolve(Values (&results)[kGroup]) {
#pragma unroll
    for (int i = 0; i < kGroup; ++i)
      results[i] = rounded<kX>(channels_.template step<kIsUsual>(inputs_[i]));
  }

  const int role_;
  const int column_;  // This and the row are in the stage.
  const int row_;
  Channels channels_;
  typename Channels::Codes inputs_[kGroup];
  const float scale_;
  int token_;  // The first of the inputs.
  const int last_;
};

// One element that is converted only when it is used, so that several loads can be in flight.
class LazyFloat {
 public:
  __device__ __forceinline__ LazyFloat(const nbk_rows &rows, int64_t row, int64_t column)
      : dtype_(rows.dtype) {
    if (rows.data)
      code_ = read_element(nbk_address_in(&rows, row, column), 0, dtype_ == NBK_F32 ? 32 : 16);
  }
  __device__ __forceinline__ float operator()() const { return nbk_float_of_code(dtype_, code_); }

 private:
  nbk_dtype dtype_;
  uint32_t code_ = 0;
};

// A lane for each token.
template <class Config>
__device__ __forceinline__ void produce_gates(const nbk_delta_plan &plan, int head, int first,
                                              int count, typename Config::Stage &stage) {
  const int lane = lane_index();
  const int token = first + min(lane, count - 1);
  const LazyFloat a(nbk_rows_across(&plan.a, head), token, 0);
  const LazyFloat b(plan.b, token, head);
  const LazyFloat a_log(plan.a_log, 0, head);
  const LazyFloat dt_bias(plan.dt_bias, head, 0);
  const int64_t slot = nbk_kept_slot(&plan.batch, token);
  const uint32_t keepers = __ballot_sync(~0U, lane < count && slot >= 0);
  if (lane >= count) return;
  stage.gates[lane] = {nbk_delta_decay(&plan, -expf(a_log()), dt_bias(), a()), nbk_delta_beta(b())};
  stage.kept_slots[lane] = slot;
  if (lane == 0) stage.keepers = keepers;
}

// With a gate for each channel. All producers take the tokens in turn.
template <class Config>
__device__ __noinline__ void produce_decays(const nbk_delta_plan &plan, int head, int producer,
                                            int first, int count, int stage) {
  constexpr int kPacket = Config::kPacket;
  constexpr int kProducers = Config::kProducers;
  const int column = lane_index() * kPacket;
  const int left = plan.k_size - column;
  __builtin_assume(plan.a.rows.data != nullptr);  // LazyFloat makes the analyzer doubt it.
  const nbk_rows a = nbk_rows_across(&plan.a, head);
  for (int i = producer + kProducers; i < count && left > 0; i += kProducers)
    prefetch(nbk_address_in(&a, first + i, column));
  const float rate = nbk_delta_rate(&plan, head);
  Floats<kPacket> bias = {};
  if (plan.dt_bias.data)
    bias = read_floats<kPacket>(plan.dt_bias, nbk_address_in(&plan.dt_bias, head, column), left);
#pragma unroll 1
  for (int i = producer; i < count; i += kProducers) {
    auto values = read_floats<kPacket>(a, nbk_address_in(&a, first + i, column), left);
#pragma unroll
    for (int j = 0; j < kPacket; ++j)
      values.of[j] = nbk_delta_decay(&plan, rate, bias.of[j], values.of[j]);
    store_quads(&Config::storage().decays[stage][i][column], values);
  }
}

// For one warp: prepares the chunks from `first` up to `end`, and calls done() after each.
template <class Config, class Done>
__device__ __forceinline__ void produce(const nbk_delta_plan &plan, const Band &band, int producer,
                                        nbk_span span, int64_t slot, int first, int end,
                                        Done done) {
  // Warps four apart share a scheduler, so each gets one half of q or k.
  const bool is_half = Config::kIsPipelined && producer < 4;
  const int role = is_half ? producer % 2 : producer - (Config::kProducers - kRoles);
  const auto for_each_chunk = [&](auto fill) NBK_INLINE_LAMBDA {
    int stage = 0;
    int token = first;
#pragma unroll 1
    do {
      const int count = min(end - token, Config::kChunk);
      fill(Config::storage().stages[stage], token, count);
      if (plan.has_channel_gates)
        produce_decays<Config>(plan, band.head, producer, token, count, stage);
      done();
      stage = (stage + 1) % Config::kStages;
      token += Config::kChunk;
    } while (Config::kIsPipelined && token < end);
  };
  if (role == kGates) {
    return for_each_chunk([&](auto &stage, int token, int count) NBK_INLINE_LAMBDA {
      produce_gates<Config>(plan, band.head, token, count, stage);
    });
  }
  const Source source(plan, band, role);
  with_float_format(source.x.dtype, [&](auto id) NBK_INLINE_LAMBDA {
    const auto run = [&](auto tokens, int own_role, int part, int packet) NBK_INLINE_LAMBDA {
      Stream<Config, id.value, tokens.value> stream(plan, source, own_role, part, packet, span,
                                                    slot, first);
      for_each_chunk([&](auto &stage, int, int) NBK_INLINE_LAMBDA { stream.produce(stage); });
    };
    const int lane = lane_index();
    if constexpr (!Config::kIsPipelined) {
      run(std::integral_constant<int, Config::kChunk>{}, role, 0, lane);
    } else if constexpr (id.value == NBK_F32) {
      __builtin_unreachable();
    } else if (is_half) {
      run(std::integral_constant<int, Config::kChunk / 2>{}, producer % 2, producer / 2, lane);
    } else {
      // A band's channels fill few lanes, so each set of those has its own tokens.
      constexpr int kLanes = kBandRows / Config::kPacket;
      run(std::integral_constant<int, NBK_CONV_TAPS>{}, kValues, lane / kLanes, lane % kLanes);
    }
  });
}

}  // namespace nbk::delta

#endif  // CPP_KERNELS_RECURRENT_DELTA_PRODUCER_CUH
