// The all-reduce, over any transport. It needs no NCCL, so the CPU tests run it too.
#ifndef CPP_COMM_REDUCE_H
#define CPP_COMM_REDUCE_H

#include "cpp/comm/call_signature.h"

typedef struct nbk_reduce_call {
  int32_t rank;
  int32_t ranks;
  nbk_device device;
  int64_t chunk_bytes;
} nbk_reduce_call;

// One rank's validated arguments.
typedef struct nbk_reduce_plan {
  nbk_reduce_call call;
  const nbk_view *out;
  const nbk_view *in;
  const nbk_view *residual;  // NULL for none.
  void *stream;
  uint8_t *slots;  // In the workspace: room for a chunk from each rank.
} nbk_reduce_plan;

// Both fill `out` with `bytes` from each rank in turn, before later work on the plan's stream.
typedef struct nbk_transport {
  void *context;
  // Each rank gets all of `in`, which may be this rank's place in `out`.
  nbk_status (*all_gather)(void *context, void *out, const void *in, int64_t bytes);
  // Rank r gets the r-th `bytes` of `in`.
  nbk_status (*all_to_all)(void *context, void *out, const void *in, int64_t bytes);
} nbk_transport;

#define NBK_REDUCE_OP "nbk_comm_all_reduce"

nbk_status nbk_plan_reduce(const nbk_reduce_call *call, const nbk_exec *exec, const nbk_view *out,
                           const nbk_view *in, const nbk_view *residual, nbk_reduce_plan *plan);

// `plan` is read only if `status` is NBK_OK.
nbk_call_signature nbk_reduce_signature(nbk_status status, const nbk_reduce_plan *plan);

nbk_status nbk_reduce(const nbk_reduce_plan *plan, const nbk_transport *transport);

#endif  // CPP_COMM_REDUCE_H
