#include "cpp/io/gguf_split.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <nibkern/types/scalar.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SUFFIX_FORMAT "-%05" PRId64 "-of-%05" PRId64 ".gguf"

static const char suffix_pattern[] = "-#####-of-#####.gguf";
enum { SUFFIX_BYTES = sizeof suffix_pattern - 1 };

// Part `number` of `count`, from 1. A whole model is part 1 of 1.
typedef struct place {
  int64_t number;
  int64_t count;
} place;

static place place_by_name(const char *path) {
  const place whole = {1, 1};
  if (strlen(path) < SUFFIX_BYTES) return whole;
  const char *suffix = path + strlen(path) - SUFFIX_BYTES;
  for (int i = 0; i < SUFFIX_BYTES; ++i) {
    const char wanted = suffix_pattern[i];
    if (wanted == '#' ? !isdigit((unsigned char)suffix[i]) : suffix[i] != wanted) return whole;
  }
  const place named = {strtol(suffix + strlen("-"), NULL, 10),
                       strtol(suffix + strlen("-#####-of-"), NULL, 10)};
  return named.count > 1 ? named : whole;
}

// Leaves `out` alone if there is no such key.
static nbk_status read_count(int64_t *out, const nbk_gguf_header *header, const char *name) {
  const nbk_gguf_key *key = nbk_gguf_find_key(header, name);
  if (!key) return NBK_OK;
  const nbk_format format = nbk_format_of(key->dtype);
  if (key->dtype && key->rank == 0 && format.kind != NBK_KIND_FLOAT) {
    uint64_t bits = 0;
    memcpy(&bits, key->values, (size_t)format.bits / 8);
    bits = nbk_decode_wide(format, bits);
    *out = (int64_t)bits;
    if (bits <= INT32_MAX) return NBK_OK;
  }
  return NBK_BAD(header->path, "%s is not one integer from 0 to 2^31 - 1", name);
}

// The name is all that leads to the other parts, so it must agree with the keys.
static nbk_status check_place(const nbk_gguf_header *header) {
  const place named = place_by_name(header->path);
  int64_t index = 0;
  int64_t count = 0;
  NBK_TRY(read_count(&count, header, "split.count"));
  // llama.cpp leaves a count of 0 in a file that it has merged.
  if (count <= 1) {
    if (named.count == 1) return NBK_OK;
    return NBK_BAD(header->path,
                   "it is named as part %" PRId64 " of %" PRId64
                   ", but its keys say that it is a whole model; if it is one, rename it",
                   named.number, named.count);
  }
  NBK_TRY(read_count(&index, header, "split.no"));
  if (index >= count) {
    return NBK_BAD(header->path, "split.no is %" PRId64 ", but split.count is %" PRId64, index,
                   count);
  }
  if (named.number == index + 1 && named.count == count) return NBK_OK;
  return NBK_BAD(header->path,
                 "its keys say that it is part %" PRId64 " of %" PRId64
                 ", so its name must end in " SUFFIX_FORMAT
                 "; it was renamed, or is from another model",
                 index + 1, count, index + 1, count);
}

static nbk_status reserve(nbk_gguf_files *files, const char *path, int64_t count) {
  files->headers = calloc((size_t)count, sizeof *files->headers);
  files->mappings = calloc((size_t)count, sizeof *files->mappings);
  return files->headers && files->mappings ? NBK_OK : NBK_NO_MEMORY(path);
}

static nbk_status add_file(nbk_gguf_files *files, uint64_t *allocated, const char *path) {
  nbk_gguf_header *header = &files->headers[files->count];
  nbk_mapping *mapping = &files->mappings[files->count++];
  NBK_TRY(nbk_map(mapping, path));
  NBK_TRY(nbk_gguf_read_header(header, allocated, path, mapping->data, mapping->bytes));
  nbk_evict(mapping, mapping->data, mapping->bytes);
  return check_place(header);
}

static nbk_status check_total(const nbk_gguf_files *files) {
  int64_t held = 0;
  for (int64_t i = 0; i < files->count; ++i) held += files->headers[i].record_count;
  int64_t total = held;
  NBK_TRY(read_count(&total, &files->headers[0], "split.tensors.count"));
  for (int64_t i = 1; i < files->count; ++i) {
    int64_t own = total;
    NBK_TRY(read_count(&own, &files->headers[i], "split.tensors.count"));
    if (own == total) continue;
    return NBK_BAD(files->headers[i].path,
                   "it is part of a model of %" PRId64 " tensors, but %s of one of %" PRId64, own,
                   files->headers[0].path, total);
  }
  if (held == total) return NBK_OK;
  return NBK_BAD(files->headers[0].path,
                 "the model has %" PRId64
                 " tensors, but the parts from this one to %s hold %" PRId64
                 "; they are not all from one split",
                 total, files->headers[files->count - 1].path, held);
}

static int address_order(const void *a, const void *b) {
  const uintptr_t first = (uintptr_t)((const nbk_mapping *)a)->data;
  const uintptr_t second = (uintptr_t)((const nbk_mapping *)b)->data;
  return (first > second) - (first < second);
}

static nbk_status read_parts(nbk_gguf_files *out, const char *path, int64_t count) {
  uint64_t allocated = 0;
  NBK_TRY(reserve(out, path, count));
  for (int64_t number = 1; number <= count; ++number) {
    char part[PATH_MAX];  // As long as `path`, which has been opened.
    snprintf(part, sizeof part, "%.*s" SUFFIX_FORMAT, (int)(strlen(path) - SUFFIX_BYTES), path,
             number, count);
    const nbk_status status = add_file(out, &allocated, part);
    if (status == NBK_OK) continue;
    return NBK_FAIL(status, path, "the model is split into %" PRId64 " parts: %s", count,
                    nbk_last_error());
  }
  qsort(out->mappings, (size_t)count, sizeof *out->mappings, address_order);
  return check_total(out);
}

nbk_status nbk_gguf_read_files(nbk_gguf_files *out, const char *path) {
  uint64_t allocated = 0;
  *out = (nbk_gguf_files){0};
  NBK_TRY(reserve(out, path, 1));
  NBK_TRY(add_file(out, &allocated, path));
  const int64_t count = place_by_name(path).count;
  if (count == 1) return NBK_OK;
  nbk_gguf_free_files(out);
  return read_parts(out, path, count);
}

void nbk_gguf_free_files(nbk_gguf_files *files) {
  for (int64_t i = 0; i < files->count; ++i) {
    nbk_gguf_free_header(&files->headers[i]);
    nbk_unmap(&files->mappings[i]);
  }
  free(files->headers);
  free(files->mappings);
  *files = (nbk_gguf_files){0};
}

static int byte_order(const void *byte, const void *element) {
  const nbk_mapping *mapping = element;
  if ((uintptr_t)byte < (uintptr_t)mapping->data) return -1;
  return (uintptr_t)byte - (uintptr_t)mapping->data >= mapping->bytes;
}

const nbk_mapping *nbk_gguf_find_mapping(const nbk_gguf_files *files, const void *data) {
  if (!data) return NULL;
  return bsearch(data, files->mappings, (size_t)files->count, sizeof(nbk_mapping), byte_order);
}
