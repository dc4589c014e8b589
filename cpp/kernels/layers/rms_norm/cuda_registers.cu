// The norm for aligned 16-bit rows. A thread issues all its loads at once, and keeps its pieces in
// registers. A long row has a block. A short one has a power of two of lanes with two pieces each,
// whose two sums are what the first step of a warp's butterfly would add.
#include <initializer_list>

#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/layers/rms_norm/cuda.cuh"

namespace nbk::rms_norm {
namespace {

using fp8_rows::Halves;
using fp8_rows::pack;
using fp8_rows::unpack;

constexpr int kMostPieces = 4;

// Code that runs once goes at the speed of instruction fetch, so the usual calls have kernels
// without the rest. Only kFull has a mean, a bias, f32 vectors, a late residual or a scale.
enum Form { kPlain, kFp8, kFull, kForms };

struct Tensor {
  uint8_t *data;
  int64_t bytes[2];  // The strides of the inner and the outer leading axis.
};

struct Params {
  Divisor inner;
  uint32_t rows;
  int32_t columns;
  float per_column;
  int32_t lane_bits;  // log2 of the lanes of a short row.
  nbk_norm_formula formula;
  const uint8_t *weight;
  Tensor views[NBK_NORM_VIEWS];
  int64_t scale_bytes;  // From a group's scale to the next.
  const uint8_t *bias;
  bool has_groups;
  bool has_f32_vectors;
};

// A piece of the weight or the bias, as it was loaded. Zeros if there is none.
template <nbk_dtype kHalf>
struct VectorPiece {
  Halves low;
  Halves high;  // Of f32 only.

  __device__ __forceinline__ void load(const uint8_t *vector, int column, bool is_f32) {
    if (!vector) return;
    const uint8_t *from = vector + ptrdiff_t{column} * (is_f32 ? 4 : 2);
    low.load(from);
    if (is_f32) high.load(from + kWidestAccess);
  }

  __device__ __forceinline__ Piece values(bool is_f32) const {
    if (!is_f32) return unpack<kHalf>(low);
    Piece piece;
    nbk_unpack(NBK_F32, piece.of, low.words, kPiece / 2);
    nbk_unpack(NBK_F32, piece.of + kPiece / 2, high.words, kPiece / 2);
    return piece;
  }
};

// A thread's place in its row. Threads and pieces past an end hold zeros, and stay for the sums.
template <int kPieces, bool kIsShort>
class Seat {
 public:
  __device__ __forceinline__ explicit Seat(const Params &params)
      : params_(params),
        lanes_(kIsShort ? 1 << params.lane_bits : kMostThreads),
        member_(static_cast<int>(threadIdx.x) & (lanes_ - 1)),
        outer_(kIsShort ? (blockIdx.x * kMostThreads + threadIdx.x) >> params.lane_bits
                        : blockIdx.x),
        end_(!kIsShort || outer_ < params.rows ? params.columns : 0),
        inner_(params.inner.split(outer_)) {}

  __device__ int lanes() const { return lanes_; }
  __device__ int column(int i) const { return (member_ + i * lanes_) * kPiece; }
  __device__ bool has(int i) const { return column(i) < end_; }

  __device__ __forceinline__ uint8_t *row_of(int view) const {
    const Tensor &tensor = params_.views[view];
    return tensor.data + inner_ * tensor.bytes[0] + outer_ * tensor.bytes[1];
  }

  __device__ __forceinline__ uint16_t *halves_of(int view) const {
    return reinterpret_cast<uint16_t *>(row_of(view));
  }

  // `include(sum, i)` adds piece i to a sum. All threads call this.
  template <Total kTotal, class Include>
  __device__ __forceinline__ float total(Include include) const {
    float sum = 0;
    if constexpr (kIsShort) {
      sum = include(0.0F, 0) + include(0.0F, 1);
#pragma unroll
      for (int apart = kWarp / 4; apart > 0; apart /= 2) {
        if (apart < lanes_) sum += __shfl_xor_sync(~0U, sum, apart);
      }
      return sum;
    } else {
#pragma unroll
      for (int i = 0; i < kPieces; ++i) sum = include(sum, i);
      return block_sum<kTotal>(sum);
    }
  }

