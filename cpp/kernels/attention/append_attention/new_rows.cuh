// The append's part: the norm and RoPE of heads of q, K and V, on their way to shared memory, and
// from there to the caches and q_out. A lane has one piece of a head.
#ifndef CPP_KERNELS_ATTENTION_APPEND_ATTENTION_NEW_ROWS_CUH
#define CPP_KERNELS_ATTENTION_APPEND_ATTENTION_NEW_ROWS_CUH

#include "cpp/kernels/attention/append_attention/work.cuh"
#include "cpp/kernels/common/device/rope.cuh"
#include "cpp/kernels/common/device/rows.cuh"

namespace nbk::attention::fused {

using rope::Halves;

// Everything that turns a piece of an input into what is attended, apart from that piece.
template <class Config>
class Treatment {
 public:
  __device__ __forceinline__ Treatment(const Params &params, const Input &input, int position,
                                       bool is_live)
      : is_poisoned_(input.pairs > 0 && position == NBK_POISONED_POSITION),
        is_rotary_(is_live && position >= 0 && column() < 2 * input.pairs) {
    const bool is_first = column() < input.pairs;
    const int pair = params.interleaves ? column() / 2 : column() - (is_first ? 0 : input.pairs);
    if (!params.interleaves) partner_ += (is_first ? input.pairs : -input.pairs) / kOctet;
    // Every load starts before any is used. Interleaved pairs use one half of these angles.
    const auto fetch = [](const uint8_t *row, int first, bool is_f32, bool is_read) {
      Packet<32, kOctet> packet;
      row += first << (1 + is_f32);
      if (is_read) reinterpret_cast<uint4 &>(packet.words[0]) = load_global<uint4>(row);
      if (is_read && is_f32)
        reinterpret_cast<uint4 &>(packet.words[4]) = load_global<uint4>(row + kPiece);
      return packet;
    };
    const auto cos =
        fetch(params.cos.at(position), pair & -kOctet, params.has_f32_angles, is_rotary_);
    const auto sin =
        fetch(params.sin.at(position), pair & -kOctet, params.has_f32_angles, is_rotary_);
    const auto weights = fetch(input.norm_weights, column(), input.norm_format == NBK_F32,
                               is_live && input.norm_weights);
    if (params.has_f32_angles) {
      nbk_unpack(NBK_F32, cosines_, cos.words, kOctet);
      nbk_unpack(NBK_F32, sines_, sin.words, kOctet);
    } else {
      nbk_unpack(kHalf, cosines_, cos.words, kOctet);
      nbk_unpack(kHalf, sines_, sin.words, kOctet);
    }
    if (params.interleaves) {
      spread(cosines_, pair & 4, 1);
      spread(sines_, pair & 4, -1);
    } else {
#pragma unroll
      for (float &sine : sines_) sine = is_first ? -sine : sine;
    }
    if (!params.has_norms) return;
    with_float_format(input.norm_format,
                      [&](auto id) { nbk_unpack(id.value, weights_, weights.words, kOctet); });
  }

  __device__ __forceinline__ static int column() {
    return static_cast<int>(threadIdx.x % Config::kLanes * kOctet);
  }

  // For a whole warp.
  __device__ __forceinline__ Halves apply(const Params &params, const Input &input,
                                          Halves piece) const {
    if (params.has_norms) piece = normalised(input, piece);
    const Halves turned = rotated(params.interleaves, piece);
#pragma unroll
    for (int i = 0; i < kOctet / 2; ++i)
      piece.words[i] = is_poisoned_ ? 0x7FFF7FFF : is_rotary_ ? turned.words[i] : piece.words[i];
    return piece;
  }

 private:
  static constexpr nbk_dtype kHalf = Config::kHalf;

  // Gives both elements of each pair its angle, and the first this sign.
  __device__ __forceinline__ static void spread(float (&angles)[kOctet], bool is_upper,
                                                float sign) {
    float own[kOctet / 2];
#pragma unroll
    for (int i = 0; i < kOctet / 2; ++i) own[i] = is_upper ? angles[i + kOctet / 2] : angles[i];
#pragma unroll
    for (int i = 0; i < kOctet; ++i) angles[i] = i % 2 ? own[i / 2] : sign * own[i / 2];
  }

  // In the order of head_norm.h.
  __device__ __forceinline__ Halves normalised(const Input &input, Halves piece) const {
    float values[kOctet];
    nbk_unpack(kHalf, values, piece.words, kOctet);
    float squares = 0;
#pragma unroll
    for (const float value : values) squares = fmaf(value, value, squares);
#pragma unroll
    for (int apart = Config::kLanes / 2; apart > 0; apart /= 2)
      squares += __shfl_xor_sync(~0U, squares, apart);
    // With a constant size, the mean takes no division.
    const nbk_head_norm known = {{}, Config::kHead, input.epsilon, input.weight_offset};
    const float inverse_rms = nbk_inverse_rms(&known, squares);
#pragma unroll
    for (int i = 0; i < kOctet; ++i)
      values[i] = nbk_normalised(&known, values[i], inverse_rms, weights_[i]);
    if (input.is_normed) nbk_pack(kHalf, piece.words, values, kOctet, NBK_OVERFLOW_NONFINITE);
    return piece;
  }

