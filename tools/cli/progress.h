// One line of progress on standard error, if that is a terminal.
#ifndef TOOLS_CLI_PROGRESS_H
#define TOOLS_CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct progress {
  uint64_t total_bytes;
  uint64_t done_bytes;
  int shown_percent;
  bool visible;
} progress;

progress progress_start(uint64_t total_bytes);
void progress_add(progress *self, uint64_t bytes);

// Clears the line, for what is printed next.
void progress_end(progress *self);

#endif  // TOOLS_CLI_PROGRESS_H
