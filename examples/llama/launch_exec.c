#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "examples/llama/launch.h"

#ifndef LLAMA_HAS_NCCL
#define LLAMA_HAS_NCCL 0
#endif

bool llama_hand_over(int32_t ranks, char **words) {
  if (!LLAMA_HAS_NCCL) return FAIL("--ranks %d needs NCCL, and this build has none", ranks);
  static const char suffix[] = "_nccl";
  char path[4096];
  const ssize_t length = readlink("/proc/self/exe", path, sizeof path - sizeof suffix);
  if (length < 0) return FAIL("/proc/self/exe: %s", strerror(errno));
  memcpy(path + length, suffix, sizeof suffix);
  execv(path, words);
  return FAIL("--ranks %d needs %s: %s", ranks, path, strerror(errno));
}

// No rank runs in this program.
bool llama_launch(llama_options *options, int32_t ranks) {
  (void)options;
  return FAIL("this program cannot start %d ranks itself", ranks);
}

bool llama_leave(bool has_failed) {
  (void)has_failed;
  return true;
}
