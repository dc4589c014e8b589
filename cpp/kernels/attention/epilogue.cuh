// The epilogue: ends a segment, and writes a row's result, or its partial if the request is split.
#ifndef CPP_KERNELS_ATTENTION_EPILOGUE_CUH
#define CPP_KERNELS_ATTENTION_EPILOGUE_CUH

#include "cpp/kernels/attention/scores.cuh"
#include "cpp/kernels/common/device/rows.cuh"

namespace nbk::attention {

// As a sink, it makes all of a row's results NaN.
constexpr float kPoison = NAN;

// In base 2, or -infinity for none.
__device__ __forceinline__ float sink_of(const Params &params, int head) {
  return params.plan.sinks.part.data ? __fmul_rn(nbk_head_value(&params.plan.sinks, head), kLog2E)
                                     : -INFINITY;
}

// Where a row's sums go, and what they are multiplied by.
struct RowWriter {
  uint8_t *to;
  nbk_dtype dtype;
  float share;

  // For a row that is summed over all its tokens.
  __device__ __forceinline__ static RowWriter of(const Params &params, int token, int head,
                                                 float row_max, float total, float sink,
                                                 bool writes_lse) {
    const Fold fold = Fold::of(row_max, sink);
    total = fold(total, 1);
    const nbk_strided &lse = params.plan.lse;
    if (writes_lse && lse.part.data) {
      const float logarithm =
          __fmul_rn(__fadd_rn(fold.row_max, log2f(total)), params.plan.is_base_2 ? 1 : 1 / kLog2E);
      write_element(lse.part.data, nbk_row_start(&lse, 0, 0, token) + head * lse.part.step, 32,
                    nbk_f32_bits(logarithm));
    }
    const nbk_strided &out = params.plan.out;
    return {out.part.data + nbk_row_start(&out, 0, token, head) * (out.part.format.bits / 8),
            out.part.format.dtype, total == 0 ? 0 : __fmul_rn(fold.earlier, __frcp_rn(total))};
  }

  // sums(i) is the pair at column first + offset(i), which is even. With kHasOctets, the whole
  // warp calls this, and each quad has consecutive octets of a row, as mma leaves them.
  template <int kPairs, bool kHasOctets = false, class Sums, class Offset>
  __device__ __forceinline__ void write(const Params &params, Sums sums, int first,
                                        Offset offset) const {
    // Or the compiler works out every column ahead of the mainloop, and spills them.
    first = pin_register(first);
    const int left = static_cast<int>(params.plan.v.head_size) - first;
    float largest = 0;
#pragma unroll
    for (int i = 0; i < kPairs; ++i)
      largest = fmaxf(largest, fmaxf(fabsf(sums(i).x), fabsf(sums(i).y)));
    const bool fits = dtype == NBK_F32 || largest * share <= largest_of(dtype) || left <= 0;
    if constexpr (kHasOctets) {
      if (params.has_out_pieces && __all_sync(~0U, fits)) {
        if (dtype == NBK_BF16) return write_octets<NBK_BF16, kPairs>(params, sums, first);
        return write_octets<NBK_F16, kPairs>(params, sums, first);
      }
    }
    if (params.has_aligned_out && fits) {
      with_float_format(dtype, [&](auto id) NBK_INLINE_LAMBDA {
        constexpr int kBytes = nbk_dtype_bits(id.value) / 8;
        uint8_t *own = to + int64_t{first} * kBytes;
#pragma unroll
        for (int i = 0; i < kPairs; ++i) {
          const auto packet = pack<id.value>(scaled(sums(i)));
          if (offset(i) < left) packet.store(own + offset(i) * kBytes);
        }
      });
      return;
    }
    float2 pairs[kPairs];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) pairs[i] = sums(i);
#pragma unroll 1
    for (int i = 0; i < kPairs; ++i) {
      if (offset(i) < left) scatter(params.plan.out.part.step, first + offset(i), pairs[i]);
    }
  }

  // Adding 0 drops the sign of a zero, which the schedule could set.
  __device__ __forceinline__ float2 scaled(float2 sums) const {
    return {__fmaf_rn(sums.x, share, 0), __fmaf_rn(sums.y, share, 0)};
  }

  // Rounding the probabilities can take the mean of finite values just past the largest one.
  __device__ __forceinline__ float saturated(float value) const {
    const bool is_past = fabsf(value) > largest_of(dtype) && fabsf(value) <= FLT_MAX;
    return dtype != NBK_F32 && is_past ? copysignf(largest_of(dtype), value) : value;
  }

 private:
  __device__ __forceinline__ static float largest_of(nbk_dtype half) {
    return half == NBK_F16 ? 65504.0F : 0x1.FEp127F;
  }

  template <nbk_dtype kOut>
  __device__ __forceinline__ static Packet<nbk_dtype_bits(kOut), 2> pack(float2 pair) {
    const float values[] = {pair.x, pair.y};
    Packet<nbk_dtype_bits(kOut), 2> packet;
    nbk_pack(kOut, packet.words, values, 2, NBK_OVERFLOW_NONFINITE);
    return packet;
  }

  // Stores of one pair would each fill half a sector, and take twice the time of the swaps.
  template <nbk_dtype kOut, int kPairs, class Sums>
  __device__ __forceinline__ void write_octets(const Params &params, Sums sums, int first) const {
    first = (first & -kOctet) + lane_index() % 4 * kOctet;
#pragma unroll
    for (int pair = 0; pair < kPairs; pair += 4) {
      uint32_t words[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) words[i] = pack<kOut>(scaled(sums(pair + i))).words[0];
      transpose_quad(words);
      const int column = first + pair * kOctet;
      if (column < static_cast<int>(params.plan.v.head_size))
        *reinterpret_cast<uint4 *>(to + int64_t{column} * 2) = {words[0], words[1], words[2],
                                                                words[3]};
    }
  }

