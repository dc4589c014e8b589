// Picks a stack's codec, for the kernels on mma.sync.
#ifndef CPP_KERNELS_MOE_CODECS_CUH
#define CPP_KERNELS_MOE_CODECS_CUH

#include "cpp/kernels/matmul/quant_params.cuh"
#include "cpp/kernels/moe/mxfp4.cuh"
#include "cpp/kernels/moe/params.cuh"

namespace nbk::moe {

template <nbk_dtype kX, nbk_codec kCodec, class Use>
__device__ __forceinline__ void with_reader(const Params &params, Use use) {
  matmul::with_quant_params<kX, kCodec>(params.layout, [&](auto reader) NBK_INLINE_LAMBDA {
    use(matmul::Type<matmul::Codec<kX, kCodec>>(), reader);
  });
}

// Calls `use` with the Types of the codec and of the reader of quant params. `kIsNarrow` is for
// 4-bit weights, which have kernels of their own.
template <nbk_dtype kX, bool kIsNarrow, class Use>
__device__ __forceinline__ void with_codec(const Params &params, Use use) {
  using matmul::Type;
  const nbk_codec codec = params.layout.codec;
  if constexpr (kIsNarrow) {
    if (codec == NBK_CODEC_INT4) return with_reader<kX, NBK_CODEC_INT4>(params, use);
    if constexpr (kX == NBK_BF16) {
      if (params.is_mxfp4) return use(Type<Mxfp4Codec<false>>(), Type<matmul::NoQuantParams>());
    }
    with_reader<kX, NBK_CODEC_TABLE4>(params, use);
  } else {
    if (codec == NBK_CODEC_INT8) return with_reader<kX, NBK_CODEC_INT8>(params, use);
    if (codec == NBK_CODEC_TABLE8) return with_reader<kX, NBK_CODEC_TABLE8>(params, use);
#if __CUDA_ARCH__ >= 890
    if (codec == NBK_CODEC_E4M3) return with_reader<kX, NBK_CODEC_E4M3>(params, use);
#endif
    use(Type<matmul::Codec<kX, NBK_CODEC_PLAIN>>(), Type<matmul::NoQuantParams>());
  }
}

}  // namespace nbk::moe

#endif  // CPP_KERNELS_MOE_CODECS_CUH
