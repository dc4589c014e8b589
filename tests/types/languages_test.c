// C11 against C++17 on the CPU back end, and against device code on the GPU.
#include <stdlib.h>

#include "tests/support/backend.h"
#include "tests/support/expect.h"
#include "tests/types/probe.h"

TestSuite(languages, .init = test_require_backend);

enum { SEEDS = 2000, PACKINGS_WITHOUT_CUDA = 46, PACKINGS_WITH_CUDA = 64 };

static bool within(uint64_t a, uint64_t b, uint64_t ulps) {
  return nbk_max(a, b) - nbk_min(a, b) <= ulps;
}

Test(languages, give_the_same_results) {
  static probe_result others[SEEDS];
  probe_in_backend(others, SEEDS);
  cr_assert_eq(others[0].packings, test_on_gpu() ? PACKINGS_WITH_CUDA : PACKINGS_WITHOUT_CUDA);
  for (int seed = 0; seed < SEEDS; ++seed) {
    const probe_result *other = &others[seed];
    probe_result own;
    probe(&own, (uint64_t)seed);
    REQUIRE(own.wrong_packings == 0 && other->wrong_packings == 0, "seed %d: a packing is wrong",
            seed);
    for (int i = 0; i < PROBE_VALUES; ++i)
      REQUIRE(own.exact[i] == other->exact[i], "seed %d: value %d", seed, i);
    for (int i = 0; i < 4; ++i) {
      REQUIRE(
          within(nbk_f32_bits(own.pow_f32[i]), nbk_f32_bits(other->pow_f32[i]), NBK_POW_F32_ULPS) &&
              within(nbk_f64_bits(own.pow_f64[i]), nbk_f64_bits(other->pow_f64[i]),
                     NBK_POW_F64_ULPS),
          "seed %d: pow", seed);
    }
  }
}
