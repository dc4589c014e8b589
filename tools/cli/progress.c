#include "tools/cli/progress.h"

#include <stdio.h>
#include <unistd.h>

#define CLEAR_LINE "\r\033[K"

static uint64_t total_bytes;  // 0 while no line is shown.
static uint64_t done_bytes;
static int shown_percent;

void progress_start(uint64_t bytes) {
  total_bytes = isatty(STDERR_FILENO) ? bytes : 0;
  done_bytes = 0;
  shown_percent = -1;
  progress_add(0);
}

void progress_add(uint64_t bytes) {
  if (total_bytes == 0) return;
  done_bytes += bytes;
  const int percent = (int)(100.0 * (double)done_bytes / (double)total_bytes);
  if (percent == shown_percent) return;
  shown_percent = percent;
  fprintf(stderr, CLEAR_LINE "%3d%% of %.1f MB%s", percent, (double)total_bytes / 1e6,
          percent == 100 ? ", flushing to disk" : "");
}

void progress_end(void) {
  if (total_bytes > 0) fputs(CLEAR_LINE, stderr);
  total_bytes = 0;
}
