// The tail: what has to wait for other blocks. The norm needs all bands of a head, and the
// convolution's state can change only once all V heads of its K head have read it.
#ifndef CPP_KERNELS_RECURRENT_DELTA_TAIL_CUH
#define CPP_KERNELS_RECURRENT_DELTA_TAIL_CUH

#include "cpp/kernels/recurrent/conv/channels.cuh"
#include "cpp/kernels/recurrent/delta/params.cuh"

namespace nbk::delta {

constexpr int kTailHeads = 4;
constexpr int kTailPacket = 4;
constexpr int kPiece = kTailPacket * kWarp;  // The columns that a warp takes at once.
static_assert(NBK_LARGEST_DELTA_HEAD <= 2 * kPiece);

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

// The sum of a lane's squares so far.
__device__ __forceinline__ float add_squares(float squares, const Floats<kTailPacket> &o) {
  for (const float value : o.of) squares = fmaf(value, value, squares);
  return squares;
}

// For a whole warp: the gated norm of kTailHeads heads of one piece, with all loads in flight at
// once.
template <nbk_dtype kOut>
__device__ __forceinline__ void normalise_packets(const nbk_delta_plan &plan, const nbk_rows &out,
                                                  const nbk_rows &z, int first) {
  const int column = lane_index() * kTailPacket;
  const int offset = column * 2;
  Packet<16, kTailPacket> codes[kTailHeads][2];
#pragma unroll
  for (int i = 0; i < kTailHeads; ++i) {
    codes[i][0].load(out.data + (first + i) * out.row_bytes + offset);
    codes[i][1].load(z.data + (first + i) * z.row_bytes + offset);
  }
  const auto weights = read_floats<kTailPacket>(
      plan.norm_weight, nbk_address_in(&plan.norm_weight, 0, column), kTailPacket);
#pragma unroll
  for (int i = 0; i < kTailHeads; ++i) {
    Floats<kTailPacket> o;
    Floats<kTailPacket> gates;
    nbk_unpack(kOut, o.of, codes[i][0].words, kTailPacket);
    nbk_unpack(kOut, gates.of, codes[i][1].words, kTailPacket);
    const float factor = nbk_delta_norm_factor(&plan, warp_sum(add_squares(0, o)));
#pragma unroll
    for (int j = 0; j < kTailPacket; ++j)
      o.of[j] = o.of[j] * factor * nbk_delta_gain(&plan, weights.of[j], gates.of[j]);
    Packet<16, kTailPacket> result;
    nbk_pack(kOut, result.words, o.of, kTailPacket, NBK_OVERFLOW_NONFINITE);
    result.store(out.data + (first + i) * out.row_bytes + offset);
  }
}

// For a whole warp: the gated norm of some heads of `out`, in place.
__device__ __forceinline__ void normalise_heads(const nbk_delta_plan &plan, int token, int head,
                                                int end) {
  using Values = Floats<kTailPacket>;
  const nbk_rows out = nbk_matrix_at(&plan.out, token);
  const nbk_rows z = nbk_matrix_at(&plan.z, token);
  if (plan.v_size == kPiece && end - head == kTailHeads && out.has_packets && z.has_packets &&
      out.dtype == z.dtype) {
    if (out.dtype == NBK_BF16) return normalise_packets<NBK_BF16>(plan, out, z, head);
    if (out.dtype == NBK_F16) return normalise_packets<NBK_F16>(plan, out, z, head);
  }
  const int first = lane_index() * kTailPacket;
  const auto read = [&](const nbk_rows &rows, int row, int column) NBK_INLINE_LAMBDA {
    return read_floats<kTailPacket>(rows, nbk_address_in(&rows, row, column), plan.v_size - column);
  };
#pragma unroll 1
  for (; head < end; ++head) {
    float squares = 0;
#pragma unroll 1
    for (int column = first; column < plan.v_size; column += kPiece)
      squares = add_squares(squares, read(out, head, column));
    const float factor = nbk_delta_norm_factor(&plan, warp_sum(squares));
#pragma unroll 1
    for (int column = first; column < plan.v_size; column += kPiece) {
      Values values = read(out, head, column);
      const Values gates = read(z, head, column);
      const Values weights = read(plan.norm_weight, 0, column);
#pragma unroll
      for (int i = 0; i < kTailPacket; ++i)
        values.of[i] = values.of[i] * factor * nbk_delta_gain(&plan, weights.of[i], gates.of[i]);
      write_floats(out, nbk_address_in(&out, head, column), plan.v_size - column, values,
                   NBK_OVERFLOW_NONFINITE);
    }
  }
}

// For a whole warp.
__device__ __forceinline__ void fill_heads(const nbk_delta_plan &plan, int token, int head, int end,
                                           float value) {
  const nbk_rows out = nbk_matrix_at(&plan.out, token);
#pragma unroll 1
  for (; head < end; ++head) {
#pragma unroll 1
    for (int column = lane_index(); column < plan.v_size; column += kWarp)
      nbk_set_float_in(&out, head, column, value, NBK_OVERFLOW_NONFINITE);
  }
}

}  // namespace nbk::delta

#endif  // CPP_KERNELS_RECURRENT_DELTA_TAIL_CUH
