// A multiplying warp's loop over K. With two to four such warps on a scheduler, every instruction
// in it shows in the time, so it holds little but addresses that step round the ring.
#ifndef CPP_KERNELS_MATMUL_CONSUMER_CUH
#define CPP_KERNELS_MATMUL_CONSUMER_CUH

#include "cpp/kernels/matmul/gather.cuh"
#include "cpp/kernels/matmul/multiply.cuh"

namespace nbk {

struct Warp {
  int index;
  int slice;
  int part;
  int first_token;

  __device__ __forceinline__ Warp(const Job &job, int warp, int tokens)
      : index(warp), slice(warp & job.tiling.slices - 1) {
    const nbk_geometry &geometry = job.geometry;
    const int rest = warp >> job.tiling.slice_shift;
    part = rest >> geometry.crew_shift;
    first_token = (rest - (part << geometry.crew_shift)) * tokens;
  }
};

// Where the factors of one of a warp's tiles are gathered, as if they followed its codes.
template <int kTiles>
__device__ __forceinline__ uint32_t gathered_record(const Job &job, const Warp &warp, int tile) {
  const nbk_tiling &tiling = job.tiling;
  return shared_memory() + job.geometry.factors_at - tiling.code_bytes +
         (warp.index * kTiles + tile) * (tiling.record_bytes - tiling.code_bytes);
}

template <int kTiles>
__device__ __forceinline__ void gather_all_factors(const Job &job, const Place &place,
const Warp &warp, int step) {
#pragma unroll 1
  for (int i = 0; i < kTiles; ++i) {
    const uint32_t record = gathered_record<kTiles>(job, warp, i);
    if (!job.scales_at_end) {
      gather_factors(job, place.first_row, warp.part * kTiles + i, step, record);
    } else if (lane_index() < NBK_TILE) {
      shared<float>(record + job.tiling.scales.at + lane_index() * 4) = 1;
    }
  }
  __syncwarp();
}

// Block and group scales in place. A lane fetches one of the warp's a step ahead, as bits, so that
// nothing waits for the load until it is needed.
class ScaleStream {
 public:
  template <int kTiles>
  __device__ __forceinline__ void start(const Job &job, const Place &place, const Warp &warp) {
    const int which = lane_index() / NBK_TILE % kTiles;
    const Tile tile(job, place.first_row, warp.part * kTiles + which);
    const Factors &scales = tile.matrix.scales;
    uint32_t row = nbk_min(tile.first_row + row_of_factor(lane_index()), job.rows - 1);
    tile.matrix.group_rows.split(row);
    dtype_ = scales.part.format.dtype;
    const int size = scales.part.format.bits / 8;
    row_ = scales.part.data + (scales.part.start + row * scales.row_step) * size;
    stride_ = scales.part.step * size;
    columns_ = &tile.matrix.group_columns;
    to_ = gathered_record<kTiles>(job, warp, which) + job.tiling.scales.at + lane_index() % NBK_TILE * 4;
    writes_ = lane_index() < kTiles * NBK_TILE;
    fetch(job, warp.slice);
  }

  // Puts this step's scales where the warp reads them, and fetches those of `next`.
  __device__ __forceinline__ void advance(const Job &job, int next) {
    float halves[2];
    nbk_decode_pair(nbk_format_of(NBK_F16), bits_, halves);
    const float other = nbk_f32_from_bits(dtype_ == NBK_F32 ? bits_ : bits_ << 16);
    if (writes_) shared<float>(to_) = dtype_ == NBK_F16 ? halves[0] : other;
    __syncwarp();
    fetch(job, next);
  }

 private:
  __device__ __forceinline__ const uint8_t *address(const Job &job, int step) const {
    uint32_t group = nbk_min(step, job.tiling.steps - 1) * NBK_STEP;
    columns_->split(group);
    return row_ + group * stride_;
  }

  __device__ __forceinline__ void fetch(const Job &job, int step) {
    const uint8_t *from = address(job, step);
    bits_ = dtype_ == NBK_F32 ? *reinterpret_cast<const uint32_t *>(from) : *reinterpret_cast<const uint16_t *>(from);
    prefetch(address(job, step + 2 * job.tiling.slices));
  }

