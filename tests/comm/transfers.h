// The transfers that both the schedule's tests and the tests over NCCL run, and one rank's tensors.
#ifndef TESTS_COMM_TRANSFERS_H
#define TESTS_COMM_TRANSFERS_H

#include <nibkern/comm/shard.h>

#include "cpp/comm/validate.h"
#include "tests/support/harness.h"

enum { MOST_RANKS = 8 };

typedef enum storage { PACKED, PADDED, TRANSPOSED } storage;

typedef struct transfer_case {
  const char *name;
  nbk_dtype dtypes[NBK_PARTS];  // Of the input's parts. The plain part's is the output's, if set.
  int32_t axes;
  int64_t shape[3];
  int64_t group[3];
  nbk_split split;
  bool has_sizes;  // Rank 0 gets nothing, the last rank the rest, and the others 3 indices each.
  storage in;      // These three apply to even ranks, so that the ranks differ.
  storage out;
  nbk_device_kind host;  // Where the input is, if `on_host`.
  bool on_host;
  int64_t chunk_bytes;
} transfer_case;

// It ends with a case that has no name.
extern const transfer_case transfer_cases[];

const transfer_case *find_case(const char *name);

// It points into itself, so it cannot be copied.
typedef struct transfer {
  char label[128];
  const transfer_case *which;
  nbk_comm_call call;
  nbk_split split;
  int64_t sizes[MOST_RANKS];
  nbk_shard_range ranges[NBK_MAX_SECTIONS];
  nbk_quantized out;
  nbk_quantized in;
  test_tensor outputs[NBK_PARTS];  // Zeroed where this rank has no such memory.
  test_tensor inputs[NBK_PARTS];
  test_tensor workspace;
  nbk_exec exec;
} transfer;

// Makes the tensors on `device`, and fills them. `call.chunk_bytes` comes from the case.
void transfer_create(transfer *self, const transfer_case *which, nbk_comm_call call,
                     nbk_device device);
void transfer_destroy(transfer *self);

// New inputs, and noise in the outputs and the workspace. All ranks give the same seed.
void transfer_fill(transfer *self, uint64_t seed);

// Checks every byte of the outputs, the inputs and the guards.
void transfer_verify(transfer *self, uint64_t seed);
void transfer_verify_untouched(transfer *self);

#endif  // TESTS_COMM_TRANSFERS_H
