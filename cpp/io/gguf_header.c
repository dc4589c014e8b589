#include "cpp/io/gguf_header.h"

#include <inttypes.h>
#include <nibkern/types/arithmetic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TYPE_STRING = 8, TYPE_ARRAY = 9, DEFAULT_ALIGNMENT = 32, LONGEST_NAME = 65535 };

// The least that each takes in the file, with empty text and one byte of value.
enum { STRING_BYTES = 8, KEY_BYTES = STRING_BYTES + 5, RECORD_BYTES = STRING_BYTES + 16 };

// A model with a million tokens and as many merges needs an eighth of this.
static const uint64_t memory_limit = 256 << 20;

static const struct {
  const char *name;
  nbk_dtype dtype;
} value_types[] = {
    {"UINT8", NBK_U8},    {"INT8", NBK_I8},   {"UINT16", NBK_U16},  {"INT16", NBK_I16},
    {"UINT32", NBK_U32},  {"INT32", NBK_I32}, {"FLOAT32", NBK_F32}, {"BOOL", NBK_U8},
    {"STRING", 0},        {"ARRAY", 0},       {"UINT64", NBK_U64},  {"INT64", NBK_I64},
    {"FLOAT64", NBK_F64},
};

typedef struct nbk_gguf_piece {
  struct nbk_gguf_piece *next;
  uint64_t data[];
} piece;

typedef struct parser {
  nbk_gguf_header *header;
  const char *path;
  const uint8_t *data;
  size_t bytes;
  size_t at;
  uint64_t *allocated;
  char place[256];  // What is being read, for messages.
} parser;

// Refuses a count that the rest of the file cannot hold, before anything is allocated for it.
static nbk_status expect(const parser *self, uint64_t count, uint64_t bytes_each) {
  if (count <= (self->bytes - self->at) / bytes_each) return NBK_OK;
  return NBK_BAD(self->path, "the file is truncated or corrupt: it ends at byte %zu, inside %s",
                 self->bytes, self->place);
}

static nbk_status take(parser *self, const void **out, uint64_t count, uint64_t bytes_each) {
  NBK_TRY(expect(self, count, bytes_each));
  *out = self->data + self->at;
  self->at += count * bytes_each;
  return NBK_OK;
}

static nbk_status read_number(parser *self, void *out, size_t bytes) {
  const void *stored;
  NBK_TRY(take(self, &stored, 1, bytes));
  memcpy(out, stored, bytes);
  return NBK_OK;
}

static nbk_status read_string(parser *self, nbk_gguf_string *out) {
  const void *text;
  NBK_TRY(read_number(self, &out->bytes, sizeof out->bytes));
  NBK_TRY(take(self, &text, out->bytes, 1));
  out->text = text;
  return NBK_OK;
}

// Zeroed memory that lives as long as the header.
static nbk_status allocate(parser *self, void **out, uint64_t count, size_t bytes_each) {
  *self->allocated += sizeof(piece) + nbk_min(count, memory_limit) * bytes_each;
  if (*self->allocated > memory_limit) {
    return NBK_FAIL(NBK_TOO_LARGE, self->path,
                    "with %s, listing the file would take over %" PRIu64 " MiB", self->place,
                    memory_limit >> 20);
  }
  piece *added = calloc(1, sizeof *added + count * bytes_each);
  if (!added) return NBK_NO_MEMORY(self->path);
  added->next = self->header->owned;
  self->header->owned = added;
  *out = added->data;
  return NBK_OK;
}

static nbk_status read_name(parser *self, const char **out, const char *kind, int64_t index) {
  snprintf(self->place, sizeof self->place, "the name of %s %" PRId64, kind, index);
  nbk_gguf_string name;
  NBK_TRY(read_string(self, &name));
  if (name.bytes > LONGEST_NAME) {
    return NBK_BAD(self->path, "%s has %" PRIu64 " bytes, and the limit is %d", self->place,
                   name.bytes, LONGEST_NAME);
  }
  if (memchr(name.text, 0, name.bytes)) return NBK_BAD(self->path, "%s has a NUL", self->place);
  void *copy;
  NBK_TRY(allocate(self, &copy, name.bytes + 1, 1));
  *out = memcpy(copy, name.text, name.bytes);
  snprintf(self->place, sizeof self->place, "%s \"%.200s\"", kind, *out);
  return NBK_OK;
}

static nbk_status read_strings(parser *self, const void **out, uint64_t count) {
  void *strings;
  NBK_TRY(expect(self, count, STRING_BYTES));
  NBK_TRY(allocate(self, &strings, count, sizeof(nbk_gguf_string)));
  for (uint64_t i = 0; i < count; ++i) NBK_TRY(read_string(self, (nbk_gguf_string *)strings + i));
  *out = strings;
  return NBK_OK;
}

