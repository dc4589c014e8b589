// The epilogue: turns a work tile's f32 sums into the output, through the tensor scale, bias,
// activation, gate and residual. Any mainloop ends in this code, so all round alike.
#ifndef CPP_KERNELS_MATMUL_EPILOGUE_CUH
#define CPP_KERNELS_MATMUL_EPILOGUE_CUH

#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/common/math/activation.h"
#include "cpp/kernels/matmul/codecs.cuh"
#include "cpp/kernels/matmul/params.cuh"
#include "cpp/kernels/matmul/tile_scheduler.cuh"

namespace nbk::matmul {

using Quad = Floats<4>;  // Four neighbouring columns of `out`, which are rows of the weight.

// What turns the sums of four rows of a matrix into x * weight^T + bias.
struct alignas(16) Affine {
  Quad scales;
  Quad bias;
};

// How threads share a work tile's output: each has one quad, for every few tokens.
struct EpilogueShape {
  Divisor quads;  // In one matrix's part of a token.
  int32_t token_stride;

  static EpilogueShape of(int32_t matrix_tiles, int32_t threads) {
    const int32_t quads = matrix_tiles * NBK_TILE / 4;
    return {Divisor(quads), threads / quads};
  }
};

// For one warp. Safe before the wait, and spares what follows a trip to memory.
__device__ __forceinline__ void prefetch_vectors(const Params &params, const WorkTile &work) {
  const int row = lane_index() * 8;
#pragma unroll 1
  for (int i = 0; i < params.matrices && row < work.rows; ++i) {
    const Matrix &matrix = params.matrix[i];
    if (matrix.bias.data) prefetch(nbk_address_in(&matrix.bias, 0, work.first_row + row));
    if (params.scales_at_end) prefetch(nbk_address_in(&matrix.row_scales, 0, work.first_row + row));
    if (matrix.tensor_scale.data && row == 0) prefetch(matrix.tensor_scale.data);
  }
}

// For one warp. The pair shares one table in shared memory.
__device__ __forceinline__ bool tables_differ(const Params &params) {
  bool differs = false;
#pragma unroll 1
  for (int code = lane_index(); code < 1 << params.codes.bits; code += kWarp) {
    differs |= nbk_f32_bits(table_level(params.matrix[0], code)) !=
               nbk_f32_bits(table_level(params.matrix[1], code));
  }
  if (differs) {
    wait_for_earlier_kernels();  // One may be clearing the word.
    nbk_report_fault(params.faults, NBK_BAD_TABLE);
  }
  return __any_sync(~0U, differs);
}

// For one warp.
__device__ __forceinline__ bool is_bad_pair(const Params &params) {
  return params.matrices > 1 && params.matrix[0].table.data && tables_differ(params);
}

// Of the quad from `row` of a matrix, which has `count` rows or more.
__device__ __forceinline__ Affine load_affine(const Params &params, int which, int32_t row,
                                              int count, bool is_bad) {
  const Matrix &matrix = params.matrix[which];
  const auto read = [&](const nbk_rows &vector) {
    return read_floats<4>(vector, nbk_address_in(&vector, 0, row), count);
  };
  Affine affine = {{1, 1, 1, 1}, {}};
  if (params.scales_at_end) affine.scales = read(matrix.row_scales);
  if (matrix.bias.data) affine.bias = read(matrix.bias);
  if (matrix.tensor_scale.data && (params.is_packed || !params.layout.offsets.dtype)) {
    const float factor = read_part(&matrix.tensor_scale, matrix.tensor_scale.start);
    for (float &scale : affine.scales.of) scale = nbk_combine_scales(scale, factor, matrix.divides);
  }
  if (is_bad) affine.scales = {NAN, NAN, NAN, NAN};
  return affine;
}

// For one warp: puts a work tile's in shared memory, ahead of a barrier with the epilogue's
// threads.
__device__ __forceinline__ void load_affines(const Params &params, const EpilogueShape &shape,
                                             const WorkTile &work) {
  const bool is_bad = is_bad_pair(params);
  const auto quads = static_cast<int>(shape.quads.value());
#pragma unroll 1
  for (int index = lane_index(); index < quads * params.matrices; index += kWarp) {
    const int row = (index >= quads ? index - quads : index) * 4;
    if (row >= work.rows) continue;
    shared<Affine>(SharedStorage::affines() + index * sizeof(Affine)) =
        load_affine(params, index >= quads, work.first_row + row, work.rows - row, is_bad);
  }
}

// Out of line, since erfc is long.
static __device__ __noinline__ Quad activate(nbk_activation activation, float limit, Quad values,
                                             Quad up) {
  const auto apply = [&](nbk_activation which) {
    for (int i = 0; i < 4; ++i)
      values.of[i] = nbk_activate_pair(which, limit, values.of[i], up.of[i]);
    return values;
  };
  // With no branch between them, the four exponentials overlap.
  if (activation == NBK_ACTIVATION_SILU) return apply(NBK_ACTIVATION_SILU);
  if (activation == NBK_ACTIVATION_SWIGLU_OAI) return apply(NBK_ACTIVATION_SWIGLU_OAI);
  return apply(activation);
}

// Products and sums are kept apart, so that every kernel rounds alike.
template <nbk_dtype kX>
__device__ __forceinline__ Quad apply_affine(const Params &params, Quad sums,
                                             const Affine &affine) {
  const float per_unit = nbk_is_integer(params.layout.codec) ? 1 / SmallIntegers<kX>::kUnit : 1;
  for (int i = 0; i < 4; ++i)
    sums.of[i] = fmaf(sums.of[i] * per_unit, affine.scales.of[i], affine.bias.of[i]);
  return sums;
}

// All but the residual. sums(0) gives the quad's sums and sums(1) those of `up`, and affines(i)
// likewise.
template <nbk_dtype kX, class Sums, class Affines>
__device__ __forceinline__ Quad finish_quad(const Params &params, Sums sums, Affines affines) {
  const auto product = [&](int which) {
    return apply_affine<kX>(params, sums(which), affines(which));
  };
  const Quad values = product(0);
  if (__builtin_expect(params.activation == NBK_ACTIVATION_NONE && params.matrices == 1, 1))
    return values;
  Quad up = {1, 1, 1, 1};
  if (params.matrices > 1) up = product(1);
  return activate(params.activation, params.limit, values, up);
}

__device__ __forceinline__ void add_residual(Quad &values, const Quad &residual) {
  for (int i = 0; i < 4; ++i) values.of[i] = __fadd_rn(values.of[i], residual.of[i]);
}

// One thread's part, for a work tile whose sums and affines are all in shared memory.
class Epilogue {
 public:
  __device__ __forceinline__ Epilogue(const Params &params, const EpilogueShape &shape,
                                      const WorkTile &work, uint32_t thread)
      : quad_(static_cast<int>(shape.quads.split(thread))),
        token_(static_cast<int>(thread)),
        count_(work.rows - quad_ * 4),
        tokens_(count_ > 0 ? work.tokens - token_ : 0) {
    const auto first_in = [&](const nbk_rows &rows) {
      return nbk_address_in(&rows, work.first_token + token_, work.first_row + quad_ * 4);
    };
    from_ = first_in(params.residual);
    to_ = first_in(params.out);
  }

