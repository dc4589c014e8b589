// The tiled mainloop: a consumer warp's 16 rows times a work tile's tokens, over all of K. It takes
// K split by split, which gives the decode kernel's bits. `Tile` has the tensor-core instructions.
#ifndef CPP_KERNELS_MATMUL_TILED_MAINLOOP_CUH
#define CPP_KERNELS_MATMUL_TILED_MAINLOOP_CUH

#include "cpp/kernels/common/device/ptx/cluster.cuh"
#include "cpp/kernels/common/device/ptx/tma.cuh"
#include "cpp/kernels/matmul/codecs.cuh"
#include "cpp/kernels/matmul/quant_params.cuh"
#include "cpp/kernels/matmul/tiled/params.cuh"

namespace nbk::matmul::tiled {

// A consumer's way round the pipeline.
template <class Tile>
class PipelineConsumer {
 public:
  __device__ __forceinline__ int stage() const { return stage_; }
  __device__ __forceinline__ void wait() const {
    SharedStorage::stage(stage_).full().wait(parity_);
  }

  __device__ __forceinline__ void advance(const Params &params) {
    const bool wraps = stage_ == params.config.stages - 1;
    stage_ = wraps ? 0 : stage_ + 1;
    parity_ ^= wraps;
  }

  // In a cluster, the other block's producers write this block's stages too.
  __device__ __forceinline__ static void release([[maybe_unused]] const Params &params, int stage) {
    if (Tile::kKind != Kind::kPlain || !Tile::kHasClusters) fence_async_proxy();
    const Mbarrier empty = SharedStorage::stage(stage).empty();
    empty.arrive();
#if __CUDA_ARCH__ >= 900
    if constexpr (Tile::kHasClusters) {
      __syncwarp();
      if (params.config.multicast && lane_index() == 0) arrive_in_block(cluster_rank() ^ 1, empty);
    }
#endif
  }

 private:
  int stage_ = 0;
  uint32_t parity_ = 0;
};

template <class Tile>
class Mainloop {
 public:
  using Sums = float[Tile::kTokens / 2];

  __device__ __forceinline__ static void run(const Params &params, PipelineConsumer<Tile> &pipeline,
                                             Sums &total) {
    const nbk_codec codec = params.layout.codec;
    if constexpr (Tile::kKind == Kind::kPlain) {
      multiply_plain(params, pipeline, total);
    } else if constexpr (Tile::kKind == Kind::kFp8) {
      multiply_fp8(params, pipeline, total);
    } else if constexpr (Tile::kKind == Kind::kNibbles) {
      if (codec == NBK_CODEC_INT4) return run_codec<NBK_CODEC_INT4>(params, pipeline, total);
      run_codec<NBK_CODEC_TABLE4>(params, pipeline, total);
    } else {
      if (codec == NBK_CODEC_INT8) return run_codec<NBK_CODEC_INT8>(params, pipeline, total);
#if __CUDA_ARCH__ >= 890
      if (codec == NBK_CODEC_E4M3) return run_codec<NBK_CODEC_E4M3>(params, pipeline, total);
#endif
      run_codec<NBK_CODEC_TABLE8>(params, pipeline, total);
    }
  }

 private:
  static constexpr nbk_dtype kX = Tile::kX;
  static constexpr int kCount = Tile::kTokens / 2;
  static constexpr int kChunks = NBK_TILE_K / NBK_TILE;

  // Calls multiply(the split's accumulators, whether it is the last) for each K tile.
  template <class Multiply>
  __device__ __forceinline__ static void for_each_k_tile(const Params &params, Sums &total,
                                                         Multiply multiply) {
    // The one value that adding leaves every other as it is.
    for (float &value : total) value = -0.0F;
    int left = params.layout.k_tiles;
#pragma unroll 1
    for (int split = 0; split < params.config.splits; ++split) {
      Sums acc = {};
#pragma unroll 1
      for (int k_tile = split; k_tile < params.layout.k_tiles; k_tile += params.config.splits)
        multiply(acc, --left == 0);
#pragma unroll
      for (int i = 0; i < kCount; ++i) total[i] += acc[i];
    }
  }

  __device__ __forceinline__ static void add_scaled(Sums &acc, float2 scales,
                                                    const Sums &unscaled) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      acc[i] = fmaf(i % 4 < 2 ? scales.x : scales.y, unscaled[i], acc[i]);
  }

  // Where a warp's packed tile would start, going by its quant params.
  __device__ __forceinline__ static int quant_offset(const Params &params) {
    const nbk_stage_layout &at = params.config.stage;
    return at.quant_params + warp_index() * at.quant_pitch - params.layout.code_bytes;
  }

  __device__ __forceinline__ static void multiply_plain(const Params &params,
                                                        PipelineConsumer<Tile> &pipeline,
                                                        Sums &total) {
    const int codes = Tile::direct_offset(params);
    Sums unscaled = {};
    for_each_k_tile(params, total, [&](Sums &acc, bool) NBK_INLINE_LAMBDA {
      const uint32_t stage = stage_address(params, pipeline.stage());
      pipeline.wait();
      Tile::start_direct(unscaled, stage + codes, stage);
      Tile::wait_for(unscaled);
      pipeline.release(params, pipeline.stage());
      pipeline.advance(params);
#pragma unroll
      for (int i = 0; i < kCount; ++i) acc[i] += unscaled[i];
    });
  }

