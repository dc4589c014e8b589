// Adds up the slices, applies the fused steps, and writes the output. The next kernel waits for all
// of this, so what can be fetched earlier is, by a warp that has nothing left to do.
#ifndef CPP_KERNELS_MATMUL_FINISH_CUH
#define CPP_KERNELS_MATMUL_FINISH_CUH

#include "cpp/kernels/common/rows.cuh"
#include "cpp/kernels/matmul/activation.h"
#include "cpp/kernels/matmul/consumer.cuh"

namespace nbk {

using Quad = Floats<4>;

// What turns the sums of four rows of a matrix into x * weight^T + bias.
struct alignas(16) Affine {
  Quad scales;
  Quad bias;
};

// Hands the sums to a second producer that finishes alone, or else its affines to the multiplying
// warps. The norm is never emptied, so that barrier is spare.
__device__ __forceinline__ Barrier handover_barrier() { return empty_barrier(norm_barrier()); }

// For one warp. Safe before the wait, and spares what follows a trip to memory.
__device__ __forceinline__ void prefetch_vectors(const Job &job, const Place &place) {
  const int row = lane_index() * 8;
#pragma unroll 1
  for (int i = 0; i < job.matrices && row < place.rows; ++i) {
    const Matrix &matrix = job.matrix[i];
    if (matrix.bias.data) prefetch(nbk_address_in(&matrix.bias, 0, place.first_row + row));
    if (job.scales_at_end) prefetch(nbk_address_in(&matrix.row_scales, 0, place.first_row + row));
    if (matrix.tensor_scale.data && row == 0) prefetch(matrix.tensor_scale.data);
  }
}

// For one warp. The pair shares one table in shared memory.
__device__ __forceinline__ bool tables_differ(const Job &job) {
  bool differs = false;
#pragma unroll 1
  for (int code = lane_index(); code < 1 << job.codes.bits; code += kWarp) {
    differs |= nbk_f32_bits(table_level(job.matrix[0], code)) !=
               nbk_f32_bits(table_level(job.matrix[1], code));
  }
  if (differs) {
    wait_for_earlier_kernels();  // One may be clearing the word.
    nbk_report_fault(job.faults, NBK_BAD_TABLE);
  }
  return __any_sync(~0U, differs);
}

// For one warp.
__device__ __forceinline__ void share_affines(const Job &job, const Place &place) {
  const bool is_bad = job.matrices > 1 && job.matrix[0].table.data && tables_differ(job);
  const auto quads = static_cast<int>(job.quads.value());
#pragma unroll 1
  for (int index = lane_index(); index < quads * job.matrices; index += kWarp) {
    const Matrix &matrix = job.matrix[index >= quads];
    const int row = (index >= quads ? index - quads : index) * 4;
    if (row >= place.rows) continue;
    const auto read = [&](const nbk_rows &vector) {
      return read_floats<4>(vector, nbk_address_in(&vector, 0, place.first_row + row),
                            place.rows - row);
    };
    Affine affine = {{1, 1, 1, 1}, {}};
    if (job.scales_at_end) affine.scales = read(matrix.row_scales);
    if (matrix.bias.data) affine.bias = read(matrix.bias);
    if (matrix.tensor_scale.data && (job.is_packed || !job.tiling.offsets.dtype)) {
      const float factor = read_part(&matrix.tensor_scale, matrix.tensor_scale.start);
      for (float &scale : affine.scales.of)
        scale = nbk_combine_scales(scale, factor, matrix.divides);
    }
    if (is_bad) affine.scales = {NAN, NAN, NAN, NAN};
    shared<Affine>(shared_memory() + NBK_AFFINES_AT + index * sizeof(Affine)) = affine;
  }
}

// Out of line, since erfc is long.
static __device__ __noinline__ Quad activate(nbk_activation activation, Quad values, Quad up) {
  const auto apply = [&](nbk_activation which) {
    for (int i = 0; i < 4; ++i) values.of[i] = nbk_activate(which, values.of[i]) * up.of[i];
    return values;
  };
  // With no branch between them, the four exponentials overlap.
  return activation == NBK_ACTIVATION_SILU ? apply(NBK_ACTIVATION_SILU) : apply(activation);
}

// Puts a multiplying thread's sums in shared memory, as [slice][token][row].
template <int kTiles, int kOctets>
class Sharer {
 public:
  __device__ __forceinline__ Sharer(const Job &job, const Place &place, uint32_t thread)
      : pitch_(nbk_sums_pitch(&job.geometry)) {
    const Warp warp(job, static_cast<int>(thread / kWarp), kOctets * kOctet);
    const auto lane = static_cast<int>(thread % kWarp);
    const int token = warp.first_token + lane % 4 * 2;
    at_ = shared_memory() + job.geometry.sums_at +
          (warp.slice * job.geometry.tokens + token) * pitch_ +
          (warp.part * kTiles * NBK_TILE + lane / 4) * 4;
    tokens_ = place.tokens - token;
  }

