// The producer warps of the weights, one for each warpgroup, and of x. They copy by TMA where the
// code and the operand allow it, and otherwise by cp.async.
#ifndef CPP_KERNELS_MATMUL_TILED_PRODUCER_CUH
#define CPP_KERNELS_MATMUL_TILED_PRODUCER_CUH

#include "cpp/kernels/common/device/ptx/cluster.cuh"
#include "cpp/kernels/common/device/row_copy.cuh"
#include "cpp/kernels/common/weight/packed_tile.cuh"
#include "cpp/kernels/matmul/tiled/params.cuh"

namespace nbk::matmul::tiled {

// In its split, or else the first of the next.
__device__ __forceinline__ int next_k_tile(const Params &params, int k_tile) {
  const int splits = params.config.splits;
  return k_tile + splits < params.layout.k_tiles ? k_tile + splits : (k_tile & splits - 1) + 1;
}

// For each of this block's turns, calls begin(work tile, first K tile), and then what that returns
// with (K tile, stage's address, full barrier), split by split.
template <class Begin>
__device__ __forceinline__ void produce(const Params &params, Begin begin) {
  PipelineProducer pipeline(SharedStorage::stage(0), params.config.stages);
  int end = 0;
#pragma unroll 1
  for (uint32_t turn = 0; params.scheduler.has(turn); ++turn) {
    const KRange range = params.scheduler.k_range(turn);
    auto start = begin(params.scheduler.tile(turn), range.first_split);
    int k_tile = range.first_split;
    end += range.k_tiles;
    pipeline.until(end, [&](int, int stage, Mbarrier full) NBK_INLINE_LAMBDA {
      start(k_tile, stage_address(params, stage), full);
      k_tile = next_k_tile(params, k_tile);
    });
  }
}

// For a whole warp: up to 128 bytes of each row, swizzled, and zeros after them.
__device__ __forceinline__ void copy_swizzled(uint32_t to, const nbk_rows &source,
                                              const uint8_t *from, int rows, int bytes,
                                              Mbarrier full) {
#if __CUDA_ARCH__ < 900
  if (source.has_packets && bytes >= kTileRowBytes) {
    const int piece = lane_index() % 8 * 16;
    from += lane_index() / 8 * source.row_bytes + piece;
#pragma unroll 4
    for (int row = lane_index() / 8; row < rows; row += 4, from += 4 * source.row_bytes)
      cp_async_16(to + byte_offset(row, piece), from);
    return cp_async_arrive(full);
  }
#endif
  const RowCopy copy = {to,
                        kTileRowBytes,
                        from,
                        source.row_bytes,
                        rows,
                        nbk_min(nbk_max(bytes, 0), kTileRowBytes),
                        kTileRowBytes,
                        true};
  if (source.has_packets) {
    copy_rows_async(copy, full);
  } else {
    gather_rows(copy, nbk_dtype_bits(source.dtype) / 8, source.column_bytes);
  }
  fence_async_proxy();
}

// An instruction takes a producer about 8 clocks, and a stage may take the consumers only 250. So
// each way to copy has a loop of its own. `Tile` says which are compiled: kTakesAnyStrides, and
// kHasClusters.
template <class Tile>
class Producer {
 public:
  // x has a box for each 128 bytes of a K tile. Beside 4-bit weights, whose stages go quickest,
  // each box has a warp of its own.
  static constexpr int kBoxes = Tile::kKind == Kind::kPlain || Tile::kKind == Kind::kFp8 ? 1 : 2;
  static constexpr int kWarpsForX = Tile::kKind == Kind::kNibbles ? 2 : 1;

  __device__ __forceinline__ static void copy_x(const Params &params, int warp) {
    constexpr int kOwnBoxes = kBoxes / kWarpsForX;
    wait_for_earlier_kernels();
#if __CUDA_ARCH__ >= 900
    if (!Tile::kTakesAnyStrides || params.has_x_map) {
      if constexpr (Tile::kHasClusters) {
        if (params.config.multicast == NBK_MULTICAST_X) return map_x<kOwnBoxes, true>(params, warp);
      }
      return map_x<kOwnBoxes, false>(params, warp);
    }
#endif
    produce(params, [&](const BatchTile &work, int) NBK_INLINE_LAMBDA {
      return [&, work](int k_tile, uint32_t to, Mbarrier full) NBK_INLINE_LAMBDA {
        const nbk_rows &x = params.input.x;
#pragma unroll 1
        for (int box = warp; box < warp + kOwnBoxes; ++box) {
          const int column = (k_tile * kBoxes + box) * kBoxColumns;
          copy_swizzled(
              to + box * kBoxBytes, x,
              nbk_address_in(&x, work.first_token, column) + work.entry * params.steps.x,
              work.tokens,
              nbk_min(params.input.columns - column, kBoxColumns) * (kTileRowBytes / kBoxColumns),
              full);
        }
      };
    });
  }

