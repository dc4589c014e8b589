// Random weights of every scheme, on the back end and with a host copy of each part.
#ifndef TESTS_KERNELS_COMMON_WEIGHTS_H
#define TESTS_KERNELS_COMMON_WEIGHTS_H

#include "tests/support/elements.h"
#include "tests/support/placement.h"

// A format of 0 leaves that part out.
typedef struct weight_scheme {
  const char *name;
  nbk_dtype codes;  // 0 for a matrix in x's format.
  nbk_dtype scales;
  int64_t group[2];
  nbk_dtype zero_points;
  nbk_dtype offsets;
  nbk_dtype tensor_scale;
  bool divides;
  bool has_table;
  bool has_index;
  int32_t spare_groups;  // With an index: the columns are spread unevenly over so many more.
  bool is_packed;        // For a matrix in x's format, which is otherwise used in place.
  uint32_t pack_flags;
  bool is_f32;  // Instead of in x's format.
} weight_scheme;

// Ends with one that has no name.
extern const weight_scheme weight_schemes[];
const weight_scheme *weight_scheme_named(const char *name);
bool works_in_place(const weight_scheme *scheme);

enum { CODES, SCALES, ZERO_POINTS, OFFSETS, TENSOR_SCALE, GROUP_INDEX, TABLE, PARTS };

typedef struct test_weight {
  const weight_scheme *scheme;
  placement where;
  test_tensor parts[PARTS];  // Zeroed where absent.
  nbk_quantized source;      // On the back end.
  test_tensor buffer;        // Zeroed unless packed.
  nbk_weight weight;
} test_weight;

// Fills the host copies, so that a product with x near 1 is near 1. The values do not depend on
// `where`, nor the table and the group index on the seed.
void test_weight_init(test_weight *self, const weight_scheme *scheme, nbk_dtype x, int64_t rows,
                      int64_t columns, placement where, uint64_t seed);

// Uploads them, and makes `weight`, whose status it returns.
nbk_status test_weight_make(test_weight *self, bool in_place, const nbk_exec *exec);
void test_weight_destroy(test_weight *self);

// A copy of a packed buffer that is aligned alike. The original is overwritten.
nbk_tensor move_buffer(test_tensor *buffer);

int64_t group_of_row(const test_weight *self, int64_t row);
int64_t group_of_column(const test_weight *self, int64_t column);

#endif  // TESTS_KERNELS_COMMON_WEIGHTS_H