 private:
  const Params &params_;
  int lanes_;
  int member_;
  uint32_t outer_;
  int end_;
  uint32_t inner_;
};

// A short row with groups has 16 lanes, so there too the lanes of a group hold it as one piece.
template <nbk_dtype kHalf, int kPieces, bool kIsShort>
__device__ __forceinline__ void write_fp8(const Params &params, const Seat<kPieces, kIsShort> &seat,
                                          const Halves (&results)[kPieces]) {
  const auto write = [&](int i, const fp8_rows::Scale &scale, bool leads) {
    if (!seat.has(i)) return;
    scale.encode(unpack<kHalf>(results[i])).store(seat.row_of(NBK_NORM_OUT) + seat.column(i));
    if (!leads) return;
    const int group = seat.column(i) / NBK_FP8_GROUP;
    *reinterpret_cast<float *>(seat.row_of(NBK_NORM_SCALES) + group * params.scale_bytes) =
        scale.value;
  };
  if (params.has_groups) {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const float amax = fp8_rows::amax_of(kHalf, results[i]);
      write(i, fp8_rows::Scale(fp8_rows::team_amax(amax, fp8_rows::kGroupLanes)),
            seat.column(i) % NBK_FP8_GROUP == 0);
    }
    return;
  }
  const float amax = own_amax<kHalf>(results);
  const fp8_rows::Scale scale(kIsShort ? fp8_rows::team_amax(amax, seat.lanes())
                                       : fp8_rows::block_amax(amax));
#pragma unroll
  for (int i = 0; i < kPieces; ++i) write(i, scale, seat.column(i) == 0);
}

// A thread's pieces of its row. All threads of the block take each step.
template <nbk_dtype kHalf, Form kForm, int kPieces, bool kIsShort>
class Share {
 public:
  __device__ __forceinline__ explicit Share(const Params &params)
      : params_(params), seat_(params) {}

  // With PDL, a few rows would otherwise wait for the weight's trip from memory.
  __device__ __forceinline__ void prefetch_weight() const {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      if (blockIdx.x == 0 && params_.weight && seat_.has(i))
        prefetch(params_.weight + ptrdiff_t{seat_.column(i)} * (is_f32() ? 4 : 2));
    }
  }

  __device__ __forceinline__ void load() {
    const uint16_t *x = seat_.halves_of(NBK_NORM_X);
    const uint16_t *residual = seat_.halves_of(NBK_NORM_RESIDUAL);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      if (!seat_.has(i)) continue;
      pieces_[i].load(x + seat_.column(i));
      if (params_.formula.adds_first || adds_last()) residuals_[i].load(residual + seat_.column(i));
      weights_[i].load(params_.weight, seat_.column(i), is_f32());
      biases_[i].load(bias(), seat_.column(i), is_f32());
    }
  }

  __device__ __forceinline__ void add_residual() {
    uint16_t *sum = seat_.halves_of(NBK_NORM_SUM);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      Piece values = unpack<kHalf>(pieces_[i]);
      add(values, unpack<kHalf>(residuals_[i]));
      pieces_[i] = pack<kHalf>(values);
      if (params_.views[NBK_NORM_SUM].data && seat_.has(i)) pieces_[i].store(sum + seat_.column(i));
    }
  }

  __device__ __forceinline__ void find_mean() {
    const float total = seat_.template total<kValues>([&](float sum, int i) {
      for (const float value : unpack<kHalf>(pieces_[i]).of) sum += value;
      return sum;
    });
    mean_ = total / static_cast<float>(params_.columns);
  }

  __device__ __forceinline__ float find_inverse() const {
    const float squares = seat_.template total<kSquares>([&](float sum, int i) {
      for (const float value : centred(i).of) sum = fmaf(value, value, sum);
      return sum;
    });
    return inverse_root(squares, params_.per_column, params_.formula.epsilon);
  }

  __device__ __forceinline__ void write_output(float inverse) {
    uint16_t *out = seat_.halves_of(NBK_NORM_OUT);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      Piece values = centred(i);
      multiply(values, inverse);
      weigh(values, weights_[i].values(is_f32()), params_.formula.weight_offset);
      if (bias()) add(values, biases_[i].values(is_f32()));
      if (adds_last()) add(values, unpack<kHalf>(residuals_[i]));
      if (kForm == kFull) multiply(values, params_.formula.scale);
      if (!seat_.has(i)) continue;
      pieces_[i] = pack<kHalf>(values);
      if (kForm != kFp8) pieces_[i].store(out + seat_.column(i));
    }
    if constexpr (kForm == kFp8) write_fp8<kHalf>(params_, seat_, pieces_);
  }

 private:
  __device__ bool is_f32() const { return kForm == kFull && params_.has_f32_vectors; }
  __device__ bool adds_last() const { return kForm == kFull && params_.formula.adds_last; }
  __device__ const uint8_t *bias() const { return kForm == kFull ? params_.bias : nullptr; }

  __device__ __forceinline__ Piece centred(int i) const {
    Piece values = unpack<kHalf>(pieces_[i]);
    if constexpr (kForm == kFull) {
#pragma unroll
      for (float &value : values.of) value -= seat_.has(i) ? mean_ : 0.0F;
    }
    return values;
  }

  const Params &params_;
  Seat<kPieces, kIsShort> seat_;
  Halves pieces_[kPieces];
  Halves residuals_[kPieces];
  VectorPiece<kHalf> weights_[kPieces];
  VectorPiece<kHalf> biases_[kPieces];
  float mean_ = 0;
};

template <nbk_dtype kHalf, Form kForm, int kPieces, bool kIsShort>
__global__ void __launch_bounds__(kMostThreads)
    normalise_in_registers(const __grid_constant__ Params params) {
  allow_next_kernel();
  Share<kHalf, kForm, kPieces, kIsShort> share(params);
  share.prefetch_weight();
  wait_for_earlier_kernels();
  share.load();
  if (params.formula.adds_first) share.add_residual();
  if (kForm == kFull && params.formula.subtracts_mean) share.find_mean();
  share.write_output(share.find_inverse());
}