  __device__ __forceinline__ static void copy_weights(const Params &params, int warpgroup) {
    if (!params.constant_weights) wait_for_earlier_kernels();
    if constexpr (Tile::kHasClusters) {
      if (params.config.multicast == NBK_MULTICAST_WEIGHTS)
        return copy_weights<true>(params, warpgroup);
    }
    copy_weights<false>(params, warpgroup);
  }

 private:
  static constexpr int kBoxColumns = Tile::kKind == Kind::kFp8 ? 128 : 64;
  static constexpr int kBoxBytes = Tile::kTokens * kTileRowBytes;

#if __CUDA_ARCH__ >= 900
  template <int kOwnBoxes, bool kMulticasts>
  __device__ __forceinline__ static void map_x(const Params &params, int first_box) {
    const int own = kMulticasts ? cluster_rank() * (Tile::kTokens / 2) : 0;
    const int offset = first_box * kBoxBytes + own * kTileRowBytes;
    produce(params, [&](const BatchTile &work, int) NBK_INLINE_LAMBDA {
      const int token = static_cast<int>(work.first_token) + own;
      return [&, token, entry = work.entry](int k_tile, uint32_t stage, Mbarrier full)
                 NBK_INLINE_LAMBDA {
                   if (!is_elected()) return;
                   expect_bytes(full, kOwnBoxes * kBoxBytes);
#pragma unroll
                   for (int box = 0; box < kOwnBoxes; ++box) {
                     const uint32_t to = stage + offset + box * kBoxBytes;
                     const int column = (k_tile * kBoxes + first_box + box) * kBoxColumns;
                     if constexpr (kMulticasts) {
                       tma_multicast(to, &params.x_map, column, token, entry, full);
                     } else {
                       tma_load(to, &params.x_map, column, token, entry, full);
                     }
                   }
                 };
    });
  }
#endif

  // A warpgroup's tiles of one matrix.
  struct Share {
    int32_t first_row;
    int tiles;
  };

  __device__ __forceinline__ static Share share_of(const Params &params, const WorkTile &work,
                                                   int warpgroup) {
    const int most = kGroupWarps >> (params.matrices - 1);
    const int tiles = (work.rows + NBK_TILE - 1) / NBK_TILE - warpgroup * most;
    return {work.first_row + warpgroup * most * NBK_TILE, nbk_min(tiles, most)};
  }

  // With a multicast, a block copies one warpgroup's tiles for both, and expects all.
  template <bool kMulticasts>
  __device__ __forceinline__ static void copy_weights(const Params &params, int warpgroup) {
    bool issues = true;
#if __CUDA_ARCH__ >= 900
    if constexpr (kMulticasts) issues = warpgroup == cluster_rank();
    if constexpr (Tile::kHasClusters &&
                  (Tile::kKind == Kind::kNibbles || Tile::kKind == Kind::kPlain)) {
      if (params.config.maps_packed) return map_packed<kMulticasts>(params, warpgroup, issues);
    }
#endif
    if (Tile::kKind == Kind::kNibbles || params.is_packed)
      return copy_packed<kMulticasts>(params, warpgroup, issues);
    const int offset =
        params.config.stage.codes + warpgroup * kGroupWarps * NBK_TILE * kTileRowBytes;
    constexpr int kUpOffset = kGroupWarps / 2 * NBK_TILE * kTileRowBytes;
#if __CUDA_ARCH__ >= 900
    if (!Tile::kTakesAnyStrides ||
        (params.matrix[0].has_tensor_map && params.matrix[params.matrices - 1].has_tensor_map)) {
      return produce(params, [&](const BatchTile &work, int) NBK_INLINE_LAMBDA {
        return [&, share = share_of(params, work, warpgroup)](int k_tile, uint32_t stage,
                                                              Mbarrier full) NBK_INLINE_LAMBDA {
          if (share.tiles <= 0 || !is_elected()) return;
          const auto copy = [&](uint32_t to, const nbk_tensor_map *map) {
            copy_box<kMulticasts>(to, map, k_tile * kTileRowBytes, share.first_row, issues, full);
          };
          expect_bytes(full, 2 * kUpOffset);
          copy(stage + offset, &params.tensor_maps[0]);
          if (params.matrices > 1) copy(stage + offset + kUpOffset, &params.tensor_maps[1]);
        };
      });
    }
#endif
    produce(params, [&](const BatchTile &work, int) NBK_INLINE_LAMBDA {
      return [&, share = share_of(params, work, warpgroup)](int k_tile, uint32_t stage,
                                                            Mbarrier full) NBK_INLINE_LAMBDA {
        const int column = k_tile * params.layout.tile_k;
#pragma unroll 1
        for (int which = 0; which < params.matrices && share.tiles > 0; ++which) {
          const nbk_rows &source = params.matrix[which].source;
          copy_swizzled(
              stage + offset + which * kUpOffset, source,
              nbk_address_in(&source, share.first_row, column),
              nbk_min(params.rows - share.first_row, share.tiles * NBK_TILE),
              nbk_min(params.columns - column, params.layout.tile_k) * (params.codes.bits / 8),
              full);
        }
      };
    });
  }

#if __CUDA_ARCH__ >= 900
  // One copy for each matrix, where copy_packed has one for each tile. See map_packed in launch.cu.
  template <bool kMulticasts>
  __device__ __forceinline__ static void map_packed(const Params &params, int warpgroup,
                                                    bool issues) {
    const nbk_weight_layout &layout = params.layout;
    const int bytes = kGroupWarps * layout.packed_tile_bytes;
    produce(params, [&](const BatchTile &work, int) NBK_INLINE_LAMBDA {
      const Share share = share_of(params, work, warpgroup);
      return [&, tile = share.tiles > 0 ? share.first_row / NBK_TILE : -1](
                 int k_tile, uint32_t stage, Mbarrier full) NBK_INLINE_LAMBDA {
        if (tile < 0 || !is_elected()) return;
        expect_bytes(full, bytes);
        const bool is_last = (k_tile | layout.splits - 1) >= layout.k_tiles;
        const nbk_tensor_map *maps = is_last ? params.last_maps : params.tensor_maps;
        const int word = (k_tile & layout.splits - 1) * (layout.packed_tile_bytes >> 3);
        const int row = is_last ? tile : tile + (k_tile >> layout.split_shift) * layout.tiles;
        const uint32_t to = stage + params.config.stage.codes + warpgroup * bytes;
        copy_box<kMulticasts>(to, &maps[0], word, row, issues, full);
        if (params.matrices > 1)
          copy_box<kMulticasts>(to + (bytes >> 1), &maps[1], word, row, issues, full);
      };
    });
  }

