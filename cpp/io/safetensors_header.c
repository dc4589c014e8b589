#include "cpp/io/safetensors_header.h"

#include <inttypes.h>
#include <string.h>

#include "cpp/io/json.h"
#include "cpp/io/safetensors_format.h"

static nbk_status add_pair(nbk_catalog *catalog, const char *path, const json_t *key,
                           const json_t *value) {
  if (!json_is_string(value)) {
    return NBK_BAD(path, "the metadata \"%.200s\" is not a string", json_string_value(key));
  }
  const size_t bytes = json_string_length(value);
  nbk_record *record = nbk_records_add(&catalog->metadata, json_string_value(key),
                                       json_string_length(key), bytes + 1);
  if (!record) return NBK_NO_MEMORY(path);
  record->entry.data = memcpy(record->owned, json_string_value(value), bytes);
  record->entry.bytes = bytes;
  return NBK_OK;
}

static nbk_status read_pair(void *catalog, nbk_json *json, const json_t *key) {
  json_t *value;
  NBK_TRY(nbk_json_value(json, &value));
  const nbk_status status = add_pair(catalog, json->path, key, value);
  json_decref(value);
  return status;
}

static bool is_list_of_counts(const json_t *list) {
  bool valid = json_is_array(list);
  for (size_t i = 0; valid && i < json_array_size(list); ++i) {
    const json_t *item = json_array_get(list, i);
    valid = json_is_integer(item) && json_integer_value(item) >= 0;
  }
  return valid;
}

// A tensor's record. The safetensors library also takes it as a list, in this order.
enum { DTYPE, SHAPE, OFFSETS, FIELDS };

static nbk_status read_field(void *context, nbk_json *json, const json_t *key) {
  static const char *const names[FIELDS] = {"dtype", "shape", "data_offsets"};
  json_t **fields = context;
  for (int i = 0; i < FIELDS; ++i) {
    if (!nbk_json_is(key, names[i])) continue;
    if (fields[i])
      return NBK_BAD(json->path, "a tensor has a second %s, at byte %zu of the header", names[i],
                     json->at);
    return nbk_json_value(json, &fields[i]);
  }
  return nbk_json_skip(json);
}

static nbk_status read_fields(nbk_json *json, json_t **fields) {
  if (nbk_json_peek(json) == '{') return nbk_json_object(json, read_field, fields);
  json_t *list;
  NBK_TRY(nbk_json_value(json, &list));
  for (size_t i = 0; i < FIELDS && json_array_size(list) == FIELDS; ++i)
    fields[i] = json_incref(json_array_get(list, i));
  json_decref(list);
  return NBK_OK;
}

// The library takes {"F32": null} for "F32".
static const char *type_name(json_t *type) {
  if (json_object_size(type) == 1 && json_is_null(json_object_iter_value(json_object_iter(type))))
    return json_object_iter_key(json_object_iter(type));
  const char *name = json_string_value(type);
  return name && nbk_json_is(type, name) ? name : NULL;
}

static nbk_status add_tensor(nbk_catalog *catalog, const char *path, const json_t *key,
                             json_t *const *fields) {
  const char *name = json_string_value(key);
  const char *type = type_name(fields[DTYPE]);
  const json_t *shape = fields[SHAPE];
  const json_t *offsets = fields[OFFSETS];
  if (!type) return NBK_BAD(path, "tensor \"%.200s\" has no dtype string", name);
  if (!is_list_of_counts(shape)) {
    return NBK_BAD(path, "tensor \"%.200s\" has no shape of whole numbers from 0 up", name);
  }
  if (!is_list_of_counts(offsets) || json_array_size(offsets) != 2) {
    return NBK_BAD(path, "tensor \"%.200s\" has no data_offsets of two whole numbers from 0 up",
                   name);
  }
  const size_t rank = json_array_size(shape);
  nbk_record *record = nbk_records_add(&catalog->tensors, name, json_string_length(key),
                                       rank * sizeof(int64_t) + strlen(type) + 1);
  if (!record) return NBK_NO_MEMORY(path);
  int64_t *extents = record->owned;
  for (size_t i = 0; i < rank; ++i) extents[i] = json_integer_value(json_array_get(shape, i));
  record->entry.type = memcpy(extents + rank, type, strlen(type) + 1);
  record->entry.shape = extents;
  record->entry.rank = (int32_t)rank;
  record->offset = (uint64_t)json_integer_value(json_array_get(offsets, 0));
  record->entry.bytes = (uint64_t)json_integer_value(json_array_get(offsets, 1)) - record->offset;
  return NBK_OK;
}

// Until now `bytes` is what the offsets say.
static nbk_status check_size(const char *path, nbk_record *record) {
  const uint64_t stated = record->entry.bytes;
  NBK_TRY(nbk_safetensors_measure(path, NBK_BAD_FILE, &record->entry));
  if (stated == record->entry.bytes) return NBK_OK;
  return NBK_BAD(path,
                 "tensor \"%.200s\" needs %" PRIu64
                 " bytes for its shape and dtype, but its "
                 "data_offsets are [%" PRIu64 ", %" PRIu64 "]",
                 record->entry.name, record->entry.bytes, record->offset, record->offset + stated);
}

