// Reads GGUF files, for nbk_model. docs/gguf.md lists the limits.
#ifndef CPP_IO_GGUF_H
#define CPP_IO_GGUF_H

#include <nibkern/tensor/quantized.h>
#include <nibkern/tensor/tensor.h>

NBK_BEGIN_C

typedef struct nbk_gguf_entry {
  const char *name;
  const char *type;  // As ggml names it: "F16", "Q4_K", "IQ2_XS"... or "type 99" if it is unknown.
  int64_t shape[4];  // Row-major, which is the reverse of the file's order.
  int32_t rank;      // 1 to 4.
  nbk_dtype dtype;   // NBK_DTYPE_NONE unless the tensor is plain numbers.
  int64_t count;
  uint64_t bytes;    // 0 if the type is unknown.
  const void *data;  // As stored: each index of the first axis takes an equal share, in order.
  // Optional. An unlisted tensor that multiplies this one, whose `dtype` is then NBK_DTYPE_NONE.
  const struct nbk_gguf_entry *scale;
} nbk_gguf_entry;

// Not ended by a NUL.
typedef struct nbk_gguf_string {
  const char *text;
  uint64_t bytes;
} nbk_gguf_string;

typedef struct nbk_gguf_key {
  const char *name;
  const char *type;  // Of each value: "UINT8" to "INT64", "FLOAT32", "FLOAT64", "BOOL" or "STRING".
  nbk_dtype dtype;   // NBK_U8 for BOOL, and NBK_DTYPE_NONE for STRING.
  int32_t rank;      // 0 for one value, 1 for an array.
  int64_t count;
  const void *values;  // Numbers with no particular alignment, or an array of nbk_gguf_string.
} nbk_gguf_key;

typedef struct nbk_gguf_contents {
  const nbk_gguf_entry *tensors;
  int64_t tensor_count;
  const nbk_gguf_key *keys;
  int64_t key_count;
} nbk_gguf_contents;

// An open file, with the other parts of a split model. Any number of threads may read one.
typedef struct nbk_gguf nbk_gguf;

// Maps and checks a file, and the other parts if it is one of several. As with any mapping, they
// must not shrink while they are open. A weight's scale is listed as part of that weight.
nbk_status nbk_gguf_open(nbk_gguf **out, const char *path);

// The same, but scales are tensors of their own, and only its blocks decide a tensor's values.
nbk_status nbk_gguf_open_as_stored(nbk_gguf **out, const char *path);

// Ends every pointer that came from it, and every view but those of a `backing`. NULL is allowed.
void nbk_gguf_close(nbk_gguf *file);

// Tensors and keys, each sorted by name. The split.* keys are left out.
const nbk_gguf_contents *nbk_gguf_list(const nbk_gguf *file);

// Gives `count` indices of the first axis of tensors[index], from `first`, as host views.
//
// Blocks are rearranged into `backing`, as contiguous views that nbk_dequantize turns into ggml's
// own values, times the tensor's scale if it has one. If such a tensor has rank 1, the range must
// be whole blocks; multiples of 256 always are. An unknown type or scale is NBK_UNSUPPORTED.
//
// A tensor with a `dtype` is out->codes alone, a read-only view of the file with no scales.
//
// The caller destroys `backing`. What it held is overwritten; if it is not needed it is zeroed.
nbk_status nbk_gguf_load(nbk_quantized *out, nbk_tensor *backing, const nbk_gguf *file,
                         int64_t index, int64_t first, int64_t count);

// Gives back the memory that reading this range of an entry's data made resident. The data stays
// readable.
void nbk_gguf_evict(const nbk_gguf *file, const void *data, uint64_t bytes);

// Whether `path` is, or links to, this file or another part of its model.
bool nbk_gguf_has_file(const nbk_gguf *file, const char *path);

NBK_END_C

#endif  // CPP_IO_GGUF_H
