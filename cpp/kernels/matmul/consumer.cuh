// A multiplying warp's loop over K. With two to four such warps on a scheduler, every instruction
// in it shows in the time, so it holds little but addresses that step round the ring.
#ifndef CPP_KERNELS_MATMUL_CONSUMER_CUH
#define CPP_KERNELS_MATMUL_CONSUMER_CUH

#include "cpp/kernels/matmul/gather.cuh"
#include "cpp/kernels/matmul/held_x.cuh"
#include "cpp/kernels/matmul/multiply.cuh"

namespace nbk {

template <int kTiles, int kOctets, class Codec>
__device__ __forceinline__ Operands<kTiles, kOctets> first_operands(const Job &job,
                                                                    const Place &place,
                                                                    const Warp &warp) {
  const nbk_geometry &geometry = job.geometry;
  Operands<kTiles, kOctets> at;
#pragma unroll
  for (int i = 0; i < kTiles; ++i) {
    const uint32_t codes = shared_memory() + geometry.weights_at +
                           warp.slice * geometry.slice_bytes +
                           (warp.part * kTiles + i) * geometry.tile_bytes;
    at.codes[i] = kept(codes);
    at.records[i] =
        kept(Codec::kBits == 4 || job.is_packed ? codes : gathered_record<kTiles>(job, warp, i));
  }
  // A lane whose token does not exist reads the last one.
  const uint32_t x =
      shared_memory() + geometry.x_at + warp.slice * job.tiling.step * 2 + lane_index() % 4 * 8;
#pragma unroll
  for (int i = 0; i < kOctets; ++i)
    at.x[i] = kept(x + nbk_min(warp.first_token + i * kOctet + lane_index() / 4, place.tokens - 1) *
                           geometry.x_pitch);
  at.scratch = kept(shared_memory() + geometry.scratch_at +
                    warp.index * kTiles * nbk_scratch_bytes(Codec::kIsInteger));
  return at;
}

template <nbk_dtype kX, nbk_codec kCodec, class Reader, int kTiles, int kOctets>
__device__ __forceinline__ void run_steps(const Job &job, const Place &place, const Warp &warp,
                                          Sums<kTiles, kOctets> &sums) {
  using Codes = Codec<kX, kCodec>;
  const nbk_geometry &geometry = job.geometry;
  const Codes codec(job);
  const Reader factors(job.tiling);
  Operands<kTiles, kOctets> at = first_operands<kTiles, kOctets, Codes>(job, place, warp);
  const int slices = kept(job.tiling.slices);
  const int steps = kept(job.tiling.steps);
  const int stage_bytes = kept(geometry.stage_bytes);
  const int x_bytes = slices * Codes::kChunks * NBK_TILE * 2;
  const int x_rewind = kept(geometry.holds_x ? x_bytes : (1 - geometry.stages) * x_bytes);
  const int rewind = kept((1 - geometry.stages) * stage_bytes);
  const bool is_packed = Codes::kBits == 4 || job.is_packed;
  const bool gathers = Codes::kBits > 4 && kept(int{job.gathers_codes | job.gathers_factors});
  const bool streams = Codes::kBits == 8 && !Reader::kIsFine && kept(int{job.streams_scales});
  ScaleStream stream;
  if (streams) stream.start<kTiles>(job, place, warp);
  const uint32_t last = kept(full_barrier(geometry.stages - 1).address);
  Barrier full = full_barrier(0);
  uint32_t parity = 0;
  // Nothing is copied over the later ones, where a fence would only delay the results.
  const int refilled_steps = kept((geometry.rounds - geometry.stages) * slices);
  // All of the above is done while earlier kernels run. Polling a barrier instead would slow them.
  wait_for_earlier_kernels();
  if (kOctets == 1 && geometry.holds_x) {
    fetch_x(job, place);
    if (geometry.fuses_norm) normalise_in_place<kX>(job, place, warp.index);
  }
  // A slice with no step in the last round can leave: nothing waits for that stage to empty.
#pragma unroll 1
  for (int step = warp.slice; step < steps; step += slices) {
    if (streams) stream.advance(job, step + slices);
    if (gathers) {
      if (job.gathers_factors && step >= slices) gather_all_factors<kTiles>(job, place, warp, step);
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        if (job.gathers_codes) {
          gather_codes(job, place.first_row, warp.part * kTiles + i, step, at.codes[i]);
        }
      }
      __syncwarp();
    }
    full.wait(parity);
    multiply(job.tiling, codec, factors, at, sums);
    if (step < refilled_steps) fence_async_proxy();
    empty_barrier(full).arrive();
    __syncwarp();
    const bool wraps = full.address == last;
    full = wraps ? full_barrier(0) : Barrier{full.address + NBK_STAGE_BARRIER_BYTES};
    parity ^= wraps;
    const int move = wraps ? rewind : stage_bytes;
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      at.codes[i] += move;
      at.records[i] = is_packed ? at.codes[i] : at.records[i];
    }
#pragma unroll
    for (uint32_t &x : at.x) x += wraps ? x_rewind : x_bytes;
  }
}

template <nbk_dtype kX, nbk_codec kCodec, class Sums>
__device__ __forceinline__ void run_codec(const Job &job, const Place &place, const Warp &warp,
                                          Sums &sums) {
  constexpr bool kIsInteger = nbk_is_integer(kCodec);
  if (nbk_is_fine(&job.tiling))
    return run_steps<kX, kCodec, FineFactors<kX, kIsInteger>>(job, place, warp, sums);
  if (kCodec == NBK_CODEC_INT4 && !job.tiling.zero_points.dtype)
    return run_steps<kX, kCodec, CoarseFactors<kX, false>>(job, place, warp, sums);
  run_steps<kX, kCodec, CoarseFactors<kX, kIsInteger>>(job, place, warp, sums);
}

template <nbk_dtype kX, bool kIsNarrow, class Sums>
__device__ __forceinline__ void consume(const Job &job, const Place &place, const Warp &warp,
                                        Sums &sums) {
  const nbk_codec codec = job.tiling.codec;
  if constexpr (kIsNarrow) {
    if (codec == NBK_CODEC_INT4) return run_codec<kX, NBK_CODEC_INT4>(job, place, warp, sums);
    run_codec<kX, NBK_CODEC_TABLE4>(job, place, warp, sums);
  } else {
    if (codec == NBK_CODEC_INT8) return run_codec<kX, NBK_CODEC_INT8>(job, place, warp, sums);
    if (codec == NBK_CODEC_TABLE8) return run_codec<kX, NBK_CODEC_TABLE8>(job, place, warp, sums);
#if __CUDA_ARCH__ >= 890
    if (codec == NBK_CODEC_E4M3) return run_codec<kX, NBK_CODEC_E4M3>(job, place, warp, sums);
#endif
    run_steps<kX, NBK_CODEC_PLAIN, CoarseFactors<kX, false>>(job, place, warp, sums);
  }
}

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_CONSUMER_CUH