  __device__ __forceinline__ void scatter(int64_t step, int column, float2 sums) const {
    const float2 pair = scaled(sums);
    uint64_t codes;
    with_float_format(dtype, [&](auto id) {
      const auto packet = pack<id.value>({saturated(pair.x), saturated(pair.y)});
      codes = packet.get(0) | uint64_t{packet.get(1)} << nbk_dtype_bits(id.value);
    });
    const int bytes = dtype == NBK_F32 ? 4 : 2;
#pragma unroll 1
    for (int i = 0; i < 2 * bytes; ++i, codes >>= 8)
      to[(column + (i >= bytes)) * step * bytes + (i & (bytes - 1))] = static_cast<uint8_t>(codes);
  }
};

// A lane's two rows over the segments of a work tile so far. `sums` are in the order of in_half.
// kept(i) is the place for four of them, which may be in registers or in memory.
// With one half, the second row is left out.
template <int kCount, int kHalves = 2>
class Totals {
 public:
  __device__ __forceinline__ void clear() { has_earlier_ = false; }

  // For a whole warp: turns a segment's sums into those of all segments so far.
  template <class Kept>
  __device__ __forceinline__ void fold(const Params &params, const OnlineSoftmax (&softmax)[2],
                                       float head_scale, float (&sums)[kCount], Kept kept) {
    const float totals[] = {quad_sum(softmax[0].total),
                            kHalves > 1 ? quad_sum(softmax[1].total) : 0};
    if (!params.kv[1].is_bf16) {
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        const float loss = __fmul_rn(softmax[half].loss() * params.kv[1].inverse_unit, head_scale);
#pragma unroll
        for (int i = 0; i < kCount / 2; ++i)
          sums[in_half(half, i)] = __fmul_rn(sums[in_half(half, i)], loss);
      }
    }
    if (!has_earlier_) {
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        row_max_[half] = softmax[half].row_max;
        total_[half] = totals[half];
      }
      return;
    }
    const Fold folds[] = {Fold::of(row_max_[0], softmax[0].row_max),
                          Fold::of(row_max_[kHalves - 1], softmax[kHalves - 1].row_max)};
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const float4 earlier = kept(i / 4);
      sums[i] = folds[0](earlier.x, sums[i]);
      sums[i + 1] = folds[0](earlier.y, sums[i + 1]);
      sums[i + 2] = folds[1](earlier.z, sums[i + 2]);
      sums[i + 3] = folds[1](earlier.w, sums[i + 3]);
    }
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      row_max_[half] = folds[half].row_max;
      total_[half] = folds[half](total_[half], totals[half]);
    }
  }

  // After `fold`, either this, for the next segment,
  template <class Kept>
  __device__ __forceinline__ void keep(const float (&sums)[kCount], Kept kept) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4)
      kept(i / 4) = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
    has_earlier_ = true;
  }

  // or this, which uses up the sums. `position` is in the segment. `place` has the lane's first row
  // and column, whether it writes a row's lse, and offset(pair).
  template <class Place>
  __device__ __forceinline__ void write(const Params &params, const WorkTile &work, int position,
                                        float (&sums)[kCount], Place place) {
    has_earlier_ = false;
    const nbk_kv_splits splits = work.splits;
    if (work.writes_splits && place.row == 0 && place.leads) params.splits[work.request] = splits;
    const int rows = splits.count && work.begin >= work.end ? 0 : work.rows;
    const int first_partial = work.partial + partial_at(params, splits, position);
#pragma unroll 1
    for (int half = 0; half < kHalves; ++half) {
      const int index = place.row + 8 * half;
      const bool is_live = index < rows;
      const auto pair = [&](int i) { return float2{sums[4 * i], sums[4 * i + 1]}; };
      if (!__any_sync(~0U, splits.count)) {
        const Row row = Row::of(params, work, index);
        const float sink = work.is_poisoned ? kPoison : sink_of(params, row.head);
        const RowWriter writer = RowWriter::of(params, row.token, row.head, row_max_[0], total_[0],
                                               sink, is_live && place.leads);
        writer.write<kCount / 4, Place::kHasOctets>(params, pair,
                                                    is_live ? place.column : NBK_LARGEST_VALUE,
                                                    [](int i) { return Place::offset(i); });
      } else if (is_live) {
        const int partial = first_partial + index * splits.count;
        if (place.leads) params.partial_scales[partial] = {row_max_[0], total_[0]};
        float *to = params.partial_sums + int64_t{partial} * params.value_size + place.column;
#pragma unroll
        for (int i = 0; i < kCount / 4; ++i)
          *reinterpret_cast<float2 *>(to + Place::offset(i)) = pair(i);
      }
      if (!__any_sync(~0U, index + 8 < rows)) break;
      // Registers have no run-time index, so the second half moves up.
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i) sums[in_half(0, i)] = sums[in_half(1, i)];
      row_max_[0] = row_max_[kHalves - 1];
      total_[0] = total_[kHalves - 1];
    }
    __syncwarp();
  }

 private:
  float row_max_[kHalves];
  float total_[kHalves];
  bool has_earlier_;
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_EPILOGUE_CUH
