// Reads and writes safetensors files. These functions allocate and block. docs/files.md lists the
// limits.
#ifndef NIBKERN_IO_SAFETENSORS_H
#define NIBKERN_IO_SAFETENSORS_H

#include <nibkern/tensor/view.h>

NBK_BEGIN_C

// The three structs are frozen. Text is UTF-8 and has a length, because JSON can hold a NUL; the
// reader also ends each with one, and for the writer a length of 0 means up to the first NUL.
typedef struct nbk_safetensors_entry {
  const char *name;
  uint64_t name_bytes;
  const char *type;  // As in the file: "BF16", "F8_E4M3", "BOOL"...
  const int64_t *shape;
  int32_t rank;  // May exceed NBK_MAX_RANK.
  // The reader fills the rest, and the writer derives it.
  nbk_dtype dtype;  // NBK_DTYPE_NONE for BOOL and C64.
  int64_t count;
  uint64_t bytes;
  const void *data;  // Read-only, with no particular alignment.
} nbk_safetensors_entry;

typedef struct nbk_safetensors_pair {
  const char *key;
  uint64_t key_bytes;
  const char *value;
  uint64_t value_bytes;
} nbk_safetensors_pair;

typedef struct nbk_safetensors_contents {
  const nbk_safetensors_entry *tensors;
  int64_t tensor_count;
  const nbk_safetensors_pair *metadata;  // NULL if there is no __metadata__, not even an empty one.
  int64_t metadata_count;
} nbk_safetensors_contents;

// The file's name for a format, or NULL if it has none (tf32, and integers below 8 bits).
NBK_API const char *nbk_safetensors_type(nbk_dtype dtype);

// An open checkpoint. Any number of threads may read one.
typedef struct nbk_safetensors nbk_safetensors;

// Maps and checks a .safetensors file, the .json index of a sharded model, or a folder that holds
// one model. As with any mapping, the files must not shrink while they are open.
NBK_API nbk_status nbk_safetensors_open(nbk_safetensors **out, const char *path);

// Ends every pointer and view that came from it. NULL is allowed.
NBK_API void nbk_safetensors_close(nbk_safetensors *checkpoint);

// Tensors and metadata of all shards, each sorted by name.
NBK_API const nbk_safetensors_contents *nbk_safetensors_list(const nbk_safetensors *checkpoint);

// A read-only view of one tensor whose name has no NUL. BOOL reads as NBK_U8, and C64 as NBK_F32
// with a last axis of 2.
NBK_API nbk_status nbk_safetensors_view(nbk_view *out, const nbk_safetensors *checkpoint,
                                        const char *name);

// Gives back the memory that reading this range made resident. The data stays readable.
NBK_API void nbk_safetensors_evict(const nbk_safetensors *checkpoint, const void *data,
                                   uint64_t bytes);

// A file being written. Its path keeps what it held until nbk_safetensors_commit succeeds.
typedef struct nbk_safetensors_writer nbk_safetensors_writer;

// Starts a file with these names, types, shapes and metadata, and reserves its space.
NBK_API nbk_status nbk_safetensors_create(nbk_safetensors_writer **out, const char *path,
                                          const nbk_safetensors_contents *contents);

// Adds the next bytes of contents->tensors[index], from host memory. Tensors may go in any order.
NBK_API nbk_status nbk_safetensors_append(nbk_safetensors_writer *writer, int64_t index,
                                          const void *data, uint64_t bytes);

// Checks that every tensor is whole, flushes the file to disk and puts it in place, atomically.
// Frees the writer whether or not it succeeds.
NBK_API nbk_status nbk_safetensors_commit(nbk_safetensors_writer *writer);

// Frees the writer and leaves no file behind. NULL is allowed.
NBK_API void nbk_safetensors_discard(nbk_safetensors_writer *writer);

NBK_END_C

#endif  // NIBKERN_IO_SAFETENSORS_H
