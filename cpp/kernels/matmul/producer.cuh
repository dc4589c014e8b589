// The block's last two warps, which keep the ring of stages filled: one with weights, one with x.
// Each is a single instruction stream that must stay ahead of all the others, so the host has
// reduced both jobs to the same short loop.
#ifndef CPP_KERNELS_MATMUL_PRODUCER_CUH
#define CPP_KERNELS_MATMUL_PRODUCER_CUH

#include "cpp/kernels/matmul/place.cuh"

namespace nbk {

// Copies one matrix's share of each round, or x's.
class Stream {
 public:
  __device__ __forceinline__ Stream(const Feed &feed, const nbk_rows &source, uint32_t to, int64_t first_row, int rows)
      : feed_(feed), source_(source), to_(to), first_row_(first_row), rows_(rows),
        from_(source.data + first_row * source.row_bytes) {}

  __device__ __forceinline__ void start(int stage, bool is_last, Barrier full, bool is_x) {
    RowCopy copy = {to_ + stage * feed_.stage_bytes, feed_.to_pitch, from_, source_.row_bytes, rows_, feed_.bytes, feed_.bytes};
    from_ += feed_.advance;
    if (is_last) {
      copy.bytes = feed_.last_bytes;
      copy.padded_bytes = feed_.last_padded_bytes;
    }
    if (feed_.is_packed && copy.bytes == feed_.bytes) {
      copy.padded_bytes = copy.bytes *= copy.rows;
      copy.rows = 1;
    } else if (feed_.is_packed) {
      // In a short last round the tiles are closer together.
      copy.from -= first_row_ * (feed_.bytes - copy.bytes);
      copy.from_pitch = copy.bytes;
    }
    if (source_.has_packets) return start_rows(copy, full);
    // The multiplying warps gather their own weights.
    if (is_x) gather_rows(copy, 2, source_.column_bytes);
  }

 private:
  const Feed &feed_;
  const nbk_rows &source_;
  uint32_t to_;
  int64_t first_row_;
  int rows_;
  const uint8_t *from_;
};

__device__ __forceinline__ void produce(const Job &job, const Place &place, bool is_x) {
  const nbk_geometry &geometry = job.geometry;
  const Feed &feed = job.feeds[is_x];
  const int shift = feed.is_packed ? 4 : 0;  // A row of a packed buffer is a tile.
  const int64_t first_row = is_x ? place.first_token : place.first_row >> shift;
  const int rows = is_x ? place.tokens : (place.rows - 1 >> shift) + 1;
  const uint32_t to = shared_memory() + feed.to;
  Stream first(feed, is_x ? job.input.x : job.matrix[0].source, to, first_row, rows);
  Stream second(feed, job.matrix[1].source, to + geometry.matrix_tiles * geometry.tile_bytes, first_row, rows);

  if (!is_x && geometry.signal_round < 0) allow_next_kernel();
  if (is_x || !job.constant_weights) wait_for_earlier_kernels();
  if (is_x) TRACE(1);
  int stage = 0;
  uint32_t parity = 1;  // Of a phase before the first, so the first lap does not wait.
#pragma unroll 1
  for (int round = 0; round < geometry.rounds; ++round) {
    const Barrier full = full_barrier(stage);
    empty_barrier(full).wait(parity);
    first.start(stage, round == geometry.rounds - 1, full, is_x);
    if (!is_x && job.matrices > 1) second.start(stage, round == geometry.rounds - 1, full, false);
    __syncwarp();
    if (lane_index() == 0) full.arrive();
    if (!is_x && round == geometry.signal_round) allow_next_kernel();
    parity ^= stage == geometry.stages - 1;
    stage = stage == geometry.stages - 1 ? 0 : stage + 1;
  }
  if (!is_x) TRACE(5);
}

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_PRODUCER_CUH
