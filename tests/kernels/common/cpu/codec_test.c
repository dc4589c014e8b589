// Both instruction sets' codecs against the oracle. The cast tests reach only the best one.
#include "cpp/kernels/common/cpu/codec.h"

#include "tests/support/expect.h"
#include "tests/support/oracle.h"

enum { COUNT = 4099 };

static void check(const nbk_cpu_codec *codec, nbk_encoding encoding) {
  const nbk_dtype dtype = encoding.dtype;
  const size_t size = (size_t)nbk_div_ceil(oracle_bits(dtype), 8);
  static uint32_t floats[COUNT];
  static uint32_t decoded[COUNT];
  static uint8_t codes[COUNT * 4];
  uint64_t random = 1;
  for (int i = 0; i < COUNT; ++i) floats[i] = (uint32_t)oracle_hard_code(NBK_F32, dtype, &random);
  codec->encode(encoding, codes, floats, COUNT);
  codec->decode(dtype, decoded, codes, COUNT);
  for (size_t i = 0; i < COUNT; ++i) {
    uint64_t code = 0;
    memcpy(&code, codes + i * size, size);
    const uint64_t right =
        oracle_code(dtype, oracle_value(NBK_F32, floats[i]), encoding.overflow, encoding.rounding);
    const uint64_t value = oracle_code(NBK_F32, oracle_value(dtype, code), NBK_OVERFLOW_DEFAULT,
                                       NBK_ROUND_NEAREST_EVEN);
    REQUIRE(oracle_same(dtype, code, right) && oracle_same(NBK_F32, decoded[i], value),
            "%s, overflow %d: input 0x%x", nbk_dtype_name(dtype), encoding.overflow, floats[i]);
  }
}

Test(cpu_codec, portable_and_best) {
  for (nbk_dtype dtype = 1; dtype < NBK_DTYPE_END; ++dtype) {
    for (nbk_overflow overflow = 0; overflow < 3 && nbk_is_narrow(nbk_format_of(dtype));
         ++overflow) {
      const nbk_encoding encoding = {dtype, overflow, overflow == NBK_OVERFLOW_SATURATE};
      check(nbk_cpu_codec_portable(), encoding);
      check(nbk_cpu_codec_best(), encoding);
    }
  }
}