static nbk_status read_key(parser *self, nbk_gguf_key *key, int64_t index) {
  uint32_t type;
  uint64_t count = 1;
  NBK_TRY(read_name(self, &key->name, "key", index));
  NBK_TRY(read_number(self, &type, sizeof type));
  if (type == TYPE_ARRAY) {
    key->rank = 1;
    NBK_TRY(read_number(self, &type, sizeof type));
    NBK_TRY(read_number(self, &count, sizeof count));
  }
  if (type == TYPE_ARRAY)
    return NBK_FAIL(NBK_UNSUPPORTED, self->path, "%s is an array of arrays", self->place);
  if (type >= sizeof value_types / sizeof *value_types)
    return NBK_BAD(self->path, "%s has the unknown value type %" PRIu32, self->place, type);
  key->type = value_types[type].name;
  key->dtype = value_types[type].dtype;
  key->count = (int64_t)count;
  if (type == TYPE_STRING) return read_strings(self, &key->values, count);
  return take(self, &key->values, count, (uint64_t)nbk_dtype_bits(key->dtype) / 8);
}

static int key_order(const void *a, const void *b) {
  return strcmp(((const nbk_gguf_key *)a)->name, ((const nbk_gguf_key *)b)->name);
}

static nbk_status read_keys(parser *self, uint64_t count) {
  snprintf(self->place, sizeof self->place, "its %" PRIu64 " keys", count);
  void *memory;
  NBK_TRY(expect(self, count, KEY_BYTES));
  NBK_TRY(allocate(self, &memory, count, sizeof(nbk_gguf_key)));
  nbk_gguf_key *keys = memory;
  for (uint64_t i = 0; i < count; ++i) NBK_TRY(read_key(self, &keys[i], (int64_t)i));
  qsort(keys, count, sizeof *keys, key_order);
  for (uint64_t i = 1; i < count; ++i) {
    if (key_order(&keys[i - 1], &keys[i]) == 0)
      return NBK_BAD(self->path, "key \"%.200s\" appears twice", keys[i].name);
  }
  self->header->keys = keys;
  self->header->key_count = (int64_t)count;
  return NBK_OK;
}

const nbk_gguf_key *nbk_gguf_find_key(const nbk_gguf_header *header, const char *name) {
  return bsearch(&(nbk_gguf_key){.name = name}, header->keys, (size_t)header->key_count,
                 sizeof(nbk_gguf_key), key_order);
}

static nbk_status find_alignment(const parser *self, uint32_t *alignment) {
  const nbk_gguf_key *key = nbk_gguf_find_key(self->header, "general.alignment");
  *alignment = DEFAULT_ALIGNMENT;
  if (!key) return NBK_OK;
  if (key->dtype != NBK_U32 || key->rank != 0)
    return NBK_BAD(self->path, "general.alignment is not one UINT32");
  memcpy(alignment, key->values, sizeof *alignment);
  if (__builtin_popcount(*alignment) == 1) return NBK_OK;
  return NBK_BAD(self->path, "general.alignment is %" PRIu32 ", not a power of two", *alignment);
}

static nbk_status read_shape(parser *self, nbk_gguf_entry *entry) {
  uint32_t rank;
  NBK_TRY(read_number(self, &rank, sizeof rank));
  if (rank > sizeof entry->shape / sizeof *entry->shape)
    return NBK_BAD(self->path, "%s has rank %" PRIu32 ", and the limit is 4", self->place, rank);
  // To ggml, a tensor with no extents is a vector of one element.
  entry->rank = nbk_max((int32_t)rank, 1);
  entry->shape[0] = entry->count = 1;
  uint64_t room = NBK_MAX_ELEMENTS;  // An extent of 0 does not excuse the others.
  for (int32_t axis = (int32_t)rank - 1; axis >= 0; --axis) {
    uint64_t extent;
    NBK_TRY(read_number(self, &extent, sizeof extent));
    if (extent > room) {
      return NBK_FAIL(NBK_TOO_LARGE, self->path, "the extents of %s multiply to over 2^56",
                      self->place);
    }
    if (extent > 0) room /= extent;
    entry->shape[axis] = (int64_t)extent;
    entry->count *= entry->shape[axis];
  }
  return NBK_OK;
}

static nbk_status read_type(parser *self, nbk_gguf_record *record) {
  nbk_gguf_entry *entry = &record->entry;
  uint32_t id;
  NBK_TRY(read_number(self, &id, sizeof id));
  const nbk_gguf_type *type = record->type = nbk_gguf_find_type(id);
  if (!type) {
    const size_t bytes = sizeof "type 4294967295";
    void *name;
    NBK_TRY(allocate(self, &name, bytes, 1));
    snprintf(name, bytes, "type %" PRIu32, id);
    entry->type = name;
    return NBK_OK;
  }
  const int64_t width = entry->shape[entry->rank - 1];
  if (width % type->block_elements != 0) {
    return NBK_BAD(self->path, "%s has rows of %" PRId64 " elements, but a %s block holds %d",
                   self->place, width, type->name, type->block_elements);
  }
  entry->type = type->name;
  entry->dtype = type->dtype;
  entry->bytes = (uint64_t)(entry->count / type->block_elements * type->block_bytes);
  return NBK_OK;
}

