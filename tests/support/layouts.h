// The pairs of layouts that every element-by-element op is tested on.
#ifndef TESTS_SUPPORT_LAYOUTS_H
#define TESTS_SUPPORT_LAYOUTS_H

#include "tests/support/harness.h"

typedef struct test_layouts {
  const char *name;
  test_layout out;
  test_layout in;
  bool needs_whole_bytes;  // Whether `out` is no layout for a sub-byte output.
} test_layouts;

// Ends with an entry that has no name.
extern const test_layouts test_layout_battery[];

// Up to five axes, in any order, sliced, reversed or broadcast. The output suits `out_bits`.
test_layouts test_random_layouts(int32_t out_bits, uint64_t *random);

#endif  // TESTS_SUPPORT_LAYOUTS_H
