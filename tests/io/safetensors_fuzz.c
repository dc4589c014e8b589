// libFuzzer's target: each input as a safetensors file, as a header with matching data, as an
// index and as a config.
#include <stdlib.h>
#include <string.h>

#include "cpp/io/json.h"
#include "cpp/io/quant_method.h"
#include "cpp/io/safetensors_header.h"
#include "cpp/io/settings.h"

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

static json_t *parse_config(const void *text, size_t bytes) {
  nbk_json json;
  json_t *root = NULL;
  const nbk_mapping file = {.data = text, .bytes = bytes};
  if (nbk_json_start(&json, "fuzz", "config", &file, bytes) == NBK_OK) nbk_json_tree(&json, &root);
  return root;
}

// What is read must be written as text that reads back the same.
static void read_as_config(const uint8_t *data, size_t bytes) {
  json_t *root = parse_config(data, bytes);
  if (!root) return;
  char *text;
  FILE *stream = open_memstream(&text, &bytes);
  if (!stream || !nbk_config_write(stream, root) || fclose(stream) != 0) abort();
  json_t *again = parse_config(text, bytes);
  if (!json_equal(root, again)) abort();
  const char *const *method =
      NBK_WORDS("gptq", "awq", "auto-round", "fp8", "modelopt", "compressed-tensors");
  for (; *method; ++method) {
    const nbk_quant_config config = {.path = {"fuzz"}, .settings = root, .method = *method};
    nbk_read_schemes(&(nbk_schemes){0}, &config);
  }
  json_decref(again);
  json_decref(root);
  free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
  read_as_config(data, bytes);
  read_file(data, bytes);
  read_as_header(data, bytes);
  nbk_index index = {0};
  nbk_read_index(&index, "folder/index.json", &(nbk_mapping){.data = data, .bytes = bytes});
  nbk_index_free(&index);
  return 0;
}
