// The rotation that the other tests expect is the matrix of cache.h.
#include "tests/kernels/attention/kv_cache/caches.h"

enum { LARGEST_HEAD = 192 };

Test(cache, hadamard_oracle_is_sylvesters_matrix) {
  const int cases[][2] = {{8, 8}, {72, 8}, {80, 16}, {96, 32}, {128, 64}, {LARGEST_HEAD, 64}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    const int size = cases[i][0];
    const int block = cases[i][1];
    for (int column = 0; column < size; ++column) {
      float values[LARGEST_HEAD] = {0};
      values[column] = 1;
      nbk_view head;
      REQUIRE_OK(nbk_view_init(&head, values, NBK_F32, nbk_cpu(), 2, (int64_t[]){1, size}, NULL));
      test_cache_rotate(&head);
      for (int row = 0; row < size; ++row) {
        const double sign = __builtin_parity((unsigned)(row & column & (block - 1))) ? -1 : 1;
        const float wanted = row / block == column / block ? (float)(sign / sqrt(block)) : 0;
        REQUIRE(values[row] == wanted, "[%d, %d] of %d is %g", row, column, size, values[row]);
      }
    }
  }
}
