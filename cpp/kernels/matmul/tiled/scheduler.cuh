// The tiled kernels' tile scheduler, for persistent blocks.
#ifndef CPP_KERNELS_MATMUL_TILED_SCHEDULER_CUH
#define CPP_KERNELS_MATMUL_TILED_SCHEDULER_CUH

#include "cpp/kernels/matmul/tile_scheduler.cuh"
#include "cpp/kernels/matmul/tiled/config.h"

namespace nbk::matmul::tiled {

struct BatchTile : WorkTile {
  int32_t entry;  // Of the batch.
};

// What a block sums in one turn: all the splits of a work tile, or one.
struct KRange {
  int first_split;
  int k_tiles;
};

// Block b takes work tiles b, b + gridDim.x and so on. A band of token blocks goes through all of
// the weight before the next starts, so its x stays in L2. With a multicast, the blocks of a
// cluster get neighbours that share it. With split-K they get the same work tile, and a split each
// in every round.
class BandScheduler {
 public:
  BandScheduler() = default;
  BandScheduler(const nbk_matmul_plan &plan, const nbk_tiled_config &config)
      : dense_(plan, config.grid),
        rows_(plan.rows),
        k_tiles_(plan.layout.k_tiles),
        split_shift_(config.split_shift),
        round_shift_(config.round_shift),
        row_shift_(config.multicast == NBK_MULTICAST_X),
        count_(static_cast<uint32_t>(nbk_work_tiles(&config.grid) * plan.batch)),
        full_bands_(static_cast<uint32_t>(config.grid.token_blocks / config.band)),
        per_entry_(nbk_work_tiles(&config.grid)),
        per_band_(config.band * config.grid.row_blocks),
        widths_{Divisor(config.band), Divisor(nbk_max(config.grid.token_blocks % config.band, 1))} {
  }

  // The number of a turn's work tile. A block's turns count from 0.
  __device__ __forceinline__ uint32_t index_of(uint32_t turn) const {
    return (blockIdx.x >> split_shift_) + (turn >> round_shift_) * (gridDim.x >> split_shift_);
  }
  __device__ __forceinline__ bool has(uint32_t turn) const { return index_of(turn) < count_; }
  __device__ __forceinline__ int rank() const {
    return static_cast<int>(blockIdx.x) & (1 << split_shift_) - 1;
  }
  __device__ __forceinline__ int round(uint32_t turn) const {
    return static_cast<int>(turn) & (1 << round_shift_) - 1;
  }

  __device__ __forceinline__ KRange k_range(uint32_t turn) const {
    const int first = (round(turn) << split_shift_) + rank();
    return {first, ((k_tiles_ - first - 1) >> (round_shift_ + split_shift_)) + 1};
  }

  __device__ __forceinline__ BatchTile tile(uint32_t turn) const {
    uint32_t index = index_of(turn);
    uint32_t band = per_entry_.split(index);
    const uint32_t within = per_band_.split(band);
    uint32_t row_block = within >> row_shift_;
    const uint32_t token_block = band * static_cast<uint32_t>(widths_[0].value()) +
                                 widths_[band == full_bands_].split(row_block);
    row_block = (row_block << row_shift_) + (within & row_shift_);
    BatchTile work = {dense_.tile(token_block, static_cast<int32_t>(row_block)),
                      static_cast<int32_t>(index)};
    work.first_row += work.entry * rows_;
    return work;
  }

 private:
  TileScheduler dense_;
  int32_t rows_;
  int32_t k_tiles_;
  int32_t split_shift_;
  int32_t round_shift_;
  uint32_t row_shift_;
  uint32_t count_;
  uint32_t full_bands_;
  Divisor per_entry_;
  Divisor per_band_;
  Divisor widths_[2];  // Of a full band, and of the last.
};

}  // namespace nbk::matmul::tiled

#endif  // CPP_KERNELS_MATMUL_TILED_SCHEDULER_CUH
