#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "cpp/io/gguf_listing.h"
#include "cpp/io/gguf_load.h"
#include "cpp/io/gguf_split.h"

struct nbk_gguf {
  nbk_gguf_files files;
  nbk_gguf_listing listing;
};

static nbk_status open_model(const char *op, nbk_gguf **out, const char *path, bool as_stored) {
  NBK_REQUIRE_POINTER(op, out);
  *out = NULL;
  NBK_REQUIRE_POINTER(op, path);
  nbk_gguf *self = calloc(1, sizeof *self);
  if (!self) return NBK_NO_MEMORY(path);
  nbk_status status = nbk_gguf_read_files(&self->files, path);
  if (status == NBK_OK)
    status = nbk_gguf_join(&self->listing, self->files.headers, self->files.count, as_stored);
  if (status == NBK_OK) {
    *out = self;
  } else {
    nbk_gguf_close(self);
  }
  return status;
}

nbk_status nbk_gguf_open(nbk_gguf **out, const char *path) {
  return open_model(__func__, out, path, false);
}

nbk_status nbk_gguf_open_as_stored(nbk_gguf **out, const char *path) {
  return open_model(__func__, out, path, true);
}

void nbk_gguf_close(nbk_gguf *file) {
  if (!file) return;
  nbk_gguf_free_listing(&file->listing);
  nbk_gguf_free_files(&file->files);
  free(file);
}

const nbk_gguf_contents *nbk_gguf_list(const nbk_gguf *file) {
  static const nbk_gguf_contents nothing = {0};
  return file ? &file->listing.contents : &nothing;
}

nbk_status nbk_gguf_load(nbk_quantized *out, nbk_tensor *backing, const nbk_gguf *file,
                         int64_t index, int64_t first, int64_t count) {
  NBK_REQUIRE_POINTER(__func__, backing);
  *backing = (nbk_tensor){0};
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_REQUIRE_POINTER(__func__, file);
  const int64_t tensors = file->listing.contents.tensor_count;
  if (index < 0 || index >= tensors) {
    return NBK_FAIL(NBK_INVALID, __func__, "index is %" PRId64 ", but %s has %" PRId64 " tensors",
                    index, file->files.headers->path, tensors);
  }
  return nbk_gguf_load_record(out, backing, file->listing.records[index], first, count);
}

void nbk_gguf_evict(const nbk_gguf *file, const void *data, uint64_t bytes) {
  const nbk_mapping *mapping = file ? nbk_gguf_find_mapping(&file->files, data) : NULL;
  if (mapping) nbk_evict(mapping, data, bytes);
}

bool nbk_gguf_has_file(const nbk_gguf *file, const char *path) {
  struct stat about;
  if (!file || !path || stat(path, &about) != 0) return false;
  for (int64_t i = 0; i < file->files.count; ++i) {
    const nbk_mapping *mapping = &file->files.mappings[i];
    if (about.st_dev == mapping->device && about.st_ino == mapping->inode) return true;
  }
  return false;
}
