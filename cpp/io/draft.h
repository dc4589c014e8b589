// A file that takes its path only once it is whole.
//
// Where the file system allows, a draft has no name until then, so that not even a killed process
// leaves one behind. Elsewhere it is a hidden file beside its destination.
#ifndef CPP_IO_DRAFT_H
#define CPP_IO_DRAFT_H

#include <limits.h>

#include "cpp/io/mapping.h"

typedef struct nbk_draft {
  char path[PATH_MAX];
  const char *name;      // The last part of `path`.
  char hidden_name[64];  // Empty while the draft has no name.
  int folder;
  int file;
} nbk_draft;

// Close the draft afterwards, whether or not this succeeds.
nbk_status nbk_draft_open(nbk_draft *draft, const char *path);

// Fails now, and not after minutes of work, if the disk lacks room.
nbk_status nbk_draft_reserve(nbk_draft *draft, uint64_t bytes);
nbk_status nbk_draft_write(nbk_draft *draft, uint64_t offset, const void *data, uint64_t bytes);
nbk_status nbk_draft_publish(nbk_draft *draft);

// Removes a draft that was not published.
void nbk_draft_close(nbk_draft *draft);

#endif  // CPP_IO_DRAFT_H
