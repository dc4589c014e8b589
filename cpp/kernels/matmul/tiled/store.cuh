// A warpgroup's way into the epilogue. Its accumulators have the weight's rows across lanes, and
// `out` has them side by side, so they go through shared memory, a few tokens at a time.
#ifndef CPP_KERNELS_MATMUL_TILED_STORE_CUH
#define CPP_KERNELS_MATMUL_TILED_STORE_CUH

#include "cpp/kernels/matmul/epilogue.cuh"
#include "cpp/kernels/matmul/tiled/params.cuh"

namespace nbk::matmul::tiled {

// An mbarrier, since racecheck mixes up named barriers that are in use at once.
__device__ __forceinline__ Mbarrier warpgroup_barrier(int warpgroup) {
  const Stage pair = SharedStorage::extra_barriers();
  return warpgroup ? pair.empty() : pair.full();
}

// A quad of the residual. Unlike read_floats, fetching one does not wait for it.
class ResidualQuad {
 public:
  __device__ __forceinline__ void fetch(const nbk_rows &rows, const uint8_t *address, int count) {
    if (!rows.has_packets || count < 4) return;
    if (rows.dtype == NBK_F32) {
      bits_ = *reinterpret_cast<const uint4 *>(address);
    } else {
      const uint2 halves = *reinterpret_cast<const uint2 *>(address);
      bits_.x = halves.x;
      bits_.y = halves.y;
    }
  }

  __device__ __forceinline__ Quad get(const nbk_rows &rows, const uint8_t *address,
                                      int count) const {
    if (!rows.has_packets || count < 4)
      return read_apart<4>(address, rows.column_bytes, rows.dtype, count);
    const uint32_t words[] = {bits_.x, bits_.y, bits_.z, bits_.w};
    Quad values;
    with_float_format(rows.dtype, [&](auto id) { nbk_unpack(id.value, values.of, words, 4); });
    return values;
  }

 private:
  uint4 bits_ = {};
};

// A thread has one quad of outputs, for every few of the tokens.
template <nbk_dtype kX, int kCount>
class Store {
 public:
  // For both warpgroups. It uses up `total`.
  __device__ __forceinline__ static void run(const Params &params, const BatchTile &work,
                                             float (&total)[kCount]) {
    Store self(params, work);
    const auto has_halves = [](const nbk_rows &rows) {
      return rows.has_packets && rows.dtype == kX;
    };
    if (params.activation == NBK_ACTIVATION_NONE && params.matrices == 1 && work.rows % 4 == 0 &&
        has_halves(params.out) && (!params.residual.data || has_halves(params.residual))) {
      self.store<PlainPass>(params, work.tokens, total);
    } else {
      self.store<AnyPass>(params, work.tokens, total);
    }
  }

 private:
  static constexpr int kGroupThreads = kGroupWarps * kWarp;
  static constexpr int kTokens = 2 * kCount < NBK_STAGED_TOKENS ? 2 * kCount : NBK_STAGED_TOKENS;
  static constexpr int kMostQuads = kGroupWarps * NBK_TILE / 4;
  static constexpr int kQuads = kTokens * kMostQuads / kGroupThreads;  // Of a thread, at most.

  __device__ __forceinline__ static int thread() {
    return static_cast<int>(threadIdx.x % kGroupThreads);
  }

  __device__ __forceinline__ Store(const Params &params, const BatchTile &work)
      : quads_(kMostQuads >> (params.matrices - 1)),
        stride_(kGroupThreads / kMostQuads * params.matrices),
        quad_(thread() & quads_ - 1),
        token_(thread() / (kMostQuads / 2) >> (2 - params.matrices)) {
    const int warpgroup = warp_index() / kGroupWarps;
    const int row = (warpgroup * quads_ + quad_) * 4;
    count_ = work.rows - row;
    staged_ =
        shared_memory() + params.config.staged_sums_at + warpgroup * kTokens * NBK_STAGED_PITCH;
    const auto first_in = [&](const nbk_rows &rows, int64_t step) {
      return nbk_address_in(&rows, work.first_token + token_, work.first_row + row) +
             work.entry * step;
    };
    from_ = first_in(params.residual, params.steps.residual);
    to_ = first_in(params.out, params.steps.out);
    const bool is_bad = is_bad_pair(params);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (count_ > 0 && i < params.matrices)
        affines_[i] = load_affine(params, i, work.first_row + row, count_, is_bad);
    }
  }