  template <bool kMulticasts>
  __device__ __forceinline__ static void copy_box(uint32_t to, const nbk_tensor_map *map, int x,
                                                  int y, [[maybe_unused]] bool issues,
                                                  Mbarrier full) {
    if constexpr (kMulticasts) {
      if (issues) tma_multicast(to, map, x, y, full);
    } else {
      tma_load(to, map, x, y, full);
    }
  }
#endif

  template <bool kMulticasts>
  __device__ __forceinline__ static void copy_packed(const Params &params, int warpgroup,
                                                     [[maybe_unused]] bool issues) {
    const nbk_stage_layout &at = params.config.stage;
    const int tile_bytes = params.layout.packed_tile_bytes;
    const ptrdiff_t up = params.matrix[1].source.data - params.matrix[0].source.data;
    produce(params, [&](const BatchTile &work, int) NBK_INLINE_LAMBDA {
      const Share share = share_of(params, work, warpgroup);
      return [&, tile = share.first_row / NBK_TILE, bytes = share.tiles * tile_bytes](
                 int k_tile, uint32_t stage, Mbarrier full) NBK_INLINE_LAMBDA {
        if (bytes <= 0) return;
#if __CUDA_ARCH__ >= 900
        if (!is_elected()) return;
        expect_bytes(full, bytes * params.matrices);
#endif
        const auto copy_run = [&](uint32_t to, const uint8_t *from, int count) {
#if __CUDA_ARCH__ >= 900
          if constexpr (kMulticasts) {
            if (issues) tma_multicast_bulk(to, from, count, full);
          } else {
            tma_load_bulk(to, from, count, false, full);
          }
#else
          for (int done = lane_index() * 16; done < count; done += kWarp * 16)
            cp_async_16(to + done, from + done);
          cp_async_arrive(full);
#endif
        };
        // A row tile's other splits lie between it and the next.
        const int pitch = nbk_k_tiles_beside(&params.layout, k_tile) * tile_bytes;
        const int run = pitch == tile_bytes && Tile::kKind != Kind::kFp8 ? bytes : tile_bytes;
        const auto copy = [&](int warp, const uint8_t *from) NBK_INLINE_LAMBDA {
#pragma unroll 1
          for (int done = 0; done < bytes; done += run, from += pitch, ++warp) {
            if constexpr (Tile::kKind == Kind::kFp8) {
              copy_run(stage + at.codes + warp * at.code_pitch, from, at.code_pitch);
              copy_run(stage + at.quant_params + warp * at.quant_pitch, from + at.code_pitch,
                       at.quant_pitch);
            } else {
              copy_run(stage + at.codes + warp * tile_bytes, from, run);
            }
          }
        };
        const uint8_t *from = params.matrix[0].source.data +
                              nbk_packed_tile_index(&params.layout, tile, k_tile) * tile_bytes;
        copy(warpgroup * kGroupWarps, from);
        if (params.matrices > 1) copy(warpgroup * kGroupWarps + kGroupWarps / 2, from + up);
      };
    });
  }
};

}  // namespace nbk::matmul::tiled

#endif  // CPP_KERNELS_MATMUL_TILED_PRODUCER_CUH
