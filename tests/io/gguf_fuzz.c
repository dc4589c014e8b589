// libFuzzer's target: each input as a GGUF file. Whatever is listed must be readable.
#include <stdlib.h>

#include "cpp/io/gguf_load.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

static void require_inside(const void *part, uint64_t part_bytes, const void *whole, size_t bytes) {
  const uintptr_t start = (uintptr_t)part - (uintptr_t)whole;
  if (start > bytes || part_bytes > bytes - start) abort();
}

static void check_key(const nbk_gguf_key *key, const uint8_t *data, size_t bytes) {
  if (key->dtype) {
    const uint64_t each = (uint64_t)nbk_dtype_bits(key->dtype) / 8;
    require_inside(key->values, (uint64_t)key->count * each, data, bytes);
    return;
  }
  const nbk_gguf_string *strings = key->values;
  for (int64_t i = 0; i < key->count; ++i)
    require_inside(strings[i].text, strings[i].bytes, data, bytes);
}

static void check_tensor(const nbk_gguf_record *record, int64_t first) {
  const nbk_gguf_entry *entry = &record->entry;
  nbk_quantized loaded;
  nbk_tensor backing = {0};
  const nbk_status status =
      nbk_gguf_load_record(&loaded, &backing, "fuzz", record, first, entry->shape[0] - first);
  if (first == 0 && status != NBK_OK && status != NBK_UNSUPPORTED) abort();
  if (status == NBK_OK && entry->dtype) {
    require_inside(loaded.codes.data, (uint64_t)nbk_view_bytes(&loaded.codes), entry->data,
                   entry->bytes);
  }
  nbk_tensor_destroy(&backing);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
  nbk_gguf_header header;
  if (nbk_gguf_read_header(&header, "fuzz", data, bytes) == NBK_OK) {
    for (int64_t i = 0; i < header.contents.key_count; ++i)
      check_key(&header.contents.keys[i], data, bytes);
    for (int64_t i = 0; i < header.contents.tensor_count; ++i) {
      const nbk_gguf_record *record = &header.records[i];
      require_inside(record->entry.data, record->entry.bytes, data, bytes);
      check_tensor(record, 0);
      check_tensor(record, record->entry.shape[0] / 2);
    }
  }
  nbk_gguf_free_header(&header);
  return 0;
}
