#include "cpp/kernels/common/cpu/codec.h"
#include "cpp/kernels/common/cpu/codec_loops.h"

static void decode(nbk_dtype dtype, void *floats, const void *codes, int64_t count) {
  nbk_decode_loops(dtype, floats, codes, count);
}

static void encode(nbk_encoding encoding, void *codes, const void *floats, int64_t count) {
  nbk_encode_loops(encoding, codes, floats, count);
}

const nbk_cpu_codec *nbk_cpu_codec_portable(void) {
  static const nbk_cpu_codec portable = {.decode = decode, .encode = encode};
  return &portable;
}

void nbk_cpu_decode_wide(nbk_dtype dtype, uint64_t *values, const void *codes, int64_t count) {
  const nbk_format format = nbk_format_of(dtype);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = nbk_decode_wide(format, nbk_get_code(codes, i, format.bits));
  }
}

void nbk_cpu_encode_wide(nbk_encoding encoding, void *codes, nbk_kind kind, const uint64_t *values,
                         int64_t count) {
  const nbk_format format = nbk_format_of(encoding.dtype);
  for (int64_t i = 0; i < count; ++i) {
    nbk_set_code(codes, i, format.bits,
                 nbk_encode_wide(format, kind, values[i], encoding.overflow, encoding.rounding));
  }
}
