// A file mapped for reading.
#ifndef CPP_IO_MAPPING_H
#define CPP_IO_MAPPING_H

#include <stddef.h>

#include "cpp/tensor/error.h"

// Messages about a file start with its path, where the rest of the library names the function.
#define NBK_BAD(path, ...) NBK_FAIL(NBK_BAD_FILE, path, __VA_ARGS__)
#define NBK_NO_MEMORY(path) NBK_FAIL(NBK_OUT_OF_MEMORY, path, "the host is out of memory")

// Words errno as "<path>: cannot <action>: <reason>".
#define NBK_SYSTEM_FAILURE(path, action) \
  (nbk_set_system_error(path, action), (nbk_status)NBK_IO_FAILURE)
void nbk_set_system_error(const char *path, const char *action);

typedef struct nbk_mapping {
  const uint8_t *data;
  size_t bytes;
  uint64_t device;
  uint64_t inode;
} nbk_mapping;

// Refuses anything but a regular file with contents of its own: a Git LFS pointer has none.
nbk_status nbk_map(nbk_mapping *out, const char *path);
void nbk_unmap(nbk_mapping *mapping);

// Drops the resident pages around a range, if it starts inside the mapping.
void nbk_evict(const nbk_mapping *mapping, const void *data, uint64_t bytes);

bool nbk_starts_with(const uint8_t *data, size_t bytes, const char *prefix);

#endif  // CPP_IO_MAPPING_H