  __device__ __forceinline__ Halves rotated(bool interleaves, Halves piece) const {
    Halves partners;
#pragma unroll
    for (int i = 0; i < kOctet / 2; ++i) {
      partners.words[i] =
          __byte_perm(__shfl_sync(~0U, piece.words[i], partner_), 0, interleaves ? 0x1032 : 0x3210);
    }
    float values[kOctet];
    float others[kOctet];
    nbk_unpack(kHalf, values, piece.words, kOctet);
    nbk_unpack(kHalf, others, partners.words, kOctet);
#pragma unroll
    for (int i = 0; i < kOctet; ++i)
      values[i] = nbk_rope_rotate(values[i], others[i], cosines_[i], sines_[i], false);
    nbk_pack(kHalf, piece.words, values, kOctet, NBK_OVERFLOW_NONFINITE);
    return piece;
  }

  bool is_poisoned_;
  bool is_rotary_;
  int partner_ = lane_index();
  float weights_[kOctet] = {};
  float cosines_[kOctet] = {};
  float sines_[kOctet] = {};  // With the sign that they have in the sum.
};

// Brings `queries` rows of q to shared memory, and the new K and V of each request in the set
// `needs`. It waits for earlier kernels. A call that is not live touches no memory.
template <class Config>
__device__ __forceinline__ void prepare_rows(const Params &params, const Place &place,
                                             NewToken fresh, int queries, uint32_t needs,
                                             bool is_live) {
  constexpr int kWarpRows = kWarp / Config::kLanes;
  const int count = queries + NBK_SIDES * __popc(needs);
#pragma unroll 1
  for (int first = is_live ? warp() * kWarpRows : 0; first < count; first += kWarps * kWarpRows) {
    const int own = first + lane_index() / Config::kLanes;
    const int index = min(own, count - 1);
    const bool is_query = index < queries;
    uint32_t later = needs;
#pragma unroll 1
    for (int left = index - queries; left >= NBK_SIDES; left -= NBK_SIDES) later &= later - 1;
    const int request = is_query ? place.request : __ffs(static_cast<int>(later)) - 1;
    const int side = is_query ? kQueries : (index - queries) & 1;
    const Input &input = params.inputs[side];
    const Treatment<Config> treatment(params, input, __shfl_sync(~0U, fresh.position, request),
                                      is_live);
    const int column = 2 * treatment.column();
    const uint8_t *from =
        input.heads.at(request, is_query ? place.first_query_head + index : place.head) + column;
    const uint32_t to =
        (is_query ? Config::row_at(index) : Config::new_row_at(request, side)) + column;
    Halves piece;
    if (is_live) {
      wait_for_earlier_kernels();
      const auto words = load_global<uint4>(from);
      __builtin_memcpy(piece.words, &words, sizeof words);
    }
    piece = treatment.apply(params, input, piece);
    if (is_live && own < count)
      shared<uint4>(to) = {piece.words[0], piece.words[1], piece.words[2], piece.words[3]};
  }
}

// For a cluster's first block, once all have read q. The last warps go first, since they fold less.
template <class Config>
__device__ __forceinline__ void store_rows(const Params &params, const Place &place, NewToken fresh,
                                           Mbarrier all_have_read, uint32_t parity, bool is_live) {
  const int slot = __shfl_sync(~0U, fresh.slot, place.request);
  const int column = 2 * Treatment<Config>::column();
  const int count = NBK_SIDES + (params.q_out.first ? place.rows : 0);
  auto page = static_cast<uint32_t>(slot);
  const uint32_t token = params.page_size.split(page);
  const uint32_t offset = params.code_steps.offset({static_cast<int>(page), token}, place.head);
#pragma unroll 1
  for (int index = static_cast<int>(kWarps * kWarp - 1 - threadIdx.x) / Config::kLanes;
       index < count; index += kWarps * kWarp / Config::kLanes) {
    const int row = index - NBK_SIDES;
    if (row < 0 && (slot < 0 || place.group > 0)) continue;
    const uint32_t from = row < 0 ? Config::new_row_at(place.request, index) : Config::row_at(row);
    Halves piece;
    if (is_live) piece.load(&shared<uint4>(from + column));
    uint8_t *to = params.q_out.at(place.request, place.first_query_head + row);
    if (row < 0) {
      const Array &codes = index == NBK_SIDE_K ? params.kv[0].codes : params.kv[1].codes;
      to = const_cast<uint8_t *>(SharedSteps<kPiece>::at(codes, offset));
      // As a conversion, which gives every NaN the same bits.
      float values[kOctet];
      nbk_unpack(Config::kHalf, values, piece.words, kOctet);
      nbk_pack(Config::kHalf, piece.words, values, kOctet, NBK_OVERFLOW_NONFINITE);
    }
    if (!is_live) continue;
    all_have_read.wait(parity);
    piece.store(to + column);
  }
}

}  // namespace nbk::attention::fused

#endif  // CPP_KERNELS_ATTENTION_APPEND_ATTENTION_NEW_ROWS_CUH
