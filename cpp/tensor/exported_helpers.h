// The header-only functions that the library also exports, for languages that cannot inline C.
// Include it before any other header, in place of their usual static definitions.
//
// In C11 an inline function gets an external definition where it is also declared without `inline`.
#ifndef CPP_TENSOR_EXPORTED_HELPERS_H
#define CPP_TENSOR_EXPORTED_HELPERS_H

#include <nibkern/types/config.h>

// Those that are not listed below have no symbol, so they are inlined even without optimisation.
#undef NBK_INLINE
#define NBK_INLINE NBK_API inline __attribute__((always_inline))

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/parts.h>
#include <nibkern/tensor/tensor.h>
#include <nibkern/types/scalar.h>

// NOLINTBEGIN(readability-redundant-declaration)
NBK_API nbk_format nbk_format_of(nbk_dtype dtype);
NBK_API int32_t nbk_dtype_bits(nbk_dtype dtype);
NBK_API const char *nbk_dtype_name(nbk_dtype dtype);
NBK_API nbk_dtype nbk_dtype_from_name(const char *name);
NBK_API nbk_dtype nbk_int_dtype(int32_t bits, bool is_signed);
NBK_API nbk_dtype nbk_float_dtype(int32_t exponent_bits, int32_t mantissa_bits);
NBK_API bool nbk_is_narrow(nbk_format format);
NBK_API nbk_limits nbk_limits_of(nbk_format format);

NBK_API float nbk_decode(nbk_format format, uint32_t code);
NBK_API uint32_t nbk_encode(nbk_format format, float value, nbk_overflow overflow,
                            nbk_rounding rounding);
NBK_API uint64_t nbk_convert(nbk_format to, nbk_format from, uint64_t code, nbk_overflow overflow,
                             nbk_rounding rounding);

NBK_API nbk_device nbk_cpu(void);
NBK_API nbk_device nbk_cuda(int32_t index);
NBK_API nbk_device nbk_pinned(void);
NBK_API nbk_exec nbk_exec_on(void *stream);

NBK_API bool nbk_view_is_present(const nbk_view *view);
NBK_API nbk_view nbk_view_range(nbk_view view, int32_t axis, int64_t start, int64_t count);
NBK_API int64_t nbk_view_count(const nbk_view *view);
NBK_API int64_t nbk_view_bytes(const nbk_view *view);
NBK_API bool nbk_view_is_contiguous(const nbk_view *view);
NBK_API nbk_view *nbk_quantized_part(const nbk_quantized *quantized, int32_t index);
NBK_API nbk_tensor nbk_tensor_move(nbk_tensor *from);
// NOLINTEND(readability-redundant-declaration)

#endif  // CPP_TENSOR_EXPORTED_HELPERS_H