  // The tensor cores' fp8 sums are short, so each K tile's go to f32 at once. There is one split.
  __device__ __forceinline__ static void multiply_fp8(const Params &params,
                                                      PipelineConsumer<Tile> &pipeline,
                                                      Sums &total) {
    const TileQuantParams<NBK_BF16, false> reader(params.layout);
    const int codes = Tile::direct_offset(params);
    const int quant = quant_offset(params);
    Sums unscaled = {};
    for (float &value : total) value = 0;
#pragma unroll 1
    for (int k_tile = 0; k_tile < params.layout.k_tiles; ++k_tile) {
      const uint32_t stage = stage_address(params, pipeline.stage());
      pipeline.wait();
      Tile::start_direct(unscaled, stage + codes, stage);
      const float2 of_rows = reader.read(stage + quant).scales;
      float2 of_tokens[kCount / 4];
#pragma unroll
      for (int i = 0; i < kCount / 4; ++i)
        of_tokens[i] =
            shared<float2>(stage + params.config.stage.x_scales + i * 32 + lane_index() % 4 * 8);
      Tile::wait_for(unscaled);
      pipeline.release(params, pipeline.stage());
      pipeline.advance(params);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const float scale =
            (i % 4 < 2 ? of_rows.x : of_rows.y) * (i % 2 ? of_tokens[i / 4].y : of_tokens[i / 4].x);
        total[i] = fmaf(scale, unscaled[i], total[i]);
      }
    }
  }

  template <nbk_codec kCodec>
  __device__ __forceinline__ static void run_codec(const Params &params,
                                                   PipelineConsumer<Tile> &pipeline, Sums &total) {
    with_quant_params<kX, kCodec>(params.layout, [&](auto reader) NBK_INLINE_LAMBDA {
      multiply_codes<Codec<kX, kCodec, true>, typename decltype(reader)::type>(params, pipeline,
                                                                               total);
    });
  }

  // A K tile goes in steps of up to four chunks. While the tensor cores have one, the warp widens
  // the next, which after the last is the next stage's first.
  template <class Codes, class Reader>
  __device__ __forceinline__ static void multiply_codes(const Params &params,
                                                        PipelineConsumer<Tile> &pipeline,
                                                        Sums &total) {
    constexpr int kStep = Reader::kChunks < 4 ? Reader::kChunks : 4;
    const Codes codec(params.layout);
    const Reader reader(params.layout);
    const int codes = params.config.stage.codes + warp_index() * params.config.stage.code_pitch;
    const int quant = Codes::kBits == 4 ? codes : quant_offset(params);
    uint32_t words[4];
    uint32_t pairs[2][kStep][4];
    const auto widen = [&](uint32_t stage, int first) NBK_INLINE_LAMBDA {
      uint32_t zeros[2];
      reader.read_zeros(stage + quant, first / Reader::kChunks, zeros);
#pragma unroll
      for (int i = 0; i < kStep; ++i) {
        uint32_t (&own)[4] = pairs[first / kStep % 2][i];
        codec.widen(stage + codes, 0, first + i, zeros, words, own);
        for (uint32_t &pair : own) pair = pin_register(pair);
      }
    };
    Sums unscaled = {};
    pipeline.wait();
    widen(stage_address(params, pipeline.stage()), 0);
    for_each_k_tile(params, total, [&](Sums &acc, bool is_last) NBK_INLINE_LAMBDA {
      const int current = pipeline.stage();
      const uint32_t stage = stage_address(params, current);
#pragma unroll
      for (int first = 0; first < kChunks; first += kStep) {
        const int next = first + kStep;
        Tile::start(unscaled, pairs[first / kStep % 2], stage, first, first % Reader::kChunks > 0);
        if (first % Reader::kChunks > 0) Tile::wait_for_all_but_last();
        if (next < kChunks) {
          widen(stage, next);
        } else {
          pipeline.advance(params);
          if (!is_last) {
            pipeline.wait();
            widen(stage_address(params, pipeline.stage()), 0);
          }
        }
        if (next % Reader::kChunks > 0) continue;
        float2 scales[1];
        reader.read_scales(stage + quant, first / Reader::kChunks, scales);
        Tile::wait_for(unscaled);
        add_scaled(acc, scales[0], unscaled);
      }
      if constexpr (Reader::kIsFine) {
        if (nbk_needs_offset_correction(&params.layout))
          correct(reader, Codes::kUnit, stage, stage + quant, unscaled, acc);
      }
      pipeline.release(params, current);
    });
  }

  // A tile of ones sums each group of x on the tensor cores.
  template <class Reader>
  __device__ __forceinline__ static void correct(const Reader &reader, float unit, uint32_t stage,
                                                 uint32_t packed_tile, Sums &unscaled, Sums &acc) {
    uint32_t ones[Reader::kChunks][4];
    for (auto &chunk : ones) chunk[0] = chunk[1] = chunk[2] = chunk[3] = pair_of<kX>(unit);
#pragma unroll 1
    for (int group = 0; group < Reader::kGroups; ++group) {
      Tile::start(unscaled, ones, stage, group * Reader::kChunks, false);
      float2 corrections[1];
      reader.read_corrections(packed_tile, group, corrections);
      Tile::wait_for(unscaled);
      add_scaled(acc, corrections[0], unscaled);
    }
  }
};

}  // namespace nbk::matmul::tiled

#endif  // CPP_KERNELS_MATMUL_TILED_MAINLOOP_CUH
