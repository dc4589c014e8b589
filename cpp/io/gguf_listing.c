#include "cpp/io/gguf_listing.h"

#include <stdlib.h>
#include <string.h>

#include "cpp/io/gguf_scales.h"

typedef struct stored_key {
  const nbk_gguf_key *key;
  const nbk_gguf_header *header;
} stored_key;

static int key_order(const void *a, const void *b) {
  const stored_key *first = a;
  const stored_key *second = b;
  const int order = strcmp(first->key->name, second->key->name);
  return order ? order : (first->header > second->header) - (first->header < second->header);
}

static bool same_value(const nbk_gguf_key *a, const nbk_gguf_key *b) {
  if (a->dtype != b->dtype || a->count != b->count) return false;
  if (a->dtype)
    return memcmp(a->values, b->values, (size_t)(a->count * nbk_dtype_bits(a->dtype) / 8)) == 0;
  const nbk_gguf_string *first = a->values;
  const nbk_gguf_string *second = b->values;
  for (int64_t i = 0; i < a->count; ++i) {
    if (first[i].bytes != second[i].bytes) return false;
    if (memcmp(first[i].text, second[i].text, first[i].bytes) != 0) return false;
  }
  return true;
}

// Keys about the split mean nothing once the parts are joined. Each part has its own alignment.
static nbk_status merge_keys(nbk_gguf_key *out, int64_t *kept, stored_key *keys, size_t count) {
  qsort(keys, count, sizeof *keys, key_order);
  for (size_t i = 0; i < count; ++i) {
    const nbk_gguf_key *key = keys[i].key;
    if (strncmp(key->name, "split.", strlen("split.")) == 0) continue;
    if (i == 0 || strcmp(key->name, keys[i - 1].key->name) != 0) {
      out[(*kept)++] = *key;
    } else if (!same_value(key, keys[i - 1].key) && strcmp(key->name, "general.alignment") != 0) {
      return NBK_BAD(
          keys[i].header->path,
          "key \"%.200s\" has another value in %s, so they are parts of different models",
          key->name, keys[i - 1].header->path);
    }
  }
  return NBK_OK;
}

static nbk_status join_keys(nbk_gguf_contents *out, const nbk_gguf_header *headers, int64_t count) {
  size_t total = 0;
  for (int64_t i = 0; i < count; ++i) total += (size_t)headers[i].key_count;
  nbk_gguf_key *merged = calloc(total + 1, sizeof *merged);
  out->keys = merged;
  stored_key *keys = merged ? calloc(total + 1, sizeof *keys) : NULL;
  if (!keys) return NBK_NO_MEMORY(headers->path);
  stored_key *next = keys;
  for (const nbk_gguf_header *header = headers; header < headers + count; ++header) {
    for (int64_t i = 0; i < header->key_count; ++i)
      *next++ = (stored_key){&header->keys[i], header};
  }
  const nbk_status status = merge_keys(merged, &out->key_count, keys, total);
  free(keys);
  return status;
}

// The parts' paths sort in their order.
static int record_order(const void *a, const void *b) {
  const nbk_gguf_record *first = *(nbk_gguf_record *const *)a;
  const nbk_gguf_record *second = *(nbk_gguf_record *const *)b;
  const int order = strcmp(first->entry.name, second->entry.name);
  return order ? order : strcmp(first->path, second->path);
}

static nbk_status join_records(nbk_gguf_listing *out, nbk_gguf_header *headers, int64_t count) {
  size_t total = 0;
  for (int64_t i = 0; i < count; ++i) total += (size_t)headers[i].record_count;
  nbk_gguf_record **records = out->records = calloc(total + 1, sizeof(nbk_gguf_record *));
  if (!records) return NBK_NO_MEMORY(headers->path);
  for (nbk_gguf_header *header = headers; header < headers + count; ++header) {
    for (int64_t i = 0; i < header->record_count; ++i)
      records[out->contents.tensor_count++] = &header->records[i];
  }
  qsort(records, total, sizeof(nbk_gguf_record *), record_order);
  for (size_t i = 1; i < total; ++i) {
    if (strcmp(records[i - 1]->entry.name, records[i]->entry.name) != 0) continue;
    if (records[i - 1]->path == records[i]->path)
      return NBK_BAD(records[i]->path, "tensor \"%.200s\" appears twice", records[i]->entry.name);
    return NBK_BAD(records[i]->path, "tensor \"%.200s\" is also in %s", records[i]->entry.name,
                   records[i - 1]->path);
  }
  return NBK_OK;
}

// Such weights are right only for inputs that were transformed likewise.
static nbk_status check_unrotated(const nbk_gguf_contents *contents, const char *path) {
  for (int64_t i = 0; i < contents->key_count; ++i) {
    if (!strstr(contents->keys[i].name, "hadamard")) continue;
    return NBK_FAIL(NBK_UNSUPPORTED, path,
                    "key \"%.200s\" says that the weights are rotated, which cannot be undone here",
                    contents->keys[i].name);
  }
  return NBK_OK;
}

nbk_status nbk_gguf_join(nbk_gguf_listing *out, nbk_gguf_header *headers, int64_t count,
                         bool as_stored) {
  *out = (nbk_gguf_listing){0};
  nbk_gguf_contents *contents = &out->contents;
  NBK_TRY(join_keys(contents, headers, count));
  NBK_TRY(join_records(out, headers, count));
  if (!as_stored) {
    NBK_TRY(check_unrotated(contents, headers->path));
    contents->tensor_count = nbk_gguf_attach_scales(out->records, contents->tensor_count);
  }
  nbk_gguf_entry *entries = calloc((size_t)contents->tensor_count + 1, sizeof *entries);
  if (!entries) return NBK_NO_MEMORY(headers->path);
  for (int64_t i = 0; i < contents->tensor_count; ++i) entries[i] = out->records[i]->entry;
  contents->tensors = entries;
  return NBK_OK;
}

void nbk_gguf_free_listing(nbk_gguf_listing *listing) {
  free((void *)listing->contents.keys);
  free((void *)listing->contents.tensors);
  free(listing->records);
}
