// The block's last two warps, which keep the ring of stages filled: one with weights, one with x.
// Each is a single instruction stream that must stay ahead of all the others, so the host has
// reduced both jobs to the same short loop.
#ifndef CPP_KERNELS_MATMUL_PRODUCER_CUH
#define CPP_KERNELS_MATMUL_PRODUCER_CUH

#include "cpp/kernels/matmul/place.cuh"

namespace nbk {

__device__ __forceinline__ void produce(const Job &job, const Place &place, bool is_x) {
  const nbk_geometry &geometry = job.geometry;
  if (is_x && geometry.fuses_norm) return;
  const Feed &feed = job.feeds[is_x];
  const nbk_rows &first = is_x ? job.input.x : job.matrix[0].source;
  const nbk_rows &second = job.matrix[1].source;
  const int shift = job.is_packed ? 4 : 0;  // A row of a packed buffer is a tile.
  const int64_t first_row = is_x ? place.first_token : place.first_row >> shift;
  const int rows = is_x ? place.tokens : (place.rows - 1 >> shift) + 1;
  RowCopy copy = {shared_memory() + feed.to,       feed.to_pitch, nbk_address_in(&first, first_row, 0),
                  first.row_bytes, rows,          feed.round_bytes,
                  feed.round_bytes, (geometry.lookahead >> is_x & 1) == 0};
  const uint8_t *second_from = nbk_address_in(&second, first_row, 0);
  const bool has_second = !is_x && second.has_packets;
  const int64_t advance = is_x ? feed.round_bytes / 2 * first.column_bytes : feed.round_bytes;

  if (!is_x && geometry.signal_round < 0) allow_next_kernel();
  if (is_x || !job.constant_weights) wait_for_earlier_kernels();
  int stage = 0;
  uint32_t parity = 1;  // Of a phase before the first, so the first lap does not wait.
#pragma unroll 1
  for (int round = 0; round < geometry.rounds; ++round) {
    if (round == geometry.rounds - 1) {
      copy.bytes = feed.last_bytes;
      copy.padded_bytes = feed.last_padded_bytes;
    }
    const Barrier full = full_barrier(stage);
    copy.to = shared_memory() + feed.to + stage * feed.stage_bytes;
    empty_barrier(full).wait(parity);
    if (first.has_packets) {
      start_rows(copy, full);
    } else if (is_x) {
      gather_rows(copy, 2, first.column_bytes);
    }
    if (has_second) {
      RowCopy other = copy;
      other.to += geometry.matrix_tiles * geometry.tile_bytes;
      other.from = second_from;
      other.from_pitch = second.row_bytes;
      start_rows(other, full);
    }
    full.arrive();
    if (!is_x && round == geometry.signal_round) allow_next_kernel();
    copy.from += advance;
    second_from += advance;
    parity ^= stage == geometry.stages - 1;
    stage = stage == geometry.stages - 1 ? 0 : stage + 1;
  }
  finish_copies();
}

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_PRODUCER_CUH
