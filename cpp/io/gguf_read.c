#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cpp/io/gguf_load.h"

struct nbk_gguf {
  nbk_mapping mapping;
  nbk_gguf_header header;
  char path[];
};

static nbk_status read_file(nbk_gguf *self) {
  const nbk_mapping *file = &self->mapping;
  NBK_TRY(nbk_map(&self->mapping, self->path));
  NBK_TRY(nbk_gguf_read_header(&self->header, self->path, file->data, file->bytes));
  nbk_evict(file, file->data, file->bytes);
  return NBK_OK;
}

nbk_status nbk_gguf_open(nbk_gguf **out, const char *path) {
  NBK_REQUIRE_POINTER(__func__, out);
  *out = NULL;
  NBK_REQUIRE_POINTER(__func__, path);
  nbk_gguf *self = calloc(1, sizeof *self + strlen(path) + 1);
  if (!self) return NBK_NO_MEMORY(path);
  memcpy(self->path, path, strlen(path) + 1);
  const nbk_status status = read_file(self);
  if (status == NBK_OK) {
    *out = self;
  } else {
    nbk_gguf_close(self);
  }
  return status;
}

void nbk_gguf_close(nbk_gguf *file) {
  if (!file) return;
  nbk_gguf_free_header(&file->header);
  nbk_unmap(&file->mapping);
  free(file);
}

const nbk_gguf_contents *nbk_gguf_list(const nbk_gguf *file) {
  static const nbk_gguf_contents nothing = {0};
  return file ? &file->header.contents : &nothing;
}

nbk_status nbk_gguf_load(nbk_quantized *out, nbk_tensor *backing, const nbk_gguf *file,
                         int64_t index, int64_t first, int64_t count) {
  NBK_REQUIRE_POINTER(__func__, backing);
  *backing = (nbk_tensor){0};
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_REQUIRE_POINTER(__func__, file);
  const int64_t tensors = file->header.contents.tensor_count;
  if (index < 0 || index >= tensors) {
    return NBK_FAIL(NBK_INVALID, __func__, "index is %" PRId64 ", but %s has %" PRId64 " tensors",
                    index, file->path, tensors);
  }
  return nbk_gguf_load_record(out, backing, file->path, &file->header.records[index], first, count);
}

void nbk_gguf_evict(const nbk_gguf *file, const void *data, uint64_t bytes) {
  if (file) nbk_evict(&file->mapping, data, bytes);
}

bool nbk_gguf_has_file(const nbk_gguf *file, const char *path) {
  struct stat about;
  return file && path && stat(path, &about) == 0 && about.st_dev == file->mapping.device &&
         about.st_ino == file->mapping.inode;
}
