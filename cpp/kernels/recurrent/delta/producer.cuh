// The producers' roles: a warp each puts a chunk's q, k, v and gates into shared memory, in f32.
#ifndef CPP_KERNELS_RECURRENT_DELTA_PRODUCER_CUH
#define CPP_KERNELS_RECURRENT_DELTA_PRODUCER_CUH

#include "cpp/kernels/recurrent/conv/channels.cuh"
#include "cpp/kernels/recurrent/delta/params.cuh"

namespace nbk::delta {

enum Role { kQueries, kKeys, kValues, kGates };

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

// Convolves q, k or v, and takes the first two to their length.
template <class Config, nbk_dtype kX>
class Stream {
 public:
  // From `token` on, which starts a chunk.
  __device__ __forceinline__ Stream(const nbk_delta_plan &plan, const Source &source, int role,
                                    nbk_span span, int64_t slot, int token)
      : channels_(plan.conv, source.x, source.first + lane_index() * kPacket, source.end,
                  source.channel + source.first + lane_index() * kPacket),
        role_(role),
        scale_(role == kQueries ? plan.scale : 1),
        token_(token),
        last_(span.first + span.count - 1) {
    fetch();
    if (token == span.first) {
      channels_.load_state(slot);
    } else {
      channels_.load_inputs_before(token);
    }
    channels_.load_taps();
  }

  // The last group may run past the request, into rows of the stage that nobody reads.
  __device__ __forceinline__ void produce(typename Config::Stage &stage, int count) {
    const bool is_v = role_ == kValues;
    const int pitch = is_v ? kBandRows : Config::kColumns;
    const int column = lane_index() * kPacket;
    float *to = (is_v ? stage.v[0] : role_ == kKeys ? stage.k[0] : stage.q[0]) + column;
#pragma unroll 1
    for (int done = 0; done < count; done += kGroup) {
      Codes inputs[kGroup];
#pragma unroll
      for (int i = 0; i < kGroup; ++i) inputs[i] = next_[i];
      if (token_ <= last_) fetch();
      Values results[kGroup];
#pragma unroll
      for (int i = 0; i < kGroup; ++i) results[i] = convolve(inputs[i]);
      if (!is_v) {
#pragma unroll
        for (Values &values : results) normalise(values);
      }
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (column < pitch) store_quads(to + (done + i) * pitch, results[i]);
      }
    }
  }

 private:
  static constexpr int kPacket = Config::kPacket;
  static constexpr int kGroup = Config::kIsPipelined ? 4 : 1;  // Tokens whose steps interleave.
  using Channels = conv::Channels<kX, kPacket>;
  using Codes = typename Channels::Codes;
  using Values = typename Channels::Values;

  __device__ __forceinline__ void fetch() {
#pragma unroll
    for (int i = 0; i < kGroup; ++i) next_[i] = channels_.load(min(token_ + i, last_));
    token_ += kGroup;
  }

  __device__ __forceinline__ Values convolve(const Codes &x) {
    Values values = channels_.step(x);
    Codes rounded;
    nbk_pack(kX, rounded.words, values.of, kPacket, NBK_OVERFLOW_NONFINITE);
    nbk_unpack(kX, values.of, rounded.words, kPacket);
    return values;
  }

  __device__ __forceinline__ void normalise(Values &values) const {
    float squares = 0;
    for (const float value : values.of) squares = fmaf(value, value, squares);
    const float factor = __fmul_rn(nbk_l2_factor(warp_sum(squares)), scale_);
    for (float &value : values.of) value = __fmul_rn(value, factor);
  }

  Channels channels_;
  Codes next_[kGroup];
  const int role_;
  const float scale_;
  int token_;  // The next to fetch.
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

// With a gate for each channel. The four roles take the tokens in turn.
template <class Config>
__device__ __noinline__ void produce_decays(const nbk_delta_plan &plan, int head, int role,
                                            int first, int count, int stage) {
  constexpr int kPacket = Config::kPacket;
  const int column = lane_index() * kPacket;
  const int left = plan.k_size - column;
  const nbk_rows a = nbk_rows_across(&plan.a, head);
  for (int i = role + kWarps; i < count && left > 0; i += kWarps)
    prefetch(nbk_address_in(&a, first + i, column));
  const float rate = nbk_delta_rate(&plan, head);
  Floats<kPacket> bias = {};
  if (plan.dt_bias.data)
    bias = read_floats<kPacket>(plan.dt_bias, nbk_address_in(&plan.dt_bias, head, column), left);
#pragma unroll 1
  for (int i = role; i < count; i += kWarps) {
    auto values = read_floats<kPacket>(a, nbk_address_in(&a, first + i, column), left);
#pragma unroll
    for (int j = 0; j < kPacket; ++j)
      values.of[j] = nbk_delta_decay(&plan, rate, bias.of[j], values.of[j]);
    store_quads(&Config::storage().decays[stage][i][column], values);
  }
}

// For one warp: prepares the chunks from `first` up to `end`, and calls done() after each.
template <class Config, class Done>
__device__ __forceinline__ void produce(const nbk_delta_plan &plan, const Band &band, int role,
                                        nbk_span span, int64_t slot, int first, int end,
                                        Done done) {
  const auto for_each_chunk = [&](auto fill) NBK_INLINE_LAMBDA {
    int stage = 0;
    int token = first;
#pragma unroll 1
    do {
      const int count = min(end - token, Config::kChunk);
      fill(Config::storage().stages[stage], token, count);
      if (plan.has_channel_gates)
        produce_decays<Config>(plan, band.head, role, token, count, stage);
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
    Stream<Config, id.value> stream(plan, source, role, span, slot, first);
    for_each_chunk([&](auto &stage, int, int count)
                       NBK_INLINE_LAMBDA { stream.produce(stage, count); });
  });
}

}  // namespace nbk::delta

#endif  // CPP_KERNELS_RECURRENT_DELTA_PRODUCER_CUH
