// A lane's part of the state, in registers, and the steps of the recurrence over it. Rounding is
// spelled out, so that the compiler cannot contract the kernels differently.
#ifndef CPP_KERNELS_RECURRENT_DELTA_STATE_CUH
#define CPP_KERNELS_RECURRENT_DELTA_STATE_CUH

#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/recurrent/delta/params.cuh"

namespace nbk::delta {

// One or two rows, and of each every eighth quad of columns. kIsWhole promises that the head has no
// padding, and aligned rows.
template <int kColumns, int kRows, bool kIsWhole = false>
class State {
 public:
  // `first_row` is the block's.
  __device__ __forceinline__ State(const nbk_delta_plan &plan, int head, int first_row)
      : plan_(plan), head_(head), row_(first_row + own_row()) {}

  // The lane's first, from the block's.
  __device__ __forceinline__ static int own_row() {
    const auto thread = static_cast<int>(threadIdx.x);
    return kRows == 1 ? thread / kWarp * kApart + thread % kApart : thread / kRowLanes * kRows;
  }

  // `slot` is from nbk_start_slot.
  __device__ __forceinline__ void load(int64_t slot) {
    for (auto &row : rows_) {
      for (float &value : row.of) value = nbk_absent_state(slot);
    }
    if (slot < 0) return;
    for_each_quad(
        slot,
        [](const uint8_t *from, float *to) {
          const float4 quad = *reinterpret_cast<const float4 *>(from);
          to[0] = quad.x, to[1] = quad.y, to[2] = quad.z, to[3] = quad.w;
        },
        [](const uint8_t *from, int64_t step, int count, float *to) {
          const Floats<4> quad = read_apart<4>(from, step, NBK_F32, count);
          for (int i = 0; i < 4; ++i) to[i] = quad.of[i];
        });
  }

  __device__ __forceinline__ void store(int64_t slot) {
    if (slot < 0) return;
    for_each_quad(
        slot,
        [](uint8_t *to, const float *from) {
          Packet<32, 4> quad;
          for (int i = 0; i < 4; ++i) quad.words[i] = __float_as_uint(from[i]);
          quad.store(to);
        },
        [](uint8_t *to, int64_t step, int count, const float *from) {
          write_apart<4>(to, step, NBK_F32, count, {from[0], from[1], from[2], from[3]},
                         NBK_OVERFLOW_NONFINITE);
        });
  }

  // Writes the lane's terms of o = S q, among those of its four rows.
  __device__ __forceinline__ void query(const float *vector, Terms &terms) const {
    const Row q = read(vector);
    float2 &pair = terms.of[own_row() / 2 % 2][row_lane()];
    if constexpr (kRows == 1) {
      (&pair.x)[own_row() % 2] = dot(rows_[0], q);
    } else {
      pair = {dot(rows_[0], q), dot(rows_[1], q)};
    }
  }

  // For a whole warp: takes in one token. `v` starts at the block's first row. The next token waits
  // for the shuffles of S k, so all that can goes beside them: the decay, and meanwhile().
  template <bool kHasChannelGates, class Meanwhile>
  __device__ __forceinline__ void step(const float *key, const float *v, float2 gates,
                                       const float *channel_decays, Meanwhile meanwhile) {
    const Row k = read(key);
    Floats<kRows> wanted;
    for (int row = 0; row < kRows; ++row) wanted.of[row] = v[own_row() + row];
    Row probe = k;
    if constexpr (kHasChannelGates) {
      const Row decays = read(channel_decays);
#pragma unroll
      for (int i = 0; i < kCount; ++i) probe.of[i] = __fmul_rn(k.of[i], decays.of[i]);
    }
    float recalled[kRows];
    for (int row = 0; row < kRows; ++row) recalled[row] = dot(rows_[row], probe);
#pragma unroll
    for (int distance = kApart; distance < kApart * kRowLanes; distance *= 2) {
      for (float &sum : recalled) sum = __fadd_rn(sum, __shfl_xor_sync(~0U, sum, distance));
    }
    meanwhile();
    Row decays;
    if constexpr (kHasChannelGates) decays = read(channel_decays);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float error = fmaf(kHasChannelGates ? -1 : -gates.x, recalled[row], wanted.of[row]);
      const float update = __fmul_rn(gates.y, error);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        float &value = rows_[row].of[i];
        value = fmaf(update, k.of[i], __fmul_rn(value, kHasChannelGates ? decays.of[i] : gates.x));
      }
    }
  }

 private:
  static constexpr int kCount = kColumns / kRowLanes;
  using Row = Floats<kCount>;
  // From one lane of a row to the next. Shared memory takes half the time over a quad that
  // neighbouring lanes share, which pays once each lane reads all of q and k for one row.
  static constexpr int kApart = kRows == 1 ? kWarp / kRowLanes : 1;

  __device__ __forceinline__ static int row_lane() { return lane_index() / kApart % kRowLanes; }

  __device__ __forceinline__ static int column_of(int i) { return i * kRowLanes + row_lane() * 4; }

  template <class Whole, class Apart>
  __device__ __forceinline__ void for_each_quad(int64_t slot, Whole whole, Apart apart) {
    const nbk_rows state = nbk_delta_state(&plan_, slot, head_);
    const auto visit = [&](int64_t step, auto use) NBK_INLINE_LAMBDA {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        uint8_t *first = nbk_address_in(&state, row_ + row, 0) + column_of(0) * step;
        const int left = row_ + row < plan_.v_size ? plan_.k_size - column_of(0) : 0;
#pragma unroll
        for (int i = 0; i < kCount; i += 4) {
          const int column = i * kRowLanes;
          if (kIsWhole || column < left)
            use(first + column * step, left - column, &rows_[row].of[i]);
        }
      }
    };
    if (kIsWhole || __builtin_expect(state.has_packets && plan_.k_size % 4 == 0, 1))
      return visit(4, [&](uint8_t *at, int, float *quad) { whole(at, quad); });
    visit(state.column_bytes,
          [&](uint8_t *at, int count, float *quad) { apart(at, state.column_bytes, count, quad); });
  }

  // The lane's columns of a vector in shared memory.
  __device__ __forceinline__ static Row read(const float *vector) {
    Row own;
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const float4 quad = *reinterpret_cast<const float4 *>(vector + column_of(i));
      own.of[i] = quad.x, own.of[i + 1] = quad.y, own.of[i + 2] = quad.z, own.of[i + 3] = quad.w;
    }
    return own;
  }

  // Two sums for each row keep the FMA pipe full.
  __device__ __forceinline__ static float dot(const Row &a, const Row &b) {
    float sums[] = {__fmul_rn(a.of[0], b.of[0]), __fmul_rn(a.of[1], b.of[1])};
#pragma unroll
    for (int i = 2; i < kCount; ++i) sums[i % 2] = fmaf(a.of[i], b.of[i], sums[i % 2]);
    return __fadd_rn(sums[0], sums[1]);
  }

  const nbk_delta_plan &plan_;
  const int head_;
  const int row_;
  Row rows_[kRows];
};

// Two rows of o.
__device__ __forceinline__ Floats<2> sum_of(const float2 (&terms)[kRowLanes]) {
  Floats<2> o = {};
#pragma unroll
  for (int i = 0; i < kRowLanes / 2; ++i) {
    const float4 two = reinterpret_cast<const float4 *>(terms)[i];
    o.of[0] += two.x + two.z;
    o.of[1] += two.y + two.w;
  }
  return o;
}

}  // namespace nbk::delta

#endif  // CPP_KERNELS_RECURRENT_DELTA_STATE_CUH
