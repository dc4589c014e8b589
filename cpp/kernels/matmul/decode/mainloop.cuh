// The mainloop: a consumer warp's loop over K. With two to four such warps on a warp scheduler,
// every instruction in it shows in the time, so it holds little but addresses that step round the
// ring.
#ifndef CPP_KERNELS_MATMUL_DECODE_MAINLOOP_CUH
#define CPP_KERNELS_MATMUL_DECODE_MAINLOOP_CUH

#include "cpp/kernels/matmul/decode/gather.cuh"
#include "cpp/kernels/matmul/decode/multiply.cuh"
#include "cpp/kernels/matmul/decode/resident_x.cuh"

namespace nbk::matmul::decode {

template <int kTiles, int kOctets, class Codec>
__device__ __forceinline__ Operands<kTiles, kOctets> first_operands(const Params &params,
                                                                    const WorkTile &work,
                                                                    const Warp &warp) {
  const nbk_matmul_config &config = params.config;
  Operands<kTiles, kOctets> at;
#pragma unroll
  for (int i = 0; i < kTiles; ++i) {
    const uint32_t codes = shared_memory() + config.at.weights + warp.split * config.split_bytes +
                           (warp.n_warp * kTiles + i) * config.row_tile_bytes;
    at.codes[i] = pin_register(codes);
    at.packed_tiles[i] = pin_register(
        Codec::kBits == 4 || params.is_packed ? codes : gathered_tile<kTiles>(params, warp, i));
  }
  // A lane whose token does not exist reads the last one.
  const uint32_t x =
      shared_memory() + config.at.x + warp.split * params.layout.tile_k * 2 + lane_index() % 4 * 8;
#pragma unroll
  for (int i = 0; i < kOctets; ++i)
    at.x[i] = pin_register(
        x + nbk_min(warp.first_token + i * kOctet + lane_index() / 4, work.tokens - 1) *
                config.x_pitch);
  return at;
}

template <nbk_dtype kX, nbk_codec kCodec, class Reader, int kTiles, int kOctets>
__device__ __forceinline__ void mainloop(const Params &params, const WorkTile &work,
                                         const Warp &warp, Accumulators<kTiles, kOctets> &acc) {
  using Codes = Codec<kX, kCodec>;
  const nbk_matmul_config &config = params.config;
  const Codes codec(params.layout);
  const Reader quant(params.layout);
  Operands<kTiles, kOctets> at = first_operands<kTiles, kOctets, Codes>(params, work, warp);
  const int splits = pin_register(params.layout.splits);
  const int k_tiles = pin_register(params.layout.k_tiles);
  const int stage_bytes = pin_register(config.stage_bytes);
  const int x_bytes = splits * Codes::kChunks * NBK_TILE * 2;
  const int x_rewind =
      pin_register(config.has_resident_x ? x_bytes : (1 - config.stages) * x_bytes);
  const int rewind = pin_register((1 - config.stages) * stage_bytes);
  const bool is_packed = Codes::kBits == 4 || params.is_packed;
  const bool gathers =
      Codes::kBits > 4 && pin_register(int{params.gathers_codes | params.gathers_quant_params});
  const bool streams =
      Codes::kBits == 8 && !Reader::kIsFine && pin_register(int{params.streams_scales});
  ScaleStream stream;
  if (streams) stream.start<kTiles>(params, work, warp);
  const uint32_t last = pin_register(SharedStorage::stage(config.stages - 1).address);
  Stage stage = SharedStorage::stage(0);
  uint32_t parity = 0;
  // Nothing is copied over the later ones, where a fence would only delay the results.
  const int refilled_k_tiles = pin_register((config.k_iters - config.stages) * splits);
  // All of the above is done while earlier kernels run. Polling a barrier instead would slow them.
  wait_for_earlier_kernels();
  if (kOctets == 1 && config.has_resident_x) {
    fetch_x(params, work);
    if (config.fuses_norm) normalise_in_place<kX>(params, work, warp.index);
  }
  // A split with no K tile in the last iteration can leave: nothing waits for that stage to empty.
#pragma unroll 1
  for (int k_tile = warp.split; k_tile < k_tiles; k_tile += splits) {
    if (streams) stream.advance(params, k_tile + splits);
    if (gathers) {
      if (params.gathers_quant_params && k_tile >= splits)
        gather_all_quant_params<kTiles>(params, work, warp, k_tile);
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        if (params.gathers_codes) {
          gather_codes(params, work.first_row, warp.n_warp * kTiles + i, k_tile, at.codes[i]);
        }
      }
      __syncwarp();
    }
    stage.full().wait(parity);
    multiply(params.layout, codec, quant, at, acc);
    if (k_tile < refilled_k_tiles) fence_async_proxy();
    stage.empty().arrive();
    __syncwarp();
    const bool wraps = stage.address == last;
    stage = wraps ? SharedStorage::stage(0) : stage.after(1);
    parity ^= wraps;
    const int move = wraps ? rewind : stage_bytes;
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      at.codes[i] += move;
      at.packed_tiles[i] = is_packed ? at.codes[i] : at.packed_tiles[i];
    }
#pragma unroll
    for (uint32_t &x : at.x) x += wraps ? x_rewind : x_bytes;
  }
}

template <nbk_dtype kX, nbk_codec kCodec, class Accumulators>
__device__ __forceinline__ void run_codec(const Params &params, const WorkTile &work,
                                          const Warp &warp, Accumulators &acc) {
  with_quant_params<kX, kCodec>(params.layout, [&](auto reader) NBK_INLINE_LAMBDA {
    mainloop<kX, kCodec, typename decltype(reader)::type>(params, work, warp, acc);
  });
}

template <nbk_dtype kX, bool kIsNarrow, class Accumulators>
__device__ __forceinline__ void consume(const Params &params, const WorkTile &work,
                                        const Warp &warp, Accumulators &acc) {
  const nbk_codec codec = params.layout.codec;
  if constexpr (kIsNarrow) {
    if (codec == NBK_CODEC_INT4) return run_codec<kX, NBK_CODEC_INT4>(params, work, warp, acc);
    run_codec<kX, NBK_CODEC_TABLE4>(params, work, warp, acc);
  } else {
    if (codec == NBK_CODEC_INT8) return run_codec<kX, NBK_CODEC_INT8>(params, work, warp, acc);
    if (codec == NBK_CODEC_TABLE8) return run_codec<kX, NBK_CODEC_TABLE8>(params, work, warp, acc);
#if __CUDA_ARCH__ >= 890
    if (codec == NBK_CODEC_E4M3) return run_codec<kX, NBK_CODEC_E4M3>(params, work, warp, acc);
#endif
    mainloop<kX, NBK_CODEC_PLAIN, NoQuantParams>(params, work, warp, acc);
  }
}

}  // namespace nbk::matmul::decode

#endif  // CPP_KERNELS_MATMUL_DECODE_MAINLOOP_CUH
