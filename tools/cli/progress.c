#include "tools/cli/progress.h"

#include <stdio.h>
#include <unistd.h>

#define CLEAR_LINE "\r\033[K"

progress progress_start(uint64_t total_bytes) {
  progress self = {.total_bytes = total_bytes,
                   .shown_percent = -1,
                   .visible = total_bytes > 0 && isatty(STDERR_FILENO)};
  progress_add(&self, 0);
  return self;
}

void progress_add(progress *self, uint64_t bytes) {
  if (!self->visible) return;
  self->done_bytes += bytes;
  const int percent = (int)(100.0 * (double)self->done_bytes / (double)self->total_bytes);
  if (percent == self->shown_percent) return;
  self->shown_percent = percent;
  fprintf(stderr, CLEAR_LINE "%3d%% of %.1f MB%s", percent, (double)self->total_bytes / 1e6,
          percent == 100 ? ", flushing to disk" : "");
}

void progress_end(progress *self) {
  if (self->visible) fputs(CLEAR_LINE, stderr);
  self->visible = false;
}
