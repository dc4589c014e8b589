// libFuzzer's target: each input as a GGUF file, or as two parts if "GGUF" comes again. Whatever is
// listed must be readable.
#include <nibkern/tensor/parts.h>
#include <stdlib.h>

#include "cpp/io/gguf_listing.h"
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
      nbk_gguf_load_record(&loaded, &backing, record, first, entry->shape[0] - first);
  if (first == 0 && status != NBK_OK && status != NBK_UNSUPPORTED) abort();
  if (status == NBK_OK && entry->dtype) {
    require_inside(loaded.codes.data, (uint64_t)nbk_view_bytes(&loaded.codes), entry->data,
                   entry->bytes);
  }
  for (int32_t i = 0; status == NBK_OK && backing.storage && i < NBK_QUANTIZED_PARTS; ++i) {
    const nbk_view *part = nbk_quantized_part(&loaded, i);
    if (!part->dtype) continue;
    require_inside(part->data, (uint64_t)nbk_view_bytes(part), backing.view.data,
                   (size_t)backing.view.shape[0]);
  }
  nbk_tensor_destroy(&backing);
}

static void check_model(nbk_gguf_header *headers, int64_t count, const uint8_t *data,
                        size_t bytes) {
  nbk_gguf_listing listing;
  if (nbk_gguf_join(&listing, headers, count, false) == NBK_OK) {
    for (int64_t i = 0; i < listing.contents.key_count; ++i)
      check_key(&listing.contents.keys[i], data, bytes);
    for (int64_t i = 0; i < listing.contents.tensor_count; ++i) {
      const nbk_gguf_record *record = listing.records[i];
      require_inside(record->entry.data, record->entry.bytes, data, bytes);
      check_tensor(record, 0);
      check_tensor(record, record->entry.shape[0] / 2);
    }
  }
  nbk_gguf_free_listing(&listing);
}

static size_t first_part_bytes(const uint8_t *data, size_t bytes) {
  for (size_t at = 1; at < bytes; ++at) {
    if (data[at] == 'G' && nbk_starts_with(data + at, bytes - at, "GGUF")) return at;
  }
  return bytes;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
  const size_t cut = first_part_bytes(data, bytes);
  nbk_gguf_header headers[2] = {0};
  uint64_t allocated = 0;
  nbk_status status = nbk_gguf_read_header(&headers[0], &allocated, "1", data, cut);
  if (status == NBK_OK && cut < bytes)
    status = nbk_gguf_read_header(&headers[1], &allocated, "2", data + cut, bytes - cut);
  if (status == NBK_OK) check_model(headers, cut < bytes ? 2 : 1, data, bytes);
  for (int i = 0; i < 2; ++i) nbk_gguf_free_header(&headers[i]);
  return 0;
}