// For short rows, and then for long ones by a thread's pieces.
constexpr int kSizes = 4;
template <nbk_dtype kHalf, Form kForm>
constexpr Kernel<Params> kBySize[kSizes] = {
    normalise_in_registers<kHalf, kForm, 2, true>, normalise_in_registers<kHalf, kForm, 1, false>,
    normalise_in_registers<kHalf, kForm, 2, false>,
    normalise_in_registers<kHalf, kForm, kMostPieces, false>};

template <nbk_dtype kHalf>
constexpr const Kernel<Params> *kByForm[kForms] = {kBySize<kHalf, kPlain>, kBySize<kHalf, kFp8>,
                                                   kBySize<kHalf, kFull>};

Kernel<Params> kernel_for(bool is_bf16, int form, int size) {
  return (is_bf16 ? kByForm<NBK_BF16> : kByForm<NBK_F16>)[form][size];
}

bool has_f32_vectors(const nbk_rms_norm_plan &plan) {
  return plan.weight.dtype == NBK_F32 || plan.bias.dtype == NBK_F32;
}

bool needs_full_form(const nbk_rms_norm_plan &plan) {
  const nbk_norm_formula &formula = plan.formula;
  return formula.subtracts_mean || formula.adds_last || formula.scale != 1 || plan.bias.data ||
         has_f32_vectors(plan);
}

bool is_packed(const nbk_rows &rows, nbk_dtype dtype) {
  return !rows.data || (rows.has_packets && rows.dtype == dtype);
}

bool has_aligned_scales(const nbk_rms_norm_plan &plan) {
  const nbk_rows &scales = plan.views[NBK_NORM_SCALES];
  const int64_t strides = scales.column_bytes | plan.axes[0].bytes[NBK_NORM_SCALES] |
                          plan.axes[1].bytes[NBK_NORM_SCALES];
  return is_natural(scales.data, 32) && strides % 4 == 0;
}

}  // namespace

bool fits_registers(const nbk_rms_norm_plan &plan) {
  const nbk_dtype half = plan.views[NBK_NORM_X].dtype;
  const nbk_dtype vectors = has_f32_vectors(plan) ? nbk_dtype{NBK_F32} : half;
  const bool is_fp8 = plan.views[NBK_NORM_SCALES].data;
  // Threads are counted in 31 bits.
  if (half == NBK_F32 || plan.rank > 2 || plan.rows > INT32_MAX / kWarp ||
      plan.columns % kPiece != 0 || plan.columns > kMostPieces * kSweep ||
      (is_fp8 && (needs_full_form(plan) || !has_aligned_scales(plan)))) {
    return false;
  }
  for (const int view : {NBK_NORM_X, NBK_NORM_RESIDUAL, NBK_NORM_SUM}) {
    if (!is_packed(plan.views[view], half)) return false;
  }
  return is_packed(plan.views[NBK_NORM_OUT], is_fp8 ? nbk_dtype{NBK_F8_E4M3} : half) &&
         is_packed(plan.weight, vectors) && is_packed(plan.bias, vectors);
}

nbk_status launch_in_registers(const nbk_rms_norm_plan &plan, const nbk_launch_context &context) {
  const nbk_rows &scales = plan.views[NBK_NORM_SCALES];
  Params params = {Divisor(plan.axes[0].extent),
                   static_cast<uint32_t>(plan.rows),
                   plan.columns,
                   1.0F / static_cast<float>(plan.columns),
                   0,
                   plan.formula,
                   plan.weight.data,
                   {},
                   scales.column_bytes,
                   plan.bias.data,
                   plan.has_groups,
                   has_f32_vectors(plan)};
  for (int i = 0; i < NBK_NORM_VIEWS; ++i)
    params.views[i] = {plan.views[i].data, {plan.axes[0].bytes[i], plan.axes[1].bytes[i]}};
  const int size = (plan.columns > kRun) + (plan.columns > kSweep) + (plan.columns > 2 * kSweep);
  const Form form = scales.data ? kFp8 : needs_full_form(plan) ? kFull : kPlain;
  const Kernel<Params> kernel = kernel_for(plan.views[NBK_NORM_X].dtype == NBK_BF16, form, size);
  if (size > 0) return launch(context, kernel, plan.rows, threads_for(plan.columns), params);
  while (2 * kPiece << params.lane_bits < plan.columns) ++params.lane_bits;
  return launch(context, kernel, nbk_div_ceil(plan.rows << params.lane_bits, kMostThreads),
                kMostThreads, params);
}

nbk_status preload_in_registers(nbk_queue queue) {
  for (const bool is_bf16 : {false, true}) {
    for (int i = 0; i < kForms * kSizes; ++i)
      NBK_TRY(preload(queue, kernel_for(is_bf16, i / kSizes, i % kSizes)));
  }
  return NBK_OK;
}

}  // namespace nbk::rms_norm
