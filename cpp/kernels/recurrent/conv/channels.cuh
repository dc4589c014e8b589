// A thread's packet of a convolution's channels: their taps, and their latest inputs.
#ifndef CPP_KERNELS_RECURRENT_CONV_CHANNELS_CUH
#define CPP_KERNELS_RECURRENT_CONV_CHANNELS_CUH

#include "cpp/kernels/common/device/ptx/l2.cuh"
#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/common/device/shared.cuh"
#include "cpp/kernels/recurrent/conv/filter.h"

namespace nbk::conv {

// Inputs stay codes until they are used, so that several loads can be in flight. A thread past the
// last channel has none: it reads zeros, and stays for its warp's votes.
template <nbk_dtype kX, int kPacket>
class Channels {
 public:
  using Codes = Packet<nbk_dtype_bits(kX), kPacket>;
  using Values = Floats<kPacket>;

  // `column` of x is a multiple of kPacket, and has the filter's `channel`. x has `columns`.
  __device__ __forceinline__ Channels(const nbk_conv_filter &filter, const nbk_rows &x,
                                      int64_t column, int64_t columns, int64_t channel)
      : filter_(filter),
        x_(x),
        channel_(channel),
        count_(static_cast<int>(nbk_min(columns - column, kPacket))) {
    x_.data = nbk_address_in(&x, 0, column);
  }

  __device__ __forceinline__ bool is_usual() const {
    return filter_.width == NBK_CONV_TAPS && filter_.activation == NBK_ACTIVATION_SILU;
  }

  __device__ __forceinline__ int count() const { return count_; }

  __device__ __forceinline__ Codes load(int token) const {
    return load_codes(x_.data + token * x_.row_bytes, x_.column_bytes, x_.has_packets);
  }

  // Tokens from `first` on, with `last` in place of any after it. One branch serves them all.
  template <int kTokens>
  __device__ __forceinline__ void load(int first, int last, Codes (&codes)[kTokens]) const {
    const uint8_t *from = x_.data + first * x_.row_bytes;
    if (__builtin_expect(x_.has_packets && count_ == kPacket && first + kTokens - 1 <= last, 1)) {
#pragma unroll
      for (int i = 0; i < kTokens; ++i) codes[i].load(from + i * x_.row_bytes);
    } else if (count_ > 0) {
#pragma unroll
      for (int i = 0; i < kTokens; ++i) codes[i] = load(min(first + i, last));
    }
  }

  __device__ __forceinline__ void prefetch_input(int token) const {
    if (count_ > 0) prefetch(x_.data + token * x_.row_bytes);
  }

  // With no filter, they pass the input on.
  __device__ __forceinline__ void load_taps() {
    const nbk_rows &weight = filter_.weight;
    const int64_t size = weight.dtype == NBK_F32 ? 4 : 2;
    const uint8_t *first = nbk_address_in(&weight, channel_, 0);
    Floats<kPacket * NBK_CONV_TAPS> all = {};
    if (filter_.width == NBK_CONV_TAPS && weight.column_bytes == size &&
        weight.row_bytes == NBK_CONV_TAPS * size && reinterpret_cast<uintptr_t>(first) % 16 == 0 &&
        count_ == kPacket) {
      all = read_packet<kPacket * NBK_CONV_TAPS>(first, weight.dtype);
    } else if (count_ > 0) {
#pragma unroll
      for (int tap = 0; tap < NBK_CONV_TAPS; ++tap) {
        const int column = tap - (NBK_CONV_TAPS - filter_.width);
        Values some = all_of(tap == NBK_CONV_HISTORY);
        if (column >= 0) {
          some = read_apart<kPacket>(first + column * weight.column_bytes, weight.row_bytes,
                                     weight.dtype, count_);
        }
#pragma unroll
        for (int i = 0; i < kPacket; ++i) all.of[i * NBK_CONV_TAPS + tap] = some.of[i];
      }
    }
    Values bias = all_of(filter_.width ? 0.0F : -0.0F);
    if (filter_.bias.data) {
      bias = read_apart<kPacket>(nbk_address_in(&filter_.bias, 0, channel_),
                                 filter_.bias.column_bytes, filter_.bias.dtype, count_);
    }
#pragma unroll
    for (int i = 0; i < kPacket * NBK_CONV_TAPS; ++i) {
      taps_[i / NBK_CONV_TAPS].of[i % NBK_CONV_TAPS] = all.of[i];
      taps_[i / NBK_CONV_TAPS].bias = bias.of[i / NBK_CONV_TAPS];
    }
  }

  // `slot` is from nbk_start_slot.
  __device__ __forceinline__ void load_state(int64_t slot) {
    const nbk_rows state = nbk_matrix_at(&filter_.states, slot);
#pragma unroll
    for (int age = 0; age < NBK_CONV_HISTORY; ++age) {
      const int row = age - (NBK_CONV_TAPS - filter_.width);
      // All ones are a NaN in each format.
      for (uint32_t &word : window_[age].words) word = slot == NBK_POISONED_SLOT ? ~0U : 0;
      if (slot >= 0 && row >= 0) {
        window_[age] = load_codes(nbk_address_in(&state, row, channel_), state.column_bytes,
                                  has_state_packets());
      }
    }
  }

  // Makes the window that before `token`. Its request has a whole window of earlier tokens.
  __device__ __forceinline__ void load_inputs_before(int token) {
    load(token - NBK_CONV_HISTORY, token - 1, window_);
  }

