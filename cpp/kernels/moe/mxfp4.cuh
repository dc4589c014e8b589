// MXFP4 with bf16 x. A level has two significant bits and a scale is a power of two, so their
// product is exact in bf16. A whole K tile can then be summed at once, instead of group by group.
#ifndef CPP_KERNELS_MOE_MXFP4_CUH
#define CPP_KERNELS_MOE_MXFP4_CUH

#include "cpp/kernels/matmul/codecs.cuh"

namespace nbk::moe {

template <bool kIsInOrder>
class Mxfp4Codec : public matmul::Codec<NBK_BF16, NBK_CODEC_TABLE4, kIsInOrder> {
  using Levels = matmul::Codec<NBK_BF16, NBK_CODEC_TABLE4, kIsInOrder>;

 public:
  __device__ __forceinline__ explicit Mxfp4Codec(const nbk_weight_layout &layout)
      : Levels(layout), scales_at_(layout.scales.at + quant_param_index(lane_index() / 4, 0)) {}

  __device__ __forceinline__ void widen(uint32_t codes, int first, int next,
                                        const uint32_t (&zeros)[2], uint32_t (&words)[4],
                                        uint32_t (&pairs)[4]) const {
    constexpr uint32_t kMinusZeros = 0x80008000;
    Levels::widen(codes, first, next, zeros, words, pairs);
    const uint32_t scales = read_scales(codes, (first + next) / 2);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      pairs[i] = multiply_add_pairs<NBK_BF16>(
          pairs[i], __byte_perm(scales, 0, i % 2 ? 0x3232 : 0x1010), kMinusZeros);
    }
  }

 private:
  // Of the lane's two rows. A byte is a bf16's exponent, but for 0, which is a subnormal there, and
  // 255, which must be NaN instead of infinity.
  __device__ __forceinline__ uint32_t read_scales(uint32_t codes, int group) const {
    const uint32_t bytes = shared<uint16_t>(codes + scales_at_ + group * NBK_TILE);
    uint32_t scales = __byte_perm(bytes, 0, 0x4140) << 7;
    asm("max.bf16x2 %0, %0, %1;" : "+r"(scales) : "r"(0x00400040));
    return multiply_add_pairs<NBK_BF16>(scales, 0, scales);
  }

  int scales_at_;
};

}  // namespace nbk::moe

#endif  // CPP_KERNELS_MOE_MXFP4_CUH
