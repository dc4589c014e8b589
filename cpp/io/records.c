#include "cpp/io/records.h"

#include <nibkern/types/arithmetic.h>
#include <stdlib.h>
#include <string.h>

nbk_record *nbk_records_add(nbk_records *records, const char *name, size_t name_bytes,
                            size_t extra_bytes) {
  if (records->count == records->capacity) {
    const int64_t capacity = records->capacity + records->capacity / 2 + 16;
    nbk_record *items = reallocarray(records->items, (size_t)capacity, sizeof *items);
    if (!items) return NULL;
    records->items = items;
    records->capacity = capacity;
  }
  char *owned = calloc(extra_bytes + name_bytes + 1, 1);
  if (!owned) return NULL;
  nbk_record *record = &records->items[records->count++];
  *record = (nbk_record){
      .entry = {.name = memcpy(owned + extra_bytes, name, name_bytes), .name_bytes = name_bytes},
      .owned = owned,
      .order = records->added++};
  return record;
}

static int compare_name(const nbk_record *record, const char *name, size_t name_bytes) {
  const size_t own_bytes = record->entry.name_bytes;
  const int order = memcmp(record->entry.name, name, nbk_min(own_bytes, name_bytes));
  return order != 0 ? order : (own_bytes > name_bytes) - (own_bytes < name_bytes);
}

bool nbk_same_name(const nbk_record *a, const nbk_record *b) {
  return compare_name(a, b->entry.name, b->entry.name_bytes) == 0;
}

int nbk_by_name(const nbk_record *a, const nbk_record *b) {
  const int order = compare_name(a, b->entry.name, b->entry.name_bytes);
  return order != 0 ? order : (a->order > b->order) - (a->order < b->order);
}

typedef int (*comparison)(const nbk_record *, const nbk_record *);

static int call(const void *a, const void *b, void *compare) {
  return (*(comparison *)compare)(a, b);
}

void nbk_records_sort(nbk_records *records, int64_t first, comparison compare) {
  if (records->count == first) return;
  qsort_r(records->items + first, (size_t)(records->count - first), sizeof(nbk_record), call,
          (void *)&compare);
}

void nbk_records_keep_last(nbk_records *records, int64_t first) {
  nbk_records_sort(records, first, nbk_by_name);
  int64_t kept = first;
  for (int64_t i = first; i < records->count; ++i) {
    const nbk_record *record = &records->items[i];
    if (i + 1 < records->count && nbk_same_name(record, record + 1)) {
      free(record->owned);
    } else {
      records->items[kept++] = *record;
    }
  }
  records->count = kept;
}

nbk_record *nbk_records_find(const nbk_records *records, const char *name, size_t name_bytes) {
  int64_t low = 0;
  for (int64_t high = records->count; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (compare_name(&records->items[middle], name, name_bytes) < 0) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (low == records->count || compare_name(&records->items[low], name, name_bytes) != 0)
    return NULL;
  return &records->items[low];
}

void nbk_records_free(nbk_records *records) {
  for (int64_t i = 0; i < records->count; ++i) free(records->items[i].owned);
  free(records->items);
  *records = (nbk_records){0};
}
