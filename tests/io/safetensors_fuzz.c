// libFuzzer's target: each input as a safetensors file, as a header with matching data, and as an
// index.
#include <stdlib.h>
#include <string.h>

#include "cpp/io/safetensors_header.h"
#include "cpp/io/safetensors_index.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

// What the reader accepts must lie inside the file and fill the rest of it.
static void read_file(const uint8_t *data, size_t bytes) {
  nbk_catalog catalog = {0};
  if (nbk_catalog_add_file(&catalog, "fuzz", data, bytes) == NBK_OK) {
    uint64_t used;
    memcpy(&used, data, sizeof used);
    used += sizeof used;
    for (int64_t i = 0; i < catalog.tensors.count; ++i) {
      const nbk_safetensors_entry *entry = &catalog.tensors.items[i].entry;
      if (entry->data != data + used || entry->bytes > bytes - used) abort();
      used += entry->bytes;
    }
    if (used != bytes) abort();
  }
  nbk_catalog_free(&catalog);
}

// A random first eight bytes are almost never a fitting length, so the text gets one.
static void read_as_header(const uint8_t *text, size_t bytes) {
  const uint64_t length = bytes;
  const size_t data_bytes = 4;
  uint8_t *file = calloc(sizeof length + bytes + data_bytes, 1);
  if (!file) return;
  memcpy(file, &length, sizeof length);
  memcpy(file + sizeof length, text, bytes);
  read_file(file, sizeof length + bytes + data_bytes);
  free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
  read_file(data, bytes);
  read_as_header(data, bytes);
  nbk_index index = {0};
  nbk_read_index(&index, "folder/index.json", &(nbk_mapping){.data = data, .bytes = bytes});
  nbk_index_free(&index);
  return 0;
}
