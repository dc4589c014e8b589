// The producers: the block's last two warps, which keep the pipeline filled: one with weights, one
// with x. A copy takes its warp about 25 clocks to issue, so they are as large as can be. Any other
// instruction takes about 8, so whole K iterations have loops of their own that only step
// addresses.
#ifndef CPP_KERNELS_MATMUL_DECODE_PRODUCER_CUH
#define CPP_KERNELS_MATMUL_DECODE_PRODUCER_CUH

#include "cpp/kernels/matmul/decode/gather.cuh"
#include "cpp/kernels/matmul/decode/resident_x.cuh"

namespace nbk::matmul::decode {

__device__ __forceinline__ int k_tiles_in_iter(const nbk_weight_layout &layout, int k_iter) {
  return nbk_min(layout.k_tiles - k_iter * layout.splits, layout.splits);
}

__device__ __forceinline__ void produce_x(const Params &params, const WorkTile &work) {
  const nbk_rows &x = params.input.x;
  const int width = params.layout.splits * params.layout.tile_k;
  const uint8_t *first = nbk_address_in(&x, work.first_token, 0);
  PipelineProducer pipeline(SharedStorage::stage(0), params.config.stages);
  wait_for_earlier_kernels();
#if __CUDA_ARCH__ >= 900
  pipeline.until(params.whole_x_k_iters, [&](int k_iter, int stage, Mbarrier full) {
    copy_rows_async(
        {shared_memory() + params.config.at.x + stage * width * 2, params.config.x_pitch,
         first + static_cast<uint32_t>(k_iter * width) * size_t{2}, x.row_bytes, work.tokens,
         width * 2, width * 2},
        full);
  });
#endif
  pipeline.until(params.config.k_iters, [&](int k_iter, int stage, Mbarrier full) {
    const int column = k_iter * width;
    const int columns = k_tiles_in_iter(params.layout, k_iter) * params.layout.tile_k;
    const RowCopy copy = {shared_memory() + params.config.at.x + stage * width * 2,
                          params.config.x_pitch,
                          first + x.column_bytes * column,
                          x.row_bytes,
                          work.tokens,
                          nbk_min(params.input.columns - column, columns) * 2,
                          columns * 2};
    if (x.has_packets) return copy_rows_async(copy, full);
    gather_rows(copy, 2, x.column_bytes);
  });
}

// One matrix's part of a stage.
struct StagePart {
  uint32_t to;
  int32_t first_tile;
  int tiles;
  int first_k_tile;
  int k_tiles;
  Mbarrier full;
};

__device__ __forceinline__ void start_packed(const Params &params, const Matrix &matrix,
                                             const StagePart &part) {
  const nbk_weight_layout &layout = params.layout;
  const int64_t first = nbk_packed_tile_index(&layout, part.first_tile, part.first_k_tile);
  const int bytes = part.k_tiles * layout.packed_tile_bytes;
  // A whole K iteration is one run of bytes here as there.
  const int runs = part.k_tiles == layout.splits ? 1 : part.tiles;
  const int run_bytes = runs == 1 ? part.tiles * bytes : bytes;
  copy_rows_async(
      {part.to, params.config.row_tile_bytes, matrix.source.data + first * layout.packed_tile_bytes,
       bytes, runs, run_bytes, run_bytes, false, true},
      part.full);
}

__device__ __forceinline__ void start_in_place(const Params &params, int which,
                                               const StagePart &part) {
  constexpr int kBytes = NBK_TILE * kTileRowBytes;
  const int row_tile_bytes = params.config.row_tile_bytes;
  const auto for_each_tile = [&](auto start) {
    uint32_t to = part.to;
    const int32_t end = (part.first_tile + part.tiles) * NBK_TILE;
#pragma unroll 1
    for (int32_t row = part.first_tile * NBK_TILE; row < end;
         row += NBK_TILE, to += row_tile_bytes) {
      start(to, row);
    }
  };
  const Matrix &matrix = params.matrix[which];
#if __CUDA_ARCH__ >= 900
  if (matrix.has_tensor_map) {
    if (!is_elected()) return;
    expect_bytes(part.full, part.tiles * part.k_tiles * kBytes);
    const nbk_tensor_map *map = &params.tensor_maps[which];
    const int first = part.first_k_tile * kTileRowBytes;
    return for_each_tile([&](uint32_t to, int32_t row) {
#pragma unroll
      for (int i = 0; i < NBK_MOST_SPLITS; ++i) {
        if (i == part.k_tiles) break;
        tma_load_once(to + i * kBytes, map, first + i * kTileRowBytes, row, part.full);
      }
    });
  }
#endif
  // The consumers gather for themselves what is not aligned.
  if (!matrix.source.has_packets) return;
  for_each_tile([&](uint32_t to, int32_t row) {
#pragma unroll 1
    for (int i = 0; i < part.k_tiles; ++i)
      copy_rows_async(
          tile_in_place(params, matrix.source, to + i * kBytes, row, part.first_k_tile + i),
          part.full);
  });
}

// What the producer of weights does by the clock, after it has started each K iteration.
class Timing {
 public:
  __device__ __forceinline__ void after(const nbk_matmul_config &config, int k_iter) {
    const auto now = static_cast<uint32_t>(clock());
    if (k_iter <= config.stages) began_ = now;
    // A block that has fallen behind must not hold the next kernel back until others have left. Two
    // of that kernel's blocks would then share a multiprocessor, and fall behind.
    if (k_iter == config.signal_k_iter || now - began_ > config.signal_clocks) allow_next_kernel();
    if (k_iter + 1 >= config.stages) return;
    // All at once, the first pass would fill the queues in which the earlier kernels' small reads
    // wait, and then x. So it goes at the speed of memory.
    due_ = (k_iter == 0 ? now : due_) + config.pace_clocks;
    while (static_cast<int32_t>(static_cast<uint32_t>(clock()) - due_) < 0) __nanosleep(20);
  }

