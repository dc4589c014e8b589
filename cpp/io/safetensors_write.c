#include <inttypes.h>
#include <jansson.h>
#include <nibkern/types/arithmetic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpp/io/atomic_file.h"
#include "cpp/io/records.h"
#include "cpp/io/safetensors_format.h"

static const char op[] = "nbk_safetensors_create";

struct nbk_safetensors_writer {
  nbk_atomic_file file;
  nbk_records tensors;  // In the caller's order. `offset` and `entry.bytes` say what is still due.
  uint64_t data_start;
};

static uint64_t length_of(const char *text, uint64_t bytes) {
  return bytes > 0 ? bytes : strlen(text);
}

static nbk_status check_names_differ(nbk_records *records, const char *kind) {
  nbk_records_sort(records, 0, nbk_by_name);
  for (int64_t i = 1; i < records->count; ++i) {
    if (nbk_same_name(&records->items[i - 1], &records->items[i])) {
      return NBK_FAIL(NBK_INVALID, op, "the %s \"%.200s\" is given twice", kind,
                      records->items[i].entry.name);
    }
  }
  return NBK_OK;
}

static nbk_status add_tensor(nbk_safetensors_writer *self, const nbk_safetensors_entry *given) {
  if (!given->name || !given->type || given->rank < 0 || (given->rank > 0 && !given->shape)) {
    return NBK_FAIL(NBK_INVALID, op, "tensor %" PRId64 " lacks a name, type or shape",
                    self->tensors.count);
  }
  nbk_record *record =
      nbk_records_add(&self->tensors, given->name, length_of(given->name, given->name_bytes), 0);
  if (!record) return NBK_NO_MEMORY(op);
  if (record->entry.name_bytes == strlen(NBK_METADATA_KEY) &&
      strcmp(record->entry.name, NBK_METADATA_KEY) == 0) {
    return NBK_FAIL(NBK_INVALID, op, "a tensor cannot be named " NBK_METADATA_KEY);
  }
  record->entry.type = given->type;
  record->entry.shape = given->shape;
  record->entry.rank = given->rank;
  return nbk_safetensors_measure(self->file.path, NBK_INVALID, &record->entry);
}

// With the widest elements first, every tensor lies at its natural alignment.
static int by_width(const nbk_record *a, const nbk_record *b) {
  const int wider = nbk_safetensors_bits(b->entry.type) - nbk_safetensors_bits(a->entry.type);
  return wider != 0 ? wider : nbk_by_name(a, b);
}

static int by_order(const nbk_record *a, const nbk_record *b) {
  return (a->order > b->order) - (a->order < b->order);
}

static nbk_status print_string(FILE *header, const char *text, uint64_t bytes) {
  bytes = length_of(text, bytes);
  json_t *string = json_stringn(text, bytes);
  if (!string)
    return NBK_FAIL(NBK_INVALID, op, "\"%.*s\" is not UTF-8", (int)nbk_min(bytes, 200U), text);
  const int failed = json_dumpf(string, header, JSON_ENCODE_ANY);
  json_decref(string);
  return failed ? NBK_NO_MEMORY(op) : NBK_OK;
}

static nbk_status print_metadata(FILE *header, const nbk_safetensors_contents *contents,
                                 nbk_records *keys) {
  fputs("\"" NBK_METADATA_KEY "\":{", header);
  for (int64_t i = 0; i < contents->metadata_count; ++i) {
    const nbk_safetensors_pair *pair = &contents->metadata[i];
    if (!pair->key || !pair->value) {
      return NBK_FAIL(NBK_INVALID, op, "metadata %" PRId64 " lacks a key or value", i);
    }
    if (!nbk_records_add(keys, pair->key, length_of(pair->key, pair->key_bytes), 0))
      return NBK_NO_MEMORY(op);
    if (i > 0) fputc(',', header);
    NBK_TRY(print_string(header, pair->key, pair->key_bytes));
    fputc(':', header);
    NBK_TRY(print_string(header, pair->value, pair->value_bytes));
  }
  fputc('}', header);
  return check_names_differ(keys, "metadata key");
}

static nbk_status print_tensor(FILE *header, const nbk_record *record) {
  const nbk_safetensors_entry *entry = &record->entry;
  NBK_TRY(print_string(header, entry->name, entry->name_bytes));
  fprintf(header, ":{\"dtype\":\"%s\",\"shape\":[", entry->type);
  for (int32_t axis = 0; axis < entry->rank; ++axis) {
    fprintf(header, "%s%" PRId64, axis ? "," : "", entry->shape[axis]);
  }
  fprintf(header, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", record->offset,
          record->offset + entry->bytes);
  return NBK_OK;
}

// Also places each tensor, and sets *data_bytes.
static nbk_status print_header(FILE *header, nbk_records *tensors,
                               const nbk_safetensors_contents *contents, uint64_t *data_bytes) {
  fputc('{', header);
  if (contents->metadata) {
    nbk_records keys = {0};
    const nbk_status status = print_metadata(header, contents, &keys);
    nbk_records_free(&keys);
    NBK_TRY(status);
  }
  nbk_records_sort(tensors, 0, by_width);
  for (int64_t i = 0; i < tensors->count; ++i) {
    tensors->items[i].offset = *data_bytes;
    *data_bytes += tensors->items[i].entry.bytes;
    if (*data_bytes > INT64_MAX / 2)
      return NBK_FAIL(NBK_TOO_LARGE, op, "the file would be over 2^62 bytes");
    if (i > 0 || contents->metadata) fputc(',', header);
    NBK_TRY(print_tensor(header, &tensors->items[i]));
  }
  nbk_records_sort(tensors, 0, by_order);
  fputc('}', header);
  // Spaces up to a multiple of eight bytes align the data.
  fprintf(header, "%*s", (int)(-ftell(header) & 7), "");
  return ferror(header) ? NBK_NO_MEMORY(op) : NBK_OK;
}