  // The first of the work tile's tokens that this thread has, and its quad.
  __device__ __forceinline__ int token() const { return token_; }
  __device__ __forceinline__ int quad() const { return quad_; }

  // The next kernel waits for the epilogue, so call this as early as the residual may be read.
  __device__ __forceinline__ void read_residual(const Params &params) {
    if (params.residual.data && tokens_ > 0)
      residual_ = read_floats<4>(params.residual, from_, count_);
  }

  // `sums` stands at this thread's first token. Its read(i) is the quad that is i quads further on,
  // and advance(n) goes on by n tokens. Nothing is written unless `is_live`.
  template <nbk_dtype kX, class Sums>
  __device__ __forceinline__ void run(const Params &params, const EpilogueShape &shape, Sums sums,
                                      bool is_live) const {
    if (tokens_ <= 0) return;
    const int stride = shape.token_stride;
    const Affine *affines = &shared<Affine>(SharedStorage::affines() + quad_ * sizeof(Affine));
    const Affine affine = *affines;
    const uint8_t *from = from_;
    uint8_t *to = to_;
    Quad residual = residual_;
#pragma unroll 1
    for (int left = tokens_; left > 0;
         left -= stride, sums.advance(stride), to += stride * params.out.row_bytes) {
      const auto quads = static_cast<int>(shape.quads.value());
      Quad values = finish_quad<kX>(
          params, [&](int which) { return sums.read(which * quads); },
          [&](int which) { return which ? affines[quads] : affine; });
      if (params.residual.data) {
        add_residual(values, residual);
        from += stride * params.residual.row_bytes;
        if (left > stride) residual = read_floats<4>(params.residual, from, count_);
      }
      if (is_live) write_floats(params.out, to, count_, values, NBK_OVERFLOW_NONFINITE);
    }
  }

 private:
  int quad_;
  int token_;
  int count_;
  int tokens_;
  const uint8_t *from_;
  uint8_t *to_;
  Quad residual_ = {};
};

}  // namespace nbk::matmul

#endif  // CPP_KERNELS_MATMUL_EPILOGUE_CUH