 private:
  uint32_t began_ = 0;
  uint32_t due_ = 0;
};

#if __CUDA_ARCH__ >= 900
// A whole K iteration of a matrix is one run of bytes, here as there.
__device__ __forceinline__ void produce_packed(const Params &params, int32_t first_tile, int tiles,
                                               PipelineProducer &pipeline, Timing &timing) {
  const nbk_matmul_config &config = params.config;
  const int bytes = tiles * config.row_tile_bytes;
  const int64_t k_iter_bytes = int64_t{params.layout.tiles} * config.row_tile_bytes;
  const uint8_t *from = params.matrix[0].source.data + int64_t{first_tile} * config.row_tile_bytes;
  const ptrdiff_t up = params.matrix[1].source.data - params.matrix[0].source.data;
  pipeline.until(params.layout.k_tiles >> params.layout.split_shift, [&](int k_iter, int stage,
                                                                         Mbarrier full) {
    const uint32_t to = shared_memory() + config.at.weights + stage * config.stage_bytes;
    if (is_elected()) {
      expect_bytes(full, bytes * params.matrices);
      tma_load_bulk(to, from, bytes, true, full);
      if (params.matrices > 1)
        tma_load_bulk(to + config.stage_bytes / 2, from + up, bytes, true, full);
    }
    from += k_iter_bytes;
    timing.after(config, k_iter);
  });
}

// A row tile's K tiles go together, since they are neighbours in memory.
template <int kSplits>
__device__ __forceinline__ void produce_mapped(const Params &params, int32_t first_tile, int tiles,
                                               PipelineProducer &pipeline, Timing &timing) {
  constexpr int kBytes = NBK_TILE * kTileRowBytes;
  const nbk_matmul_config &config = params.config;
  pipeline.until(params.layout.k_tiles / kSplits, [&](int k_iter, int stage, Mbarrier full) {
    if (is_elected()) {
      expect_bytes(full, tiles * params.matrices * kSplits * kBytes);
      const auto start = [&](const nbk_tensor_map *map, uint32_t to) {
#pragma unroll 1
        for (int32_t tile = first_tile; tile < first_tile + tiles; ++tile, to += kSplits * kBytes) {
#pragma unroll
          for (int i = 0; i < kSplits; ++i)
            tma_load_once(to + i * kBytes, map, (k_iter * kSplits + i) * kTileRowBytes,
                          tile * NBK_TILE, full);
        }
      };
      const uint32_t to = shared_memory() + config.at.weights + stage * config.stage_bytes;
      start(&params.tensor_maps[0], to);
      if (params.matrices > 1) start(&params.tensor_maps[1], to + config.stage_bytes / 2);
    }
    timing.after(config, k_iter);
  });
}
#endif

template <bool kIsNarrow>
__device__ __forceinline__ void produce_weights(const Params &params, const WorkTile &work,
                                                bool fuses_norm) {
  const nbk_matmul_config &config = params.config;
  const int32_t first_tile = work.first_row / NBK_TILE;
  const int tiles = (work.rows + NBK_TILE - 1) / NBK_TILE;
  const bool is_packed = kIsNarrow || params.is_packed;
  if (config.signal_k_iter < 0) allow_next_kernel();
  if (!params.constant_weights) wait_for_earlier_kernels();
  if (fuses_norm) start_norm(params);
  PipelineProducer pipeline(SharedStorage::stage(0), config.stages);
  Timing timing;
#if __CUDA_ARCH__ >= 900
  if (is_packed) {
    produce_packed(params, first_tile, tiles, pipeline, timing);
  } else if (params.matrix[0].has_tensor_map && params.matrix[params.matrices - 1].has_tensor_map) {
    if (params.layout.splits == 2) produce_mapped<2>(params, first_tile, tiles, pipeline, timing);
    if (params.layout.splits == 4) produce_mapped<4>(params, first_tile, tiles, pipeline, timing);
    if (params.layout.splits == 8) produce_mapped<8>(params, first_tile, tiles, pipeline, timing);
  }
#endif
  pipeline.until(config.k_iters, [&](int k_iter, int stage, Mbarrier full) {
    StagePart part = {shared_memory() + config.at.weights + stage * config.stage_bytes,
                      first_tile,
                      tiles,
                      k_iter * params.layout.splits,
                      k_tiles_in_iter(params.layout, k_iter),
                      full};
#pragma unroll 1
    for (int which = 0; which < params.matrices; ++which) {
      if (is_packed) {
        start_packed(params, params.matrix[which], part);
      } else {
        start_in_place(params, which, part);
      }
      part.to += config.matrix_tiles * config.row_tile_bytes;
    }
    timing.after(config, k_iter);
  });
}

}  // namespace nbk::matmul::decode

#endif  // CPP_KERNELS_MATMUL_DECODE_PRODUCER_CUH
