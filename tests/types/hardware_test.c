#include "tests/types/hardware.h"

#include "tests/support/backend.h"
#include "tests/support/expect.h"

TestSuite(large_hardware, .init = test_require_backend);

Test(large_hardware, equals_the_portable_codec_on_every_input) {
#define ITEM(ID) NBK_##ID,
  const nbk_dtype dtypes[] = {HARDWARE_FORMATS(ITEM)};
  for (int i = 0; i < COUNT_OF(dtypes); ++i) {
    for (nbk_overflow overflow = NBK_OVERFLOW_DEFAULT; overflow <= NBK_OVERFLOW_NONFINITE;
         ++overflow) {
      const sweep_result result = sweep_all_inputs(dtypes[i], overflow);
      cr_expect(result.checked == 1ULL << 32 && result.wrong == 0,
                "%s, overflow %d: %llu wrong in %llu", nbk_dtype_name(dtypes[i]), overflow,
                result.wrong, result.checked);
    }
  }
}
