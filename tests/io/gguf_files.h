// Builds GGUF files field by field, so that a test can get any one of them wrong.
#ifndef TESTS_IO_GGUF_FILES_H
#define TESTS_IO_GGUF_FILES_H

#include "cpp/io/gguf.h"

#include "tests/support/expect.h"

enum {
  GGML_F32 = 0,
  GGML_Q4_0 = 2,
  GGML_Q2_K = 10,
  GGML_Q8_K = 15,
  GGML_I8 = 24,
  GGML_I32 = 26,
  GGML_MXFP4 = 39
};
enum { VALUE_U8 = 0, VALUE_U32 = 4, VALUE_STRING = 8, VALUE_ARRAY = 9, VALUE_U64 = 10 };

// Each test is a process, and builds one file at a time.
void gguf_start(uint64_t tensors, uint64_t keys);
void gguf_add(const void *data, size_t bytes);
void gguf_add_u32(uint32_t value);
void gguf_add_u64(uint64_t value);
void gguf_add_key(const char *name, uint32_t type);

// Extents go in the file's order, fastest first.
void gguf_add_record(const char *name, uint32_t type, uint64_t offset, int rank,
                     const uint64_t *extents);
#define ADD_RECORD(name, type, offset, ...)                                  \
  gguf_add_record(name, type, offset, COUNT_OF(((uint64_t[]){__VA_ARGS__})), \
                  (uint64_t[]){__VA_ARGS__})

// Pads to the alignment, then adds the data, or zeros if it is NULL.
void gguf_add_data(size_t alignment, const void *data, size_t bytes);

void gguf_write(const char *path);

// Writes the file as "f", and opens it.
nbk_status gguf_finish(nbk_gguf **out);

// The path of a file in tests/golden, until the next call.
const char *golden_path(const char *name);

#endif  // TESTS_IO_GGUF_FILES_H
