// Every GGUF block type that loads, with its rows of tests/golden/types.gguf.
#ifndef TESTS_GGUF_BLOCK_TYPES_H
#define TESTS_GGUF_BLOCK_TYPES_H

#include <nibkern/io/model.h>

#include "tests/io/gguf_files.h"

// The first rows have ordinary scales, the next zero or tiny ones, and the last huge ones.
enum { COLUMNS = 256, ORDINARY_ROWS = 4, MODEST_ROWS = 7, GOLDEN_ROWS = 10 };

typedef struct block_type {
  const char *name;
  uint32_t id;
  int code_bits;       // In the file, rounded up.
  double loaded_bits;  // For each weight, as docs/gguf.md says.
  double packed_bits;  // On a GPU.
} block_type;

// Ends with one that has no name.
extern const block_type block_types[];
const block_type *block_type_named(const char *name);

typedef struct golden_rows {
  size_t row_bytes;
  uint8_t blocks[GOLDEN_ROWS][2 * COLUMNS];
  float values[GOLDEN_ROWS][COLUMNS];
  uint64_t checksum;  // Of the values of many random blocks.
} golden_rows;

void read_golden_rows(golden_rows *out, const block_type *type);

// Writes the file that is being built, and opens it.
nbk_model *finish_model(void);

typedef struct loaded_weight {
  nbk_quantized parts;
  nbk_tensor backing;
} loaded_weight;

nbk_status load_weight(loaded_weight *out, const nbk_model *model, const char *name, int64_t first,
                       int64_t count);

// Dequantizes a range as ggml does, with infinities.
void load_values(float *out, const nbk_model *model, const char *name, int64_t first,
                 int64_t count);

#endif  // TESTS_GGUF_BLOCK_TYPES_H
