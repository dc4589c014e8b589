// A split, applied to every part of a plain or quantized tensor.
#ifndef CPP_COMM_PARTITION_H
#define CPP_COMM_PARTITION_H

#include "cpp/comm/split.h"
#include "cpp/kernels/common/host/quantized_layout.h"

// It points into itself, so it cannot be copied.
typedef struct nbk_partition {
  nbk_quantized_parts whole;
  nbk_split split;
  int32_t ranks;
} nbk_partition;

// Where one rank's range of one section lies along an axis of a part.
typedef struct nbk_block {
  int32_t axis;  // -1 if every rank has all of the part.
  int64_t count;
  int64_t in_whole;
  int64_t in_shard;
} nbk_block;

// nbk_read_quantized, which here also takes codes alone.
nbk_status nbk_read_tensor(const char *op, const char *name, const nbk_quantized *given,
                           nbk_quantized_parts *tensor);

nbk_status nbk_read_partition(const char *op, const char *name, const nbk_quantized *whole,
                              const nbk_split *split, int32_t ranks, nbk_partition *partition);

// That no cut falls inside a byte of the codes, were they in this format.
nbk_status nbk_check_byte_cuts(const char *op, const nbk_partition *partition, nbk_dtype dtype);

// 0 for an absent part, and 1 for one that is not cut.
int32_t nbk_sections_of(const nbk_partition *partition, int part);

nbk_block nbk_block_of(const nbk_partition *partition, int part, int32_t section, int32_t rank);

nbk_status nbk_describe_shard(const char *op, const nbk_partition *partition, int32_t rank,
                              nbk_quantized *shard);

#endif  // CPP_COMM_PARTITION_H
