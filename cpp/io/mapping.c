#include "cpp/io/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <nibkern/types/arithmetic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// The kernel may map this much around the page that was asked for.
static const size_t fault_span = 2 << 20;

void nbk_set_system_error(const char *path, const char *action) {
  char buffer[128];
  nbk_set_error(path, "cannot %s: %s", action, strerror_r(errno, buffer, sizeof buffer));
}

bool nbk_starts_with(const uint8_t *data, size_t bytes, const char *prefix) {
  return bytes >= strlen(prefix) && memcmp(data, prefix, strlen(prefix)) == 0;
}

static nbk_status map_descriptor(nbk_mapping *out, const char *path, int descriptor) {
  struct stat about;
  if (fstat(descriptor, &about) != 0) return NBK_SYSTEM_FAILURE(path, "examine it");
  if (!S_ISREG(about.st_mode)) {
    return NBK_FAIL(NBK_IO_FAILURE, path, "it is not a regular file, so it cannot be mapped");
  }
  if (about.st_size == 0) return NBK_BAD(path, "the file is empty");
  void *data = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) return NBK_SYSTEM_FAILURE(path, "map it");
  *out = (nbk_mapping){data, (size_t)about.st_size, about.st_dev, about.st_ino};
  return NBK_OK;
}

nbk_status nbk_map(nbk_mapping *out, const char *path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return NBK_SYSTEM_FAILURE(path, "open it");
  const nbk_status status = map_descriptor(out, path, descriptor);
  close(descriptor);
  NBK_TRY(status);
  if (!nbk_starts_with(out->data, out->bytes, "version https://git-lfs")) return NBK_OK;
  nbk_unmap(out);
  return NBK_BAD(path, "this is a Git LFS pointer, not the file itself; run `git lfs pull`");
}

void nbk_unmap(nbk_mapping *mapping) {
  if (mapping->data) munmap((void *)mapping->data, mapping->bytes);
  *mapping = (nbk_mapping){0};
}

void nbk_evict(const nbk_mapping *mapping, const void *data, uint64_t bytes) {
  const size_t start = (uintptr_t)data - (uintptr_t)mapping->data;
  if (start >= mapping->bytes) return;
  const size_t stop = start + nbk_min(bytes, mapping->bytes - start);
  const size_t first = start - start % fault_span;
  const size_t end = nbk_min(nbk_round_up(stop, fault_span), mapping->bytes);
  madvise((void *)(mapping->data + first), end - first, MADV_DONTNEED);
}
