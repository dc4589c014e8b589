// The slim kernel's split-K reduction and epilogue, with the bits of split_k.cuh and
// ../epilogue.cuh.
#ifndef CPP_KERNELS_MATMUL_DECODE_SLIM_EPILOGUE_CUH
#define CPP_KERNELS_MATMUL_DECODE_SLIM_EPILOGUE_CUH

#include "cpp/kernels/matmul/decode/multiply.cuh"
#include "cpp/kernels/matmul/decode/params.cuh"

namespace nbk::matmul::decode::slim {

static __device__ __noinline__ float activate_rarely(nbk_activation activation, float limit,
                                                     float value, float up) {
  return nbk_activate_pair(activation, limit, value, up);
}

// A consumer thread has one output at most. The next kernel waits for every instruction, so the
// addresses are worked out ahead of the mainloop. The sums lie as [token][row][split].
template <nbk_dtype kX, nbk_codec kCodec>
class SlimEpilogue {
 public:
  __device__ __forceinline__ SlimEpilogue(const Params &params, const WorkTile &work,
                                          const Warp &warp, int warp_rows, bool is_spare) {
    const int lane = lane_index();
    const int first_token = lane % 4 * 2;
    to_ = pin_register(first_token >= work.tokens
                           ? 0
                           : sums_at(params, first_token, warp.n_warp * warp_rows + lane / 4) +
                                 warp.split * 4);
    uint32_t token = threadIdx.x;
    const uint32_t row = params.outputs_of_token.split(token);
    const bool has_output = !is_spare && row < work.rows && token < work.tokens;
    from_ = pin_register(has_output ? sums_at(params, token, row) : 0);
    affine_at_ =
        pin_register(SharedStorage::affines() + row / 4 * uint32_t{sizeof(Affine)} + row % 4 * 4);
    place_ = pin_register(token << kRowBits | work.first_row + row);
  }

  // Once earlier kernels have ended. It does not wait for the value.
  __device__ __forceinline__ void read_residual(const Params &params) {
    if (!params.residual.data || !from_) return;
    const uint8_t *from = address_in(params.residual);
    if (params.residual.dtype == NBK_F32) {
      asm volatile("ld.global.b32 %0, [%1];" : "=r"(residual_) : "l"(from) : "memory");
    } else {
      asm volatile("ld.global.u16 %0, [%1];" : "=r"(residual_) : "l"(from) : "memory");
    }
  }

  // For the consumer warps together.
  template <int kTiles, int kOctets>
  __device__ __forceinline__ void run(const Params &params,
                                      const Accumulators<kTiles, kOctets> &acc) const {
    const int token_bytes = params.config.tiles * NBK_TILE * params.sums_bytes;
    const int first_token = lane_index() % 4 * 2;
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
#pragma unroll
      for (int i = 0; i < kTiles * 4; ++i) {
        const int later = octet * kOctet + i % 2;
        if (to_ && (later == 0 || first_token + later < params.config.grid.tokens))
          shared<float>(to_ + later * token_bytes + i / 2 * 8 * params.sums_bytes) =
              acc.of[i / 4][octet][i % 4];
      }
    }
    uint8_t *to = address_in(params.out);
    float residual = -0.0F;
    if (params.residual.data) {
      with_float_format(params.residual.dtype,
                        [&](auto id) { nbk_unpack(id.value, &residual, &residual_, 1); });
    }
    handover_barrier().wait(0);
    sync_first_warps(params.config.warps);
    if (!from_) return;
    const float value = __fadd_rn(finish(params), residual);
    with_float_format(params.out.dtype, [&](auto id) {
      Packet<nbk_dtype_bits(id.value), 1> packet;
      nbk_pack(id.value, packet.words, &value, 1, NBK_OVERFLOW_NONFINITE);
      packet.store(to);
    });
  }

 private:
  static constexpr int kRowBits = 28;  // One wave of blocks has far fewer rows.

  __device__ __forceinline__ static uint32_t sums_at(const Params &params, uint32_t token,
                                                     uint32_t row) {
    return shared_memory() + params.config.at.split_sums +
           (token * params.config.tiles * NBK_TILE + row) * params.sums_bytes;
  }

  __device__ __forceinline__ uint8_t *address_in(const nbk_rows &rows) const {
    return rows.data + (place_ >> kRowBits) * rows.row_bytes +
           size_t{place_ & (1U << kRowBits) - 1} * static_cast<uint32_t>(rows.column_bytes);
  }

  // Of the row that is so many further on.
  __device__ __forceinline__ float product(const Params &params, int rows) const {
    const int splits = params.layout.splits;
    const uint32_t at = from_ + rows * params.sums_bytes;
    const float4 low = shared<float4>(at);
    const float *affine = &shared<float>(affine_at_ + rows / 4 * uint32_t{sizeof(Affine)});
    float sum = splits > 1 ? low.x + low.y : low.x;
    if (splits > 2) sum = sum + low.z + low.w;
    if (splits > 4) {
      const float4 high = shared<float4>(at + 16);
      sum = sum + high.x + high.y + high.z + high.w;
    }
    return fmaf(sum * (1 / Codec<kX, kCodec>::kUnit), affine[0], affine[4]);
  }

  __device__ __forceinline__ float finish(const Params &params) const {
    const float value = product(params, 0);
    if (params.activation == NBK_ACTIVATION_NONE && params.matrices == 1) return value;
    const float up =
        params.matrices > 1 ? product(params, params.config.matrix_tiles * NBK_TILE) : 1;
    return params.activation == NBK_ACTIVATION_SILU
               ? nbk_activate_pair(NBK_ACTIVATION_SILU, params.limit, value, up)
               : activate_rarely(params.activation, params.limit, value, up);
  }

  uint32_t to_;    // Of the thread's accumulators, or 0 if they are of no token.
  uint32_t from_;  // Of its output's sums, or 0 if it has none.
  uint32_t affine_at_;
  uint32_t place_;  // The output's token and row.
  uint32_t residual_ = 0;
};

}  // namespace nbk::matmul::decode::slim

#endif  // CPP_KERNELS_MATMUL_DECODE_SLIM_EPILOGUE_CUH
