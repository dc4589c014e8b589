// An atomic write: the file takes its path, by a rename, only once it is whole.
//
// Where the file system allows, it has no name until then, so that not even a killed process
// leaves one behind. Elsewhere it is a hidden file beside its destination.
#ifndef CPP_IO_ATOMIC_FILE_H
#define CPP_IO_ATOMIC_FILE_H

#include <limits.h>

#include "cpp/io/mapping.h"

typedef struct nbk_atomic_file {
  char path[PATH_MAX];
  const char *name;      // The last part of `path`.
  char hidden_name[64];  // Empty while the file has no name.
  int folder;
  int file;
} nbk_atomic_file;

// Close the file afterwards, whether or not this succeeds.
nbk_status nbk_atomic_file_open(nbk_atomic_file *self, const char *path);

// Fails now, and not after minutes of work, if the disk lacks room.
nbk_status nbk_atomic_file_reserve(nbk_atomic_file *self, uint64_t bytes);
nbk_status nbk_atomic_file_write(nbk_atomic_file *self, uint64_t offset, const void *data,
                                 uint64_t bytes);
nbk_status nbk_atomic_file_commit(nbk_atomic_file *self);

// Removes a file that was not committed.
void nbk_atomic_file_close(nbk_atomic_file *self);

#endif  // CPP_IO_ATOMIC_FILE_H