  const uint8_t *row_ = nullptr;
  int64_t stride_ = 0;
  const Divisor *columns_ = nullptr;
  nbk_dtype dtype_ = NBK_F32;
  uint32_t to_ = 0;
  uint32_t bits_ = 0;
  bool writes_ = false;
};

template <int kTiles, int kOctets, class Codec>
__device__ __forceinline__ Operands<kTiles, kOctets> first_operands(const Job &job,
                                                                    const Place &place,
                                                                    const Warp &warp) {
  const nbk_geometry &geometry = job.geometry;
  Operands<kTiles, kOctets> at;
#pragma unroll
  for (int i = 0; i < kTiles; ++i) {
    const uint32_t codes = shared_memory() + geometry.weights_at + warp.slice * geometry.slice_bytes +
                           (warp.part * kTiles + i) * geometry.tile_bytes;
    at.codes[i] = kept(codes);
    at.records[i] = kept(Codec::kBits == 4 || job.is_packed ? codes : gathered_record<kTiles>(job, warp, i));
  }
  // A lane whose token does not exist reads the last one.
  const uint32_t x =
      shared_memory() + geometry.x_at + warp.slice * job.tiling.step * 2 + lane_index() % 4 * 8;
#pragma unroll
  for (int i = 0; i < kOctets; ++i)
    at.x[i] = kept(x + nbk_min(warp.first_token + i * kOctet + lane_index() / 4, place.tokens - 1) * geometry.x_pitch);
  at.scratch = kept(shared_memory() + geometry.scratch_at +
                    warp.index * kTiles * nbk_scratch_bytes(Codec::kIsInteger));
  return at;
}

template <nbk_dtype kX, nbk_codec kCodec, bool kFine, int kTiles, int kOctets>
__device__ __forceinline__ void run_steps(const Job &job, const Place &place, const Warp &warp,
                                        Sums<kTiles, kOctets> &sums) {
  using Codes = Codec<kX, kCodec>;
  const nbk_geometry &geometry = job.geometry;
  const Codes codec(job);
  const std::conditional_t<kFine, FineFactors<kX, Codes::kIsInteger>,
                           CoarseFactors<kX, Codes::kIsInteger>>
      factors(job.tiling);
  Operands<kTiles, kOctets> at = first_operands<kTiles, kOctets, Codes>(job, place, warp);
  const int slices = kept(job.tiling.slices);
  const int steps = kept(job.tiling.steps);
  const int stage_bytes = kept(geometry.stage_bytes);
  const int x_bytes = slices * Codes::kChunks * NBK_TILE * 2;
  const int x_rewind = kept(geometry.fuses_norm ? x_bytes : (1 - geometry.stages) * x_bytes);
  const int rewind = kept((1 - geometry.stages) * stage_bytes);
  const bool is_packed = Codes::kBits == 4 || job.is_packed;
  const bool gathers = Codes::kBits > 4 && kept(int{job.gathers_codes | job.gathers_factors});
  const bool streams = Codes::kBits == 8 && !kFine && kept(int{job.streams_scales});
  ScaleStream stream;
  if (streams) stream.start<kTiles>(job, place, warp);
  const uint32_t last = kept(full_barrier(geometry.stages - 1).address);
  Barrier full = full_barrier(0);
  uint32_t parity = 0;
  uint32_t used = 0;
  // A slice with no step in the last round can leave: nothing waits for that stage to empty.
#pragma unroll 1
  for (int step = warp.slice; step < steps; step += slices) {
    // Not at the end of the pass before. There the compiler puts the arrival just behind the last
    // reads of the stage, and on an H100 it can overtake them, so that they see the next copy.
    if (used) Barrier{used}.arrive();
    if (streams) stream.advance(job, step + slices);
    if (gathers) {
      if (job.gathers_factors && step >= slices) gather_all_factors<kTiles>(job, place, warp, step);
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        if (job.gathers_codes) {
          gather_codes(job, place.first_row, warp.part * kTiles + i, step,
                       at.codes[i]);
        }
      }
      __syncwarp();
    }
    full.wait(parity);
    multiply(job.tiling, codec, factors, at, sums);
    __syncwarp();
    if (lane_index() == 0) used = empty_barrier(full).address;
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
__device__ __forceinline__ void run_codec(const Job &job, const Place &place, const Warp &warp, Sums &sums) {
  if (nbk_is_fine(&job.tiling)) return run_steps<kX, kCodec, true>(job, place, warp, sums);
  run_steps<kX, kCodec, false>(job, place, warp, sums);
}

template <nbk_dtype kX, class Sums>
__device__ __forceinline__ void consume(const Job &job, const Place &place, const Warp &warp, Sums &sums) {
  switch (job.tiling.codec) {
    case NBK_CODEC_INT4: return run_codec<kX, NBK_CODEC_INT4>(job, place, warp, sums);
    case NBK_CODEC_TABLE4: return run_codec<kX, NBK_CODEC_TABLE4>(job, place, warp, sums);
    case NBK_CODEC_INT8: return run_codec<kX, NBK_CODEC_INT8>(job, place, warp, sums);
    case NBK_CODEC_TABLE8: return run_codec<kX, NBK_CODEC_TABLE8>(job, place, warp, sums);
#if __CUDA_ARCH__ >= 890
    case NBK_CODEC_E4M3: return run_codec<kX, NBK_CODEC_E4M3>(job, place, warp, sums);
#endif
    default: return run_steps<kX, NBK_CODEC_PLAIN, false>(job, place, warp, sums);
  }
}

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_CONSUMER_CUH