  template <class Pass>
  __device__ __forceinline__ void store(const Params &params, int tokens, float (&total)[kCount]) {
    const Mbarrier barrier = warpgroup_barrier(warp_index() / kGroupWarps);
#pragma unroll 1
    for (int left = tokens; left > 0; left -= kTokens) {
      const Pass pass(params, *this, count_ > 0 ? nbk_min(left, kTokens) - token_ : 0);
      stage(total);
      barrier.arrive();
      // Registers have no run-time index, so the next tokens' move up.
#pragma unroll
      for (int i = kTokens / 2; i < kCount; ++i) total[i - kTokens / 2] = total[i];
      barrier.wait(0);
      pass.write(params, *this);
      __syncwarp();
      barrier.arrive();
      from_ += kTokens * params.residual.row_bytes;
      to_ += kTokens * params.out.row_bytes;
      barrier.wait(1);
    }
  }

  __device__ __forceinline__ void stage(const float (&total)[kCount]) const {
    const uint32_t own = staged_ + lane_index() % 4 * 2 * NBK_STAGED_PITCH +
                         (thread() / kWarp * NBK_TILE + lane_index() / 4) * 4;
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i)
      shared<float>(own + (i / 4 * 8 + i % 2) * NBK_STAGED_PITCH + i / 2 % 2 * 8 * 4) = total[i];
  }

  __device__ __forceinline__ Quad staged(int later, int which) const {
    const uint32_t sums = staged_ + (token_ + later) * NBK_STAGED_PITCH + quad_ * 16;
    return read_packet<4>(&shared<uint8_t>(sums + which * quads_ * 16), NBK_F32);
  }

  // A thread's part of the staged tokens, which are `end` from its first. Making one starts the
  // loads of the residual.
  struct AnyPass {
    int end;
    ResidualQuad residuals[kQuads];

    __device__ __forceinline__ AnyPass(const Params &params, const Store &own, int tokens)
        : end(tokens) {
#pragma unroll
      for (int i = 0; i < kQuads; ++i) {
        const int later = i * own.stride_;
        const nbk_rows &residual = params.residual;
        if (residual.data && later < end)
          residuals[i].fetch(residual, own.from_ + later * residual.row_bytes, own.count_);
      }
    }

    __device__ __forceinline__ void write(const Params &params, const Store &own) const {
#pragma unroll
      for (int i = 0; i < kQuads; ++i) {
        const int later = i * own.stride_;
        if (later >= end) break;
        Quad values = finish_quad<kX>(
            params, [&](int which) { return own.staged(later, which); },
            [&](int which) { return own.affines_[which]; });
        const nbk_rows &residual = params.residual;
        const uint8_t *from = own.from_ + later * residual.row_bytes;
        if (residual.data) add_residual(values, residuals[i].get(residual, from, own.count_));
        write_floats(params.out, own.to_ + later * params.out.row_bytes, own.count_, values,
                     NBK_OVERFLOW_NONFINITE);
      }
    }
  };

  // The same for whole quads in x's format, with no activation. It has no branch, so its quads
  // overlap.
  struct PlainPass {
    static constexpr int kStride = kGroupThreads / kMostQuads;

    int end;
    Packet<16, 4> residuals[kQuads];

    __device__ __forceinline__ PlainPass(const Params &params, const Store &own, int tokens)
        : end(tokens) {
#pragma unroll
      for (int i = 0; i < kQuads; ++i) {
        const int row = i * kStride;
        residuals[i].words[0] = residuals[i].words[1] = 0x80008000U;  // Adding -0 changes nothing.
        if (params.residual.data && row < end)
          residuals[i].load(own.from_ + row * params.residual.row_bytes);
      }
    }

    __device__ __forceinline__ void write(const Params &params, const Store &own) const {
      Packet<16, 4> results[kQuads];
#pragma unroll
      for (int i = 0; i < kQuads; ++i) {
        Quad values = apply_affine<kX>(params, own.staged(i * kStride, 0), own.affines_[0]);
        Quad residual;
        nbk_unpack(kX, residual.of, residuals[i].words, 4);
        add_residual(values, residual);
        nbk_pack(kX, results[i].words, values.of, 4, NBK_OVERFLOW_NONFINITE);
      }
#pragma unroll
      for (int i = 0; i < kQuads; ++i) {
        const int row = i * kStride;
        if (row < end) results[i].store(own.to_ + row * params.out.row_bytes);
      }
    }
  };

  int quads_;  // In one matrix's part of a token.
  int stride_;
  int quad_;
  int token_;
  int count_;  // The work tile's rows from the quad's first.
  uint32_t staged_;
  const uint8_t *from_;
  uint8_t *to_;
  Affine affines_[2] = {};
};

}  // namespace nbk::matmul::tiled

#endif  // CPP_KERNELS_MATMUL_TILED_STORE_CUH
