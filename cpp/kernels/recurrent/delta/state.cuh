// A lane's part of the state, in registers, and the recurrence over it.
#ifndef CPP_KERNELS_RECURRENT_DELTA_STATE_CUH
#define CPP_KERNELS_RECURRENT_DELTA_STATE_CUH

#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/recurrent/delta/params.cuh"

namespace nbk::delta {

// Two rows, and of each every eighth quad of columns. Rounding is spelled out, so that the compiler
// cannot contract the kernels differently.
template <class Config>
class State {
 public:
  __device__ __forceinline__ State(const nbk_delta_plan &plan, const Band &band)
      : plan_(plan),
        head_(band.head),
        warp_row_(band.first_row + warp_index() * kWarpRows),
        row_(warp_row_ + lane_index() / kRowLanes * 2) {}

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

  // For a whole warp: takes the state through a chunk, and writes its rows of o.
  __device__ __forceinline__ void advance(int stage_index, int first, int count) {
    const Stage &stage = Config::storage().stages[stage_index];
    const uint32_t keepers = stage.keepers;
#pragma unroll 1
    for (int token = 0; token < count;) {
      const int kept = __ffs(static_cast<int>(keepers >> token));
      const int end = kept ? token + kept : count;
      if (plan_.has_channel_gates) {
#pragma unroll 1
        for (; token < end; ++token) step<true>(stage, stage_index, token);
      } else {
#pragma unroll(Config::kIsPipelined ? 4 : 1)
        for (; token < end; ++token) step<false>(stage, stage_index, token);
      }
      if (kept) store(stage.kept_slots[end - 1]);
    }
    query(stage, count - 1);
    __syncwarp();
    write_outputs(first, count);
    __syncwarp();
  }

 private:
  using Stage = typename Config::Stage;
  static constexpr int kCount = Config::kColumns / kRowLanes;
  using Row = Floats<kCount>;

  __device__ __forceinline__ static int column_of(int i) {
    return i * kRowLanes + lane_index() % kRowLanes * 4;
  }

  template <class Whole, class Apart>
  __device__ __forceinline__ void for_each_quad(int64_t slot, Whole whole, Apart apart) {
    const nbk_rows state = nbk_delta_state(&plan_, slot, head_);
    const auto visit = [&](int64_t step, auto use) NBK_INLINE_LAMBDA {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        uint8_t *first = nbk_address_in(&state, row_ + row, 0) + column_of(0) * step;
        const int left = row_ + row < plan_.v_size ? plan_.k_size - column_of(0) : 0;
#pragma unroll
        for (int i = 0; i < kCount; i += 4) {
          if (i * kRowLanes < left)
            use(first + i * kRowLanes * step, left - i * kRowLanes, &rows_[row].of[i]);
        }
      }
    };
    if (__builtin_expect(state.has_packets && plan_.k_size % 4 == 0, 1))
      return visit(4, [&](uint8_t *at, int, float *quad) { whole(at, quad); });
    visit(state.column_bytes,
          [&](uint8_t *at, int count, float *quad) { apart(at, state.column_bytes, count, quad); });
  }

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

  // The lane's terms of o = S q.
  __device__ __forceinline__ void query(const Stage &stage, int token) const {
    const Row q = read(stage.q[token]);
    const int lane = lane_index();
    Config::storage().terms[threadIdx.x / kWarp][token][lane / 16].of[lane % 16] = {
        dot(rows_[0], q), dot(rows_[1], q)};
  }

  // The next token waits for the shuffles of S k. So all that can goes beside them: the decay, and
  // the query of the token before. For a chunk's first token, that query is overwritten later.
  template <bool kHasChannelGates>
  __device__ __forceinline__ void step(const Stage &stage, int stage_index, int token) {
    const Row k = read(stage.k[token]);
    const float2 gates = stage.gates[token];
    const float2 v = *reinterpret_cast<const float2 *>(&stage.v[token][row_ % kBandRows]);
    Row decays;
    Row probe = k;
    if constexpr (kHasChannelGates) {
      decays = read(Config::storage().decays[stage_index][token]);
#pragma unroll
      for (int i = 0; i < kCount; ++i) probe.of[i] = __fmul_rn(k.of[i], decays.of[i]);
    }
    float recalled[] = {dot(rows_[0], probe), dot(rows_[1], probe)};
#pragma unroll
    for (int distance = 1; distance < kRowLanes; distance *= 2) {
      for (float &sum : recalled) sum = __fadd_rn(sum, __shfl_xor_sync(~0U, sum, distance));
    }
    query(stage, max(token - 1, 0));
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float error = fmaf(kHasChannelGates ? -1 : -gates.x, recalled[row], row ? v.y : v.x);
      const float update = __fmul_rn(gates.y, error);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        float &value = rows_[row].of[i];
        value = fmaf(update, k.of[i], __fmul_rn(value, kHasChannelGates ? decays.of[i] : gates.x));
      }
    }
  }

  // A lane adds up four rows of one token.
  __device__ __forceinline__ void write_outputs(int first, int count) const {
    const int token = lane_index() / 2;
    const int row = warp_row_ + lane_index() % 2 * 4;
    if (token >= count || row >= plan_.v_size) return;
    const auto *terms = reinterpret_cast<const float4 *>(
        Config::storage().terms[threadIdx.x / kWarp][token][lane_index() % 2].of);
    Floats<4> o = {};
#pragma unroll
    for (int i = 0; i < kRowLanes; ++i) {
      const float4 two = terms[i];
      o.of[i / 4 * 2] += two.x + two.z;
      o.of[i / 4 * 2 + 1] += two.y + two.w;
    }
    const nbk_rows out = nbk_rows_across(&plan_.out, head_);
    write_floats(out, nbk_address_in(&out, first + token, row), plan_.v_size - row, o,
                 NBK_OVERFLOW_NONFINITE);
  }

  const nbk_delta_plan &plan_;
  const int head_;
  const int warp_row_;
  const int row_;
  Row rows_[2];
};

}  // namespace nbk::delta

#endif  // CPP_KERNELS_RECURRENT_DELTA_STATE_CUH
