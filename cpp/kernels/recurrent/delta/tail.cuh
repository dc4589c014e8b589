// The tail: what has to wait for other blocks. The norm needs all bands of a head, and the
// convolution's state can change only once all V heads of its K head have read it.
#ifndef CPP_KERNELS_RECURRENT_DELTA_TAIL_CUH
#define CPP_KERNELS_RECURRENT_DELTA_TAIL_CUH

#include "cpp/kernels/recurrent/conv/channels.cuh"
#include "cpp/kernels/recurrent/delta/params.cuh"

namespace nbk::delta {

constexpr int kTailPacket = 4;
constexpr int kPiece = kTailPacket * kWarp;  // The columns that a warp takes at once.
constexpr int kMostPieces = NBK_LARGEST_DELTA_HEAD / kPiece;

__host__ __device__ __forceinline__ int pieces_in(int size) { return size > kPiece ? 2 : 1; }

// Those of q, then k, then each of their V heads.
inline int count_conv_pieces(const nbk_delta_plan &plan) {
  if (plan.conv.width < 2) return 0;
  return 2 * pieces_in(plan.k_size) + plan.gva_ratio * pieces_in(plan.v_size);
}

// For a whole warp.
__device__ __forceinline__ void keep_conv_piece(const nbk_delta_plan &plan, int request,
                                                nbk_span span, int k_head, int piece) {
  const int k_pieces = pieces_in(plan.k_size);
  const bool is_v = piece >= 2 * k_pieces;
  const bool is_k = piece >= k_pieces;
  const int size = is_v ? plan.v_size : plan.k_size;
  const int shift = pieces_in(size) - 1;
  const int head = is_v ? k_head * plan.gva_ratio + ((piece - 2 * k_pieces) >> shift) : k_head;
  const int column = (piece & shift) * kPiece + lane_index() * kTailPacket;
  const nbk_rows x = nbk_rows_across(is_v ? &plan.v : is_k ? &plan.k : &plan.q, head);
  const int channel = is_v   ? nbk_v_channel(&plan, head)
                      : is_k ? nbk_k_channel(&plan, head)
                             : nbk_q_channel(&plan, head);
  // It only moves codes, so one 16-bit format serves for both.
  if (x.dtype == NBK_F32) {
    conv::Channels<NBK_F32, kTailPacket>(plan.conv, x, column, size, channel + column)
        .keep_states(plan.batch, request, span);
  } else {
    conv::Channels<NBK_BF16, kTailPacket>(plan.conv, x, column, size, channel + column)
        .keep_states(plan.batch, request, span);
  }
}

__device__ __forceinline__ void prefetch_to_l1(const void *address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// For a whole warp: the gated norm of one head of `out`, in place.
__device__ __forceinline__ void normalise_head(const nbk_delta_plan &plan, int token, int head) {
  using Values = Floats<kTailPacket>;
  const nbk_rows out = nbk_rows_across(&plan.out, head);
  const nbk_rows z = nbk_rows_across(&plan.z, head);
  const int first = lane_index() * kTailPacket;
  const auto read = [&](const nbk_rows &rows, int row, int column) NBK_INLINE_LAMBDA {
    if (column >= plan.v_size) return Values{};
    return read_floats<kTailPacket>(rows, nbk_address_in(&rows, row, column), plan.v_size - column);
  };
  // Each read waits for its data, so the later ones are first asked into L1.
  if (first < plan.v_size) {
    prefetch_to_l1(nbk_address_in(&z, token, first));
    prefetch_to_l1(nbk_address_in(&plan.norm_weight, 0, first));
  }
  Values o[kMostPieces];
  float squares = 0;
#pragma unroll
  for (int piece = 0; piece < kMostPieces; ++piece) {
    o[piece] = read(out, token, first + piece * kPiece);
    for (const float value : o[piece].of) squares = fmaf(value, value, squares);
  }
  const float factor = nbk_delta_norm_factor(&plan, warp_sum(squares));
#pragma unroll 1
  for (int column = first; column < plan.v_size; column += kPiece) {
    const Values gates = read(z, token, column);
    const Values weights = read(plan.norm_weight, 0, column);
    Values values = column == first ? o[0] : o[1];
#pragma unroll
    for (int i = 0; i < kTailPacket; ++i)
      values.of[i] = nbk_delta_gated(&plan, values.of[i], factor, weights.of[i], gates.of[i]);
    write_floats(out, nbk_address_in(&out, token, column), plan.v_size - column, values,
                 NBK_OVERFLOW_NONFINITE);
  }
}

}  // namespace nbk::delta

#endif  // CPP_KERNELS_RECURRENT_DELTA_TAIL_CUH