  // The results for the next input, before they are rounded. kIsUsual promises all taps and SiLU.
  template <bool kIsUsual = false>
  __device__ __forceinline__ Values step(const Codes &x) {
    Values inputs[NBK_CONV_TAPS];
#pragma unroll
    for (int age = 0; age < NBK_CONV_TAPS; ++age)
      nbk_unpack(kX, inputs[age].of, (age < NBK_CONV_HISTORY ? window_[age] : x).words, kPacket);
    slide(x);
    Values out;
#pragma unroll
    for (int i = 0; i < kPacket; ++i) {
      nbk_conv_window window;
#pragma unroll
      for (int age = 0; age < NBK_CONV_HISTORY; ++age) window.of[age] = inputs[age].of[i];
      out.of[i] = nbk_conv_step(kIsUsual ? NBK_CONV_TAPS : filter_.width,
                                kIsUsual ? NBK_ACTIVATION_SILU : filter_.activation, &taps_[i],
                                &window, inputs[NBK_CONV_HISTORY].of[i]);
    }
    return out;
  }

  // For a whole warp: writes all states of a request with tokens, in order. No other thread may
  // still need these channels of its start slot.
  __device__ __forceinline__ void keep_states(const nbk_batch_plan &batch, int request,
                                              nbk_span span) {
    const int end = span.first + span.count;
    const int head_end = min(span.first + NBK_CONV_HISTORY, end);
    Codes next = load(span.first);
    const int64_t final_slot = nbk_final_slot(&batch, request);
    load_state(nbk_start_slot(&batch, request));
#pragma unroll 1
    for (int token = span.first; token < head_end; ++token) {
      slide(next);
      if (token + 1 < head_end) next = load(token + 1);
      store_state(nbk_kept_slot(&batch, token));
    }
    if (head_end < end) {
      if (batch.kept_slots.part.data) keep_later_states(batch, head_end, end);
      load_inputs_before(end);
    }
    store_state(final_slot);
  }

  __device__ __forceinline__ static Values all_of(float value) {
    Values values;
    for (float &each : values.of) each = value;
    return values;
  }

 private:
  static constexpr int kBits = nbk_dtype_bits(kX);

  __device__ __noinline__ static Codes load_apart(const uint8_t *first, int64_t step, int count) {
    Codes codes;
#pragma unroll
    for (int i = 0; i < kPacket; ++i) {
      if (i < count) codes.set(i, read_element(first + i * step, 0, kBits));
    }
    return codes;
  }

  __device__ __noinline__ static void store_apart(uint8_t *first, int64_t step, int count,
                                                  Codes codes) {
#pragma unroll
    for (int i = 0; i < kPacket; ++i) {
      if (i < count) write_element(first + i * step, 0, kBits, codes.get(i));
    }
  }

  __device__ __forceinline__ Codes load_codes(const uint8_t *first, int64_t step,
                                              bool has_packets) const {
    Codes codes;
    if (__builtin_expect(count_ > 0 && (!has_packets || count_ < kPacket), 0))
      return load_apart(first, step, count_);
    if (count_ > 0) codes.load(first);
    return codes;
  }

  __device__ __forceinline__ bool has_state_packets() const {
    return filter_.states.rows.has_packets && channel_ % kPacket == 0;
  }

  __device__ __forceinline__ void slide(const Codes &x) {
#pragma unroll
    for (int age = 0; age + 1 < NBK_CONV_HISTORY; ++age) window_[age] = window_[age + 1];
    window_[NBK_CONV_HISTORY - 1] = x;
  }

  __device__ __forceinline__ void store_state(int64_t slot) const {
    if (slot < 0 || count_ <= 0) return;
    const nbk_rows state = nbk_matrix_at(&filter_.states, slot);
#pragma unroll
    for (int age = 0; age < NBK_CONV_HISTORY; ++age) {
      const int row = age - (NBK_CONV_TAPS - filter_.width);
      if (row < 0) continue;
      uint8_t *to = nbk_address_in(&state, row, channel_);
      if (__builtin_expect(has_state_packets() && count_ == kPacket, 1)) {
        window_[age].store(to);
      } else {
        store_apart(to, state.column_bytes, count_, window_[age]);
      }
    }
  }

  // Few tokens of a prompt keep a state, so a warp looks at 32 of them at once.
  __device__ __forceinline__ void keep_later_states(const nbk_batch_plan &batch, int first,
                                                    int end) {
#pragma unroll 1
    for (; first < end; first += kWarp) {
      const int token = first + lane_index();
      const int64_t slot = token < end ? nbk_kept_slot(&batch, token) : NBK_NO_SLOT;
#pragma unroll 1
      for (uint32_t keepers = __ballot_sync(~0U, slot >= 0); keepers; keepers &= keepers - 1) {
        const int keeper = __ffs(static_cast<int>(keepers)) - 1;
        load_inputs_before(first + keeper + 1);
        store_state(__shfl_sync(~0U, slot, keeper));
      }
    }
  }

  const nbk_conv_filter &filter_;
  nbk_rows x_;
  const int64_t channel_;
  const int count_;  // It may be negative.
  nbk_conv_taps taps_[kPacket];
  Codes window_[NBK_CONV_HISTORY];
};

}  // namespace nbk::conv

#endif  // CPP_KERNELS_RECURRENT_CONV_CHANNELS_CUH
