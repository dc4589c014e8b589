#include "tests/io/gguf_files.h"

#include <limits.h>
#include <stdio.h>

#include "tests/support/files.h"

static uint8_t file[1 << 20];
static size_t length;

void gguf_add(const void *data, size_t bytes) {
  REQUIRE(bytes <= sizeof file - length, "the file is too long");
  for (size_t i = 0; i < bytes; ++i) file[length++] = data ? ((const uint8_t *)data)[i] : 0;
}

void gguf_add_u32(uint32_t value) { gguf_add(&value, sizeof value); }
void gguf_add_u64(uint64_t value) { gguf_add(&value, sizeof value); }

void gguf_start(uint64_t tensors, uint64_t keys) {
  length = 0;
  gguf_add("GGUF", 4);
  gguf_add_u32(3);
  gguf_add_u64(tensors);
  gguf_add_u64(keys);
}

static void add_string(const char *text) {
  gguf_add_u64(strlen(text));
  gguf_add(text, strlen(text));
}

void gguf_add_key(const char *name, uint32_t type) {
  add_string(name);
  gguf_add_u32(type);
}

void gguf_add_record(const char *name, uint32_t type, uint64_t offset, int rank,
                     const uint64_t *extents) {
  add_string(name);
  gguf_add_u32((uint32_t)rank);
  gguf_add(extents, sizeof *extents * (size_t)rank);
  gguf_add_u32(type);
  gguf_add_u64(offset);
}

void gguf_add_data(size_t alignment, const void *data, size_t bytes) {
  gguf_add(NULL, nbk_round_up(length, alignment) - length);
  gguf_add(data, bytes);
}

void gguf_write(const char *path) { test_write_file(path, file, length); }

nbk_status gguf_finish(nbk_gguf **out) {
  gguf_write("f");
  return nbk_gguf_open(out, "f");
}

const char *golden_path(const char *name) {
  static char path[2 * PATH_MAX];
  snprintf(path, sizeof path, "%s/tests/golden/%s", test_start_folder(), name);
  return path;
}
