// A growing list of named things, tensors or metadata, that owns their text and shapes.
#ifndef CPP_IO_RECORDS_H
#define CPP_IO_RECORDS_H

#include <nibkern/io/safetensors.h>
#include <stddef.h>

typedef struct nbk_record {
  nbk_safetensors_entry entry;  // For metadata, `data` and `bytes` are the value.
  void *owned;
  uint64_t offset;  // Of a tensor, from the start of its file's data.
  int64_t order;    // How many records were added before it.
  int32_t file;
} nbk_record;

typedef struct nbk_records {
  nbk_record *items;
  int64_t count;
  int64_t capacity;
  int64_t added;
} nbk_records;

// Copies the name. `owned` then starts with `extra_bytes` for the caller. NULL when out of memory.
nbk_record *nbk_records_add(nbk_records *records, const char *name, size_t name_bytes,
                            size_t extra_bytes);

// Sorts the records from `first` on.
void nbk_records_sort(nbk_records *records, int64_t first,
                      int (*compare)(const nbk_record *, const nbk_record *));

// The order of names, then that of adding.
int nbk_by_name(const nbk_record *a, const nbk_record *b);
bool nbk_same_name(const nbk_record *a, const nbk_record *b);

// Sorts the records from `first` on by name, and of those with one name keeps the last added.
void nbk_records_keep_last(nbk_records *records, int64_t first);

// The first record of that name in a list sorted by name, or NULL.
nbk_record *nbk_records_find(const nbk_records *records, const char *name, size_t name_bytes);

void nbk_records_free(nbk_records *records);

#endif  // CPP_IO_RECORDS_H