static nbk_status write_header(nbk_safetensors_writer *self, const char *text, uint64_t length,
                               uint64_t data_bytes) {
  if (length > NBK_LONGEST_HEADER) {
    return NBK_FAIL(NBK_TOO_LARGE, self->file.path,
                    "its header would take %" PRIu64 " bytes, over the limit of %d", length,
                    NBK_LONGEST_HEADER);
  }
  self->data_start = NBK_LENGTH_BYTES + length;
  NBK_TRY(nbk_atomic_file_reserve(&self->file, self->data_start + data_bytes));
  NBK_TRY(nbk_atomic_file_write(&self->file, 0, &length, NBK_LENGTH_BYTES));
  return nbk_atomic_file_write(&self->file, NBK_LENGTH_BYTES, text, length);
}

static nbk_status start(nbk_safetensors_writer *self, const char *path,
                        const nbk_safetensors_contents *contents) {
  NBK_TRY(nbk_atomic_file_open(&self->file, path));
  for (int64_t i = 0; i < contents->tensor_count; ++i)
    NBK_TRY(add_tensor(self, &contents->tensors[i]));
  NBK_TRY(check_names_differ(&self->tensors, "tensor"));
  char *text = NULL;
  size_t length = 0;
  uint64_t data_bytes = 0;
  FILE *header = open_memstream(&text, &length);
  if (!header) return NBK_NO_MEMORY(op);
  nbk_status status = print_header(header, &self->tensors, contents, &data_bytes);
  if (fclose(header) != 0 && status == NBK_OK) status = NBK_NO_MEMORY(op);
  if (status == NBK_OK) status = write_header(self, text, length, data_bytes);
  free(text);
  return status;
}

nbk_status nbk_safetensors_create(nbk_safetensors_writer **out, const char *path,
                                  const nbk_safetensors_contents *contents) {
  NBK_REQUIRE_POINTER(op, out);
  *out = NULL;
  NBK_REQUIRE_POINTER(op, path);
  NBK_REQUIRE_POINTER(op, contents);
  if (contents->tensor_count < 0 || contents->metadata_count < 0) {
    return NBK_FAIL(NBK_INVALID, op, "contents has a negative count");
  }
  if (contents->tensor_count > 0) NBK_REQUIRE_POINTER(op, contents->tensors);
  if (contents->metadata_count > 0) NBK_REQUIRE_POINTER(op, contents->metadata);
  nbk_safetensors_writer *self = calloc(1, sizeof *self);
  if (!self) return NBK_NO_MEMORY(op);
  const nbk_status status = start(self, path, contents);
  if (status == NBK_OK) {
    *out = self;
  } else {
    nbk_safetensors_discard(self);
  }
  return status;
}

nbk_status nbk_safetensors_append(nbk_safetensors_writer *writer, int64_t index, const void *data,
                                  uint64_t bytes) {
  NBK_REQUIRE_POINTER(__func__, writer);
  if (bytes > 0) NBK_REQUIRE_POINTER(__func__, data);
  if (index < 0 || index >= writer->tensors.count) {
    return NBK_FAIL(NBK_INVALID, __func__,
                    "index is %" PRId64 ", and there are %" PRId64 " tensors", index,
                    writer->tensors.count);
  }
  nbk_record *due = &writer->tensors.items[index];
  if (bytes > due->entry.bytes) {
    return NBK_FAIL(NBK_INVALID, __func__,
                    "tensor \"%.200s\" has room for %" PRIu64 " more bytes, not %" PRIu64,
                    due->entry.name, due->entry.bytes, bytes);
  }
  NBK_TRY(nbk_atomic_file_write(&writer->file, writer->data_start + due->offset, data, bytes));
  due->offset += bytes;
  due->entry.bytes -= bytes;
  return NBK_OK;
}

static nbk_status check_whole(const char *function, const nbk_records *tensors) {
  for (int64_t i = 0; i < tensors->count; ++i) {
    const nbk_safetensors_entry *due = &tensors->items[i].entry;
    if (due->bytes > 0) {
      return NBK_FAIL(NBK_INVALID, function, "tensor \"%.200s\" still lacks %" PRIu64 " bytes",
                      due->name, due->bytes);
    }
  }
  return NBK_OK;
}

nbk_status nbk_safetensors_commit(nbk_safetensors_writer *writer) {
  NBK_REQUIRE_POINTER(__func__, writer);
  nbk_status status = check_whole(__func__, &writer->tensors);
  if (status == NBK_OK) status = nbk_atomic_file_commit(&writer->file);
  nbk_safetensors_discard(writer);
  return status;
}

void nbk_safetensors_discard(nbk_safetensors_writer *writer) {
  if (!writer) return;
  nbk_atomic_file_close(&writer->file);
  nbk_records_free(&writer->tensors);
  free(writer);
}