static nbk_status read_records(parser *self, uint64_t count) {
  snprintf(self->place, sizeof self->place, "its list of %" PRIu64 " tensors", count);
  void *memory;
  NBK_TRY(expect(self, count, RECORD_BYTES));
  NBK_TRY(allocate(self, &memory, count, sizeof(nbk_gguf_record)));
  self->header->records = memory;
  self->header->record_count = (int64_t)count;
  for (uint64_t i = 0; i < count; ++i) {
    nbk_gguf_record *record = &self->header->records[i];
    record->path = self->header->path;
    NBK_TRY(read_name(self, &record->entry.name, "tensor", (int64_t)i));
    NBK_TRY(read_shape(self, &record->entry));
    NBK_TRY(read_type(self, record));
    NBK_TRY(read_number(self, &record->offset, sizeof record->offset));
  }
  return NBK_OK;
}

static int offset_order(const void *a, const void *b) {
  const uint64_t first = ((const nbk_gguf_record *)a)->offset;
  const uint64_t second = ((const nbk_gguf_record *)b)->offset;
  return (first > second) - (first < second);
}

static nbk_status place_data(parser *self, uint64_t count) {
  uint32_t alignment;
  NBK_TRY(find_alignment(self, &alignment));
  // A file with no data may lack the padding before it.
  const size_t start = nbk_min(nbk_round_up(self->at, (size_t)alignment), self->bytes);
  const size_t room = self->bytes - start;
  qsort(self->header->records, count, sizeof(nbk_gguf_record), offset_order);
  const nbk_gguf_record *previous = NULL;
  for (uint64_t i = 0; i < count; ++i) {
    nbk_gguf_record *record = &self->header->records[i];
    nbk_gguf_entry *entry = &record->entry;
    if (record->offset % alignment != 0) {
      return NBK_BAD(self->path,
                     "tensor \"%.200s\" has offset %" PRIu64 ", but the alignment is %" PRIu32,
                     entry->name, record->offset, alignment);
    }
    if (record->offset > room || entry->bytes > room - record->offset) {
      return NBK_BAD(self->path,
                     "the file is truncated: tensor \"%.200s\" takes %" PRIu64
                     " bytes at offset %" PRIu64 ", and there are %zu bytes of data",
                     entry->name, entry->bytes, record->offset, room);
    }
    entry->data = self->data + start + record->offset;
    if (entry->bytes == 0) continue;
    if (previous && record->offset < previous->offset + previous->entry.bytes) {
      return NBK_BAD(self->path, "tensors \"%.200s\" and \"%.200s\" overlap", previous->entry.name,
                     entry->name);
    }
    previous = record;
  }
  return NBK_OK;
}

static nbk_status read_version(parser *self) {
  if (!nbk_starts_with(self->data, self->bytes, "GGUF"))
    return NBK_BAD(self->path, "this is not a GGUF file: it does not start with \"GGUF\"");
  self->at = strlen("GGUF");
  uint32_t version;
  NBK_TRY(read_number(self, &version, sizeof version));
  // Version 3 only added big-endian files, which have no mark but this number's byte order.
  if (version == 2 || version == 3) return NBK_OK;
  if (__builtin_bswap32(version) == 3)
    return NBK_FAIL(NBK_UNSUPPORTED, self->path, "the file is big-endian");
  return NBK_FAIL(NBK_UNSUPPORTED, self->path, "the GGUF version is %" PRIu32 ", not 2 or 3",
                  version);
}

nbk_status nbk_gguf_read_header(nbk_gguf_header *out, uint64_t *allocated, const char *path,
                                const uint8_t *data, size_t bytes) {
  *out = (nbk_gguf_header){0};
  parser self = {.header = out,
                 .path = path,
                 .data = data,
                 .bytes = bytes,
                 .allocated = allocated,
                 .place = "its header"};
  void *copy;
  NBK_TRY(allocate(&self, &copy, strlen(path) + 1, 1));
  out->path = memcpy(copy, path, strlen(path) + 1);
  uint64_t tensor_count;
  uint64_t key_count;
  NBK_TRY(read_version(&self));
  NBK_TRY(read_number(&self, &tensor_count, sizeof tensor_count));
  NBK_TRY(read_number(&self, &key_count, sizeof key_count));
  NBK_TRY(read_keys(&self, key_count));
  NBK_TRY(read_records(&self, tensor_count));
  return place_data(&self, tensor_count);
}

void nbk_gguf_free_header(nbk_gguf_header *header) {
  for (piece *next; header->owned; header->owned = next) {
    next = header->owned->next;
    free(header->owned);
  }
}
