// The tiled mainloop: a consumer warp's 16 rows times a work tile's tokens, over a turn's part of
// K. It goes split by split, which gives the decode kernel's bits. `Tile` has the tensor-core
// instructions.
#ifndef CPP_KERNELS_MATMUL_TILED_MAINLOOP_CUH
#define CPP_KERNELS_MATMUL_TILED_MAINLOOP_CUH

#include "cpp/kernels/common/device/ptx/cluster.cuh"
#include "cpp/kernels/common/device/ptx/tma.cuh"
#include "cpp/kernels/matmul/codecs.cuh"
#include "cpp/kernels/matmul/quant_params.cuh"
#include "cpp/kernels/matmul/tiled/params.cuh"

namespace nbk::matmul::tiled {

// A consumer's way round the pipeline.
template <bool kHasClusters>
class RingConsumer {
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

  // `was_read` says that this warp's own loads have read what TMA will overwrite. With a multicast,
  // the other block's producers write this block's stages too.
  __device__ __forceinline__ static void release([[maybe_unused]] const Params &params, int stage,
                                                 bool was_read) {
    if (was_read || !kHasClusters) fence_async_proxy();
    const Mbarrier empty = SharedStorage::stage(stage).empty();
    empty.arrive();
#if __CUDA_ARCH__ >= 900
    if constexpr (kHasClusters) {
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
using PipelineConsumer = RingConsumer<Tile::kHasClusters>;

template <class Tile>
class Mainloop {
 public:
  using Sums = float[Tile::kTokens / 2];

  __device__ __forceinline__ static void run(const Params &params, PipelineConsumer<Tile> &pipeline,
                                             KRange range, Sums &total) {
    const nbk_codec codec = params.layout.codec;
    if constexpr (Tile::kKind == Kind::kPlain) {
      multiply_plain(params, pipeline, range, total);
    } else if constexpr (Tile::kKind == Kind::kFp8) {
      if (params.streams_x_scales)
        return multiply_fp8<true>(params, pipeline, range.k_tiles, total);
      if (params.scales_at_end) return multiply_unscaled(params, pipeline, range.k_tiles, total);
      multiply_fp8<false>(params, pipeline, range.k_tiles, total);
    } else if constexpr (Tile::kKind == Kind::kNibbles) {
      if (codec == NBK_CODEC_INT4) return run_codec<NBK_CODEC_INT4>(params, pipeline, range, total);
      run_codec<NBK_CODEC_TABLE4>(params, pipeline, range, total);
    } else {
      if (codec == NBK_CODEC_INT8) return run_codec<NBK_CODEC_INT8>(params, pipeline, range, total);
#if __CUDA_ARCH__ >= 890
      if (codec == NBK_CODEC_E4M3) return run_codec<NBK_CODEC_E4M3>(params, pipeline, range, total);
#endif
      run_codec<NBK_CODEC_TABLE8>(params, pipeline, range, total);
    }
  }

 private:
  static constexpr nbk_dtype kX = Tile::kX;
  static constexpr int kCount = Tile::kTokens / 2;
  static constexpr int kChunks = NBK_TILE_K / NBK_TILE;

  __device__ __forceinline__ static int k_tiles_of(const Params &params, int split) {
    return ((params.layout.k_tiles - split - 1) >> params.layout.split_shift) + 1;
  }

  // Calls multiply(the split's accumulators, whether it is the last) for each K tile.
  template <class Multiply>
  __device__ __forceinline__ static void for_each_k_tile(const Params &params, KRange range,
                                                         Sums &total, Multiply multiply) {
    int left = range.k_tiles;
    if constexpr (!Tile::kHasSplits) {
      for (float &value : total) value = 0;
#pragma unroll 1
      while (left > 0) multiply(total, --left == 0);
    } else {
      // The one value that adding leaves every other as it is.
      for (float &value : total) value = -0.0F;
      const int end = takes_rounds<Tile>(params) ? range.first_split + 1 : params.config.splits;
#pragma unroll 1
      for (int split = range.first_split; split < end; ++split) {
        Sums acc = {};
#pragma unroll 1
        for (int own = k_tiles_of(params, split); own > 0; --own) multiply(acc, --left == 0);
        add(total, acc);
      }
    }
  }

  __device__ __forceinline__ static void add(Sums &acc, const Sums &more) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) acc[i] += more[i];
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

  // Starts on the next stage's codes as they are, and returns that stage.
  __device__ __forceinline__ static int start_direct(const Params &params,
                                                     PipelineConsumer<Tile> &pipeline, int codes,
                                                     Sums &unscaled) {
    const int current = pipeline.stage();
    const uint32_t stage = stage_address(params, current);
    pipeline.wait();
    Tile::start_direct(unscaled, stage + codes, stage);
    pipeline.advance(params);
    return current;
  }

  // One split. With `kInPairs` the tensor cores have a second K tile while the warp adds the first,
  // which takes a set of accumulators more.
  template <bool kInPairs = Tile::kHasClusters && Tile::kTokens <= 128>
  __device__ __forceinline__ static void multiply_unscaled(const Params &params,
                                                           PipelineConsumer<Tile> &pipeline,
                                                           int k_tiles, Sums &acc) {
    const int codes = Tile::direct_offset(params);
    for (float &value : acc) value = 0;
    Sums unscaled[2] = {};
#pragma unroll 1
    for (; kInPairs && k_tiles >= 2; k_tiles -= 2) {
      const int first = start_direct(params, pipeline, codes, unscaled[0]);
      const int second = start_direct(params, pipeline, codes, unscaled[1]);
      Tile::template wait_for<1>(unscaled[0]);
      pipeline.release(params, first, false);
      add(acc, unscaled[0]);
      Tile::wait_for(unscaled[1]);
      pipeline.release(params, second, false);
      add(acc, unscaled[1]);
    }
#pragma unroll 1
    for (; k_tiles > 0; --k_tiles) {
      const int stage = start_direct(params, pipeline, codes, unscaled[0]);
      Tile::wait_for(unscaled[0]);
      pipeline.release(params, stage, false);
      add(acc, unscaled[0]);
    }
  }

  // The first split needs no total beside it, and so has the registers for pairs.
  __device__ __forceinline__ static void multiply_plain(const Params &params,
                                                        PipelineConsumer<Tile> &pipeline,
                                                        KRange range, Sums &total) {
    multiply_unscaled(params, pipeline, k_tiles_of(params, range.first_split), total);
    if (takes_rounds<Tile>(params)) return;
#pragma unroll 1
    for (int split = 1; Tile::kHasSplits && split < params.config.splits; ++split) {
      Sums acc;
      multiply_unscaled<Tile::kHasClusters && (Tile::kTokens < 128)>(
          params, pipeline, k_tiles_of(params, split), acc);
      add(total, acc);
    }
  }

  // One split. The tensor cores' fp8 sums are short, so each K tile's go to f32 at once.
  template <bool kScalesTokens>
  __device__ __forceinline__ static void multiply_fp8(const Params &params,
                                                      PipelineConsumer<Tile> &pipeline, int k_tiles,
                                                      Sums &acc) {
    const TileQuantParams<NBK_BF16, false> reader(params.layout);
    const int codes = Tile::direct_offset(params);
    const int quant = quant_offset(params);
    const int x_scales = params.config.stage.x_scales + lane_index() % 4 * 8;
    Sums unscaled = {};
    for (float &value : acc) value = 0;
#pragma unroll 1
    for (; k_tiles > 0; --k_tiles) {
      const PipelineConsumer<Tile> before = pipeline;
      const int current = start_direct(params, pipeline, codes, unscaled);
      // This returns at once. Its branch keeps ptxas from putting the loads between the wgmmas.
      if constexpr (Tile::kHasClusters) before.wait();
      const uint32_t stage = stage_address(params, current);
      const float2 of_rows = reader.read(stage + quant).scales;
      Sums scales;
#pragma unroll
      for (int i = 0; i < kCount / 4; ++i) {
        float2 of_tokens = {1, 1};
        if constexpr (kScalesTokens) of_tokens = shared<float2>(stage + x_scales + i * 32);
        scales[4 * i] = of_rows.x * of_tokens.x;
        scales[4 * i + 1] = of_rows.x * of_tokens.y;
        scales[4 * i + 2] = of_rows.y * of_tokens.x;
        scales[4 * i + 3] = of_rows.y * of_tokens.y;
      }
      // The products belong before the wait, where the warp has nothing else to do.
      if constexpr (kScalesTokens && Tile::kHasClusters) {
        for (float &scale : scales) asm volatile("" : "+f"(scale));
      }
      Tile::wait_for(unscaled);
      pipeline.release(params, current, params.is_packed);
#pragma unroll
      for (int i = 0; i < kCount; ++i) acc[i] = fmaf(scales[i], unscaled[i], acc[i]);
    }
  }

  template <nbk_codec kCodec>
  __device__ __forceinline__ static void run_codec(const Params &params,
                                                   PipelineConsumer<Tile> &pipeline, KRange range,
                                                   Sums &total) {
    with_quant_params<kX, kCodec>(params.layout, [&](auto reader) NBK_INLINE_LAMBDA {
      multiply_codes<Codec<kX, kCodec, true>, typename decltype(reader)::type>(params, pipeline,
                                                                               range, total);
    });
  }

 public:
  // A K tile goes in steps of a few chunks. While the tensor cores have one, the warp widens
  // the next, which after the last is the next stage's first.
  template <class Codes, class Reader>
  __device__ __forceinline__ static void multiply_codes(const Params &params,
                                                        PipelineConsumer<Tile> &pipeline,
                                                        KRange range, Sums &total) {
    constexpr int kStep = Reader::kChunks < Tile::kStep ? Reader::kChunks : Tile::kStep;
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
    for_each_k_tile(params, range, total, [&](Sums &acc, bool is_last) NBK_INLINE_LAMBDA {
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
      pipeline.release(params, current, true);
    });
  }

 private:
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
