// The norm of head_norm.h for the kernels in packets.
#ifndef CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_NORMED_HEAD_CUH
#define CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_NORMED_HEAD_CUH

#include "cpp/kernels/attention/kv_cache/append/head_norm.h"
#include "cpp/kernels/common/device/ptx/l2.cuh"
#include "cpp/kernels/common/device/rope.cuh"
#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/common/device/shared.cuh"

namespace nbk::append {

static_assert(rope::kPacket == NBK_HEAD_RUN && 2 * kWarp == NBK_HEAD_PARTIALS);

// A head that a power of two of neighbouring lanes share. Lane r normalises packets r and
// r + lanes, and then each lane takes the packets that it needs for its own work.
template <nbk_dtype kPlain>
class NormedHead {
 public:
  __device__ NormedHead(const nbk_head_norm &norm, int lanes)
      : norm_(norm), lanes_(lanes), rank_(static_cast<int>(threadIdx.x) & (lanes - 1)) {}

  __device__ __forceinline__ void prefetch_weights() const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (has_weights() && column(i) < norm_.size) prefetch(weights_at(column(i)));
    }
  }

  // Unpacks nothing, so that the caller's other loads need not wait for these.
  __device__ __forceinline__ void load(const uint16_t *head) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (column(i) >= norm_.size) continue;
      packets_[i].load(head + column(i));
      if (has_weights()) weights_[i][0].load(weights_at(column(i)));
      if (format() == NBK_F32) weights_[i][1].load(weights_at(column(i)) + kWidestAccess);
    }
  }

  // The whole warp calls this.
  __device__ __forceinline__ void normalise() {
    float values[2][kPacket];
    float partials[2] = {};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      nbk_unpack(kPlain, values[i], packets_[i].words, kPacket);
#pragma unroll
      for (const float value : values[i]) partials[i] = fmaf(value, value, partials[i]);
    }
    float squares = partials[0] + partials[1];
#pragma unroll
    for (int apart = kWarp / 2; apart > 0; apart /= 2) {
      if (apart < lanes_) squares += __shfl_xor_sync(~0U, squares, apart);
    }
    const float inverse_rms = nbk_inverse_rms(&norm_, squares);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      uint32_t words[kPacket];
      float weights[kPacket];
#pragma unroll
      for (int j = 0; j < kPacket; ++j) words[j] = weights_[i][j / 4].words[j % 4];
      with_float_format(format(), [&](auto id) { nbk_unpack(id.value, weights, words, kPacket); });
#pragma unroll
      for (int j = 0; j < kPacket; ++j)
        values[i][j] = nbk_normalised(&norm_, values[i][j], inverse_rms, weights[j]);
      nbk_pack(kPlain, packets_[i].words, values[i], kPacket, NBK_OVERFLOW_NONFINITE);
    }
  }

  // Zeros unless it is wanted. The whole warp calls this.
  __device__ __forceinline__ rope::Halves packet_at(int first_column, bool is_wanted) const {
    const auto packet = static_cast<int>(static_cast<uint32_t>(first_column) / kPacket);
    const int owner = packet & (lanes_ - 1);
    rope::Halves low = packets_[0];
    rope::Halves high = packets_[1];
    // With Llama's RoPE and one scale or none for a head, each lane has what it needs already.
    if (__builtin_expect(__any_sync(~0U, is_wanted && owner != rank_), 0)) {
#pragma unroll
      for (int j = 0; j < kPacket / 2; ++j) {
        low.words[j] = __shfl_sync(~0U, low.words[j], owner, lanes_);
        high.words[j] = __shfl_sync(~0U, high.words[j], owner, lanes_);
      }
    }
#pragma unroll
    for (int j = 0; j < kPacket / 2; ++j)
      low.words[j] = !is_wanted ? 0 : packet & lanes_ ? high.words[j] : low.words[j];
    return low;
  }

 private:
  static constexpr int kPacket = rope::kPacket;

  __device__ int column(int i) const { return (rank_ + i * lanes_) * kPacket; }
  __device__ bool has_weights() const { return norm_.weights.part.data; }
  __device__ nbk_dtype format() const { return norm_.weights.part.format.dtype; }

  __device__ const uint8_t *weights_at(int first_column) const {
    const nbk_part &part = norm_.weights.part;
    return part.data + (part.start + first_column) * (part.format.bits >> 3);
  }

  const nbk_head_norm &norm_;
  int lanes_;
  int rank_;
  rope::Halves packets_[2];
  Packet<32, 4> weights_[2][2];  // A packet's weights in f32 fill both.
};

}  // namespace nbk::append

#endif  // CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_NORMED_HEAD_CUH
