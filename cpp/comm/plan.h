// One rank's validated arguments to a scatter, gather or all-gather.
#ifndef CPP_COMM_PLAN_H
#define CPP_COMM_PLAN_H

#include "cpp/comm/partition.h"

typedef enum nbk_direction { NBK_SCATTER, NBK_GATHER, NBK_ALL_GATHER } nbk_direction;

// The root of an all-gather.
enum { NBK_EVERY_RANK = -1 };

typedef struct nbk_comm_call {
  nbk_direction direction;
  int32_t root;
  int32_t rank;
  int32_t ranks;
  int32_t gpu;
  int64_t chunk_bytes;
} nbk_comm_call;

// It points into itself, so it cannot be copied.
typedef struct nbk_comm_plan {
  nbk_comm_call call;
  nbk_partition partition;
  nbk_quantized_parts shard;
  const nbk_operand *out;  // The parts of the shard or of the whole, by direction.
  const nbk_operand *in;
  bool reads_host;
  bool stages;       // Some piece goes through the workspace.
  bool is_all_nccl;  // No piece needs a kernel or a copy of ours.
} nbk_comm_plan;

static inline const char *nbk_direction_op(nbk_direction direction) {
  if (direction == NBK_SCATTER) return "nbk_comm_scatter";
  return direction == NBK_GATHER ? "nbk_comm_gather" : "nbk_comm_all_gather";
}

// A slot for each rank, twice, so that one round is read from the host while another is sent.
static inline uint64_t nbk_slots_bytes(int32_t ranks, int64_t chunk_bytes) {
  return 2 * (uint64_t)ranks * (uint64_t)chunk_bytes;
}

#endif  // CPP_COMM_PLAN_H
