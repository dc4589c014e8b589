// The fills against cuRAND itself.
#include "tests/kernels/convert/fill/call.h"
#include "tests/kernels/convert/fill/device/curand_stream.h"
#include "tests/support/tolerances.h"

TestSuite(fill_curand, .init = test_require_backend);

enum { COUNT = 4099 };

static void compare(uint64_t seed, uint64_t offset) {
  nbk_tensor drawn;
  REQUIRE_OK(nbk_tensor_create(&drawn, NBK_U32, test_device(), 2, (int64_t[]){2, COUNT}, NULL));
  draw_from_curand(drawn.view.data, (float *)drawn.view.data + COUNT, COUNT, seed, offset);
  nbk_tensor theirs = copy_to_host(&drawn.view);
  nbk_tensor words = fill_on_backend((fill_recipe){BITS, NBK_U32, 0, 0}, COUNT, seed, offset);
  nbk_tensor normals = fill_on_backend((fill_recipe){NORMAL, NBK_F32, 0, 1}, COUNT, seed, offset);
  cr_expect(memcmp(words.view.data, theirs.view.data, COUNT * sizeof(uint32_t)) == 0);
  for (int i = 0; i < COUNT; ++i) {
    const float ours = ((const float *)normals.view.data)[i];
    const float right = ((const float *)theirs.view.data)[COUNT + i];
    REQUIRE(fabsf(ours - right) <= NORMAL_AGAINST_CURAND, "normal %d is %.9g, not %.9g", i, ours,
            right);
  }
  nbk_tensor_destroy(&normals);
  nbk_tensor_destroy(&words);
  nbk_tensor_destroy(&theirs);
  nbk_tensor_destroy(&drawn);
}

Test(fill_curand, same_stream_and_normals) {
  static const uint64_t offsets[] = {0, 1, 2, 3, 4, (UINT64_C(4) << 32) - 1001, UINT64_MAX - 1000};
  for (int i = 0; i < COUNT_OF(offsets); ++i) {
    compare(1234, offsets[i]);
    compare(0xFEDCBA9876543210, offsets[i]);
  }
}
