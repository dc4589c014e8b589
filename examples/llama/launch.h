// Starts the ranks of --ranks. `llama` must start on a host with no NCCL, so it has launch_exec.c,
// which hands over to `llama_nccl`. That is the same program with launch_nccl.c.
#ifndef EXAMPLES_LLAMA_LAUNCH_H
#define EXAMPLES_LLAMA_LAUNCH_H

#include "examples/llama/engine.h"

// Returns true only in a program that can start ranks. Call it before standard input is read.
// `words` is the command line.
bool llama_hand_over(int32_t ranks, char **words);

// Returns true in each rank's process, with the team and the device set in `options`. The process
// must not have used CUDA.
bool llama_launch(llama_options *options, int32_t ranks);

// Ends this rank's part, once its engine is closed.
bool llama_leave(bool has_failed);

#endif  // EXAMPLES_LLAMA_LAUNCH_H
