// How the ranks of a tensor-parallel engine reach each other. The engine links no NCCL; team_nccl.c
// implements this with it.
//
// Each rank has an engine of its own, and all make the same calls with the same arguments, but for
// the device and the source, which only rank 0 needs. After llama_open or llama_step fails on one,
// the team is of no more use, and the others fail when they next wait for it.
#ifndef EXAMPLES_LLAMA_TEAM_H
#define EXAMPLES_LLAMA_TEAM_H

#include <nibkern.h>
#include <nibkern/comm/shard.h>

typedef struct llama_team {
  void *context;
  int32_t rank;
  int32_t ranks;
  // As nbk_comm_scatter from rank 0. It blocks.
  bool (*scatter)(void *context, void *stream, const nbk_quantized *out, const nbk_quantized *in,
                  const nbk_split *split);
  // These two take contiguous device memory, only queue their work, and can be captured. One gives
  // every rank the bytes of rank 0, and the other is as nbk_comm_all_reduce.
  bool (*broadcast)(void *context, void *stream, void *data, int64_t bytes);
  bool (*sum)(void *context, void *stream, const nbk_view *out, const nbk_view *in,
              const nbk_view *residual);
  // Waits for the stream, but not for ever.
  bool (*wait)(void *context, void *stream);
  // Stops the queued work after a failure, so that the stream can finish.
  void (*abandon)(void *context);
} llama_team;

#endif  // EXAMPLES_LLAMA_TEAM_H