static nbk_status read_member(void *context, nbk_json *json, const json_t *key) {
  nbk_catalog *catalog = context;
  if (nbk_json_is(key, NBK_METADATA_KEY)) {
    if (nbk_json_peek(json) == 'n') return nbk_json_skip(json);  // null
    if (nbk_json_peek(json) != '{')
      return NBK_BAD(json->path, NBK_METADATA_KEY " is not an object");
    catalog->has_metadata = true;
    return nbk_json_object(json, read_pair, catalog);
  }
  json_t *fields[FIELDS] = {NULL};
  nbk_status status = read_fields(json, fields);
  if (status == NBK_OK) status = add_tensor(catalog, json->path, key, fields);
  for (int i = 0; i < FIELDS; ++i) json_decref(fields[i]);
  return status;
}

static int by_offset(const nbk_record *a, const nbk_record *b) {
  if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
  return (a->entry.bytes > b->entry.bytes) - (a->entry.bytes < b->entry.bytes);
}

// The tensors from `first` on must tile the data exactly.
static nbk_status place_tensors(nbk_records *tensors, int64_t first, const char *path,
                                const uint8_t *data, size_t bytes) {
  nbk_records_sort(tensors, first, by_offset);
  uint64_t end = 0;
  for (int64_t i = first; i < tensors->count; ++i) {
    nbk_record *record = &tensors->items[i];
    if (record->offset != end) {
      return NBK_BAD(path,
                     "tensor \"%.200s\" starts at data byte %" PRIu64
                     ", so it %s the data before "
                     "it, which ends at %" PRIu64,
                     record->entry.name, record->offset,
                     record->offset < end ? "overlaps" : "leaves a gap after", end);
    }
    end += record->entry.bytes;
    if (end <= bytes) record->entry.data = data + record->offset;
  }
  if (end == bytes) return NBK_OK;
  return NBK_BAD(path, "the file %s: its tensors take %" PRIu64 " bytes, and %zu follow the header",
                 end > bytes ? "is truncated" : "has extra bytes at its end", end, bytes);
}

// What a file that cannot be safetensors is instead, where its first bytes tell.
static const char *other_kind(const uint8_t *data, size_t bytes) {
  if (nbk_starts_with(data, bytes, "GGUF")) return "a GGUF file";
  if (nbk_starts_with(data, bytes, "PK\3\4")) return "a ZIP archive, such as torch.save writes";
  if (nbk_starts_with(data, bytes, "<!") || nbk_starts_with(data, bytes, "<html"))
    return "a web page";
  return NULL;
}

static nbk_status read_length(const char *path, const uint8_t *data, size_t bytes,
                              uint64_t *length) {
  if (bytes < NBK_LENGTH_BYTES) {
    return NBK_BAD(path, "the file is truncated: %zu bytes cannot hold a header's length", bytes);
  }
  memcpy(length, data, NBK_LENGTH_BYTES);
  if (*length > NBK_LONGEST_HEADER) {
    const char *kind = other_kind(data, bytes);
    if (kind) return NBK_BAD(path, "this is %s, not a safetensors file", kind);
    return NBK_FAIL(NBK_TOO_LARGE, path,
                    "the header's length is %" PRIu64
                    " bytes, over the limit of %d; is this a "
                    "safetensors file?",
                    *length, NBK_LONGEST_HEADER);
  }
  if (*length > bytes - NBK_LENGTH_BYTES) {
    return NBK_BAD(path,
                   "the file is truncated: its header takes %" PRIu64 " bytes, and %zu are there",
                   *length, bytes - NBK_LENGTH_BYTES);
  }
  return NBK_OK;
}

nbk_status nbk_catalog_add_file(nbk_catalog *catalog, const char *path, const uint8_t *data,
                                size_t bytes) {
  uint64_t length;
  NBK_TRY(read_length(path, data, bytes, &length));
  const int64_t first = catalog->tensors.count;
  nbk_json json = {path, "header", (const char *)data + NBK_LENGTH_BYTES, length, 0, false};
  NBK_TRY(nbk_json_document(&json, read_member, catalog));
  // As in the safetensors library, the last of a repeated name counts.
  nbk_records_keep_last(&catalog->tensors, first);
  for (int64_t i = first; i < catalog->tensors.count; ++i)
    NBK_TRY(check_size(path, &catalog->tensors.items[i]));
  const size_t start = NBK_LENGTH_BYTES + length;
  return place_tensors(&catalog->tensors, first, path, data + start, bytes - start);
}

void nbk_catalog_free(nbk_catalog *catalog) {
  nbk_records_free(&catalog->tensors);
  nbk_records_free(&catalog->metadata);
}
