// One fill as the harness takes it, and as plain calls.
#ifndef TESTS_KERNELS_CONVERT_FILL_CALL_H
#define TESTS_KERNELS_CONVERT_FILL_CALL_H

#include "tests/kernels/convert/fill/oracle.h"
#include "tests/support/harness.h"

// It points into itself, so it must not move. Set `options` after fill_call_init.
typedef struct fill_call {
  test_call call;
  fill_recipe recipe;
  nbk_fill_options options;
  test_tensor out;
  test_tensor device_offset;
} fill_call;

void fill_call_init(fill_call *self, fill_recipe recipe, test_layout layout, const char *name);
void fill_call_destroy(fill_call *self);

// Gives the call an offset on the device, which is new in each run and replay.
void fill_call_add_device_offset(fill_call *self, int32_t byte_shift);

// Parameters that suit the format, and whose values are not all alike.
fill_recipe usual_recipe(fill_kind kind, nbk_dtype dtype);

nbk_status run_recipe(const fill_recipe *recipe, const nbk_exec *exec, const nbk_view *out,
                      const nbk_fill_options *options);

// Fills a flat tensor on the back end, and returns a copy in host memory.
nbk_tensor fill_on_backend(fill_recipe recipe, int64_t count, uint64_t seed, uint64_t offset);

nbk_tensor copy_to_host(const nbk_view *view);

#endif  // TESTS_KERNELS_CONVERT_FILL_CALL_H