  __device__ __forceinline__ void share(const Sums<kTiles, kOctets> &sums) const {
#pragma unroll
    for (int n = 0; n < kOctets * 2; ++n) {
      const int token = n / 2 * kOctet + n % 2;
      if (token >= tokens_) continue;
#pragma unroll
      for (int half = 0; half < kTiles * 2; ++half) {
        shared<float>(at_ + token * pitch_ + half * 8 * 4) =
            sums.of[half / 2][n / 2][half % 2 * 2 + n % 2];
      }
    }
  }

 private:
  int pitch_;
  uint32_t at_;
  int tokens_;
};

// Finishes the same four columns of `out` for every few tokens.
class Finisher {
 public:
  __device__ __forceinline__ Finisher(const Job &job, const Place &place, uint32_t thread)
      : quad_(static_cast<int>(job.quads.split(thread))),
        token_(static_cast<int>(thread)),
        count_(place.rows - quad_ * 4),
        tokens_(count_ > 0 ? place.tokens - token_ : 0) {
    const auto first_in = [&](const nbk_rows &rows) {
      return nbk_address_in(&rows, place.first_token + token_, place.first_row + quad_ * 4);
    };
    from_ = first_in(job.residual);
    to_ = first_in(job.out);
  }

  __device__ __forceinline__ void read_residual(const Job &job) {
    if (job.residual.data && tokens_ > 0) residual_ = read_floats<4>(job.residual, from_, count_);
  }

  // Products and sums are kept apart, so that every variant of the kernel rounds alike. A rehearsal
  // has one token, and takes the affines for its sums.
  template <nbk_dtype kX>
  __device__ __forceinline__ void finish(const Job &job, bool is_live) const {
    if (tokens_ <= 0) return;
    const int stride = job.token_stride;
    const int pitch = nbk_sums_pitch(&job.geometry);
    const int slice_bytes = is_live ? pitch * job.geometry.tokens : 0;
    const float per_unit = nbk_is_integer(job.tiling.codec) ? 1 / SmallIntegers<kX>::kUnit : 1;
    const Affine *affines =
        &shared<Affine>(shared_memory() + NBK_AFFINES_AT + quad_ * sizeof(Affine));
    const Affine affine = *affines;
    uint32_t row = shared_memory() + quad_ * 16 +
                   (is_live ? job.geometry.sums_at + token_ * pitch : NBK_AFFINES_AT);
    const uint8_t *from = from_;
    uint8_t *to = to_;
    Quad residual = residual_;
#pragma unroll 1
    for (int left = tokens_; left > 0;
         left -= stride, row += stride * pitch, to += stride * job.out.row_bytes) {
      Quad values = product(job, row, slice_bytes, affine, per_unit);
      if (__builtin_expect(job.activation != NBK_ACTIVATION_NONE || job.matrices > 1, 0)) {
        const auto quads = static_cast<int>(job.quads.value());
        Quad up = {1, 1, 1, 1};
        if (job.matrices > 1)
          up = product(job, row + quads * 16, slice_bytes, affines[quads], per_unit);
        values = activate(job.activation, values, up);
      }
      if (job.residual.data) {
        for (int i = 0; i < 4; ++i) values.of[i] = __fadd_rn(values.of[i], residual.of[i]);
        from += stride * job.residual.row_bytes;
        if (left > stride) residual = read_floats<4>(job.residual, from, count_);
      }
      if (is_live) write_floats(job.out, to, count_, values, NBK_OVERFLOW_NONFINITE);
    }
  }

 private:
  __device__ __forceinline__ static Quad product(const Job &job, uint32_t row, int slice_bytes,
                                                 const Affine &affine, float per_unit) {
    const auto of_slice = [&](int slice) {
      return read_packet<4>(&shared<uint8_t>(row + slice * slice_bytes), NBK_F32);
    };
    Quad total = of_slice(0);
#pragma unroll
    for (int slice = 1; slice < NBK_MOST_SLICES; ++slice) {
      if ((slice & slice - 1) == 0 && slice == job.tiling.slices) break;
      const Quad next = of_slice(slice);
      for (int i = 0; i < 4; ++i) total.of[i] += next.of[i];
    }
    for (int i = 0; i < 4; ++i)
      total.of[i] = fmaf(total.of[i] * per_unit, affine.scales.of[i], affine.bias.of[i]);
    return total;
  }

  int quad_;
  int token_;
  int count_;
  int tokens_;
  const uint8_t *from_;
  uint8_t *to_;
  Quad residual_ = {};
};

// For the second producer, once it has started any last copy of x.
template <nbk_dtype kX>
__device__ __forceinline__ void help_to_finish(const Job &job, const Place &place, bool is_alone) {
  if (!job.constant_weights) wait_for_earlier_kernels();
  share_affines(job, place);
  if (!is_alone) return handover_barrier().arrive();
  Finisher finisher(job, place, lane_index());
  const auto wait = [&] {
    wait_for_earlier_kernels();
    finisher.read_residual(job);
    __syncwarp();
    handover_barrier().wait(0);
  };
  rehearse_and_run<true>(wait, [&](bool is_live) { finisher.finish<kX>(job, is_live); });
}

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_FINISH_CUH
