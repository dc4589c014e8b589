// Packed elements to and from float, in one spelling for C (_Generic) and C++ (overloads):
//
//   nbk_f32x4 values = nbk_to_float(packed);     float for one lane, else nbk_f32x2, x4 or x8
//   nbk_from_float(&packed, values);             with NBK_OVERFLOW_DEFAULT
//   nbk_from_float_with(&packed, values, NBK_OVERFLOW_SATURATE);
//
// `packed` is one of these. Any other type is a compile error, and so are values that are not
// float.
// - nbk_<format>x<lanes>: f16, bf16, the four fp8 formats, i8, u8, i4 or u4, in 1, 2, 4 or 8 lanes
// - uint16_t and uint32_t: 1 and 2 lanes of f16
// - float, nbk_f32x2, nbk_f32x4 and nbk_f32x8: unchanged
// In CUDA code, or after CUDA's own headers, also:
// - uint2 and uint4: 4 and 8 lanes of f16
// - float2, float4, char2, char4, uchar2 and uchar4
// - __half, __nv_bfloat16, __nv_fp8_e4m3, __nv_fp8_e5m2 and their vectors (C++ only)
//
// Lane 0 is in the lowest bits. NBK_LANES(T) and NBK_ELEMENT_DTYPE(T) are constants.
#ifndef NIBKERN_TYPES_PACKED_H
#define NIBKERN_TYPES_PACKED_H

#include <nibkern/types/vector.h>
#include <nibkern/types/words.h>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#endif

typedef float nbk_floats1_;
typedef nbk_f32x2 nbk_floats2_;
typedef nbk_f32x4 nbk_floats4_;
typedef nbk_f32x8 nbk_floats8_;

#define NBK_STRUCT_(name, ...) \
  typedef struct name {        \
    __VA_ARGS__;               \
  } name;
#define NBK_STRUCTS_(format, One, Two, Four) \
  NBK_STRUCT_(nbk_##format##x1, One bits)    \
  NBK_STRUCT_(nbk_##format##x2, Two bits)    \
  NBK_STRUCT_(nbk_##format##x4, Four bits)
#define NBK_STRUCTS_16_(format)                      \
  NBK_STRUCTS_(format, uint16_t, uint32_t, uint64_t) \
  NBK_STRUCT_(nbk_##format##x8, NBK_ALIGNAS(16) uint64_t bits[2])
#define NBK_STRUCTS_8_(format) \
  NBK_STRUCTS_(format, uint8_t, uint16_t, uint32_t) NBK_STRUCT_(nbk_##format##x8, uint64_t bits)
#define NBK_STRUCTS_4_(format) \
  NBK_STRUCTS_(format, uint8_t, uint8_t, uint16_t) NBK_STRUCT_(nbk_##format##x8, uint32_t bits)
NBK_STRUCTS_16_(f16)
NBK_STRUCTS_16_(bf16)
NBK_STRUCTS_8_(f8_e4m3)
NBK_STRUCTS_8_(f8_e5m2)
NBK_STRUCTS_8_(f8_e4m3fnuz)
NBK_STRUCTS_8_(f8_e5m2fnuz)
NBK_STRUCTS_8_(i8)
NBK_STRUCTS_8_(u8)
NBK_STRUCTS_4_(i4)
NBK_STRUCTS_4_(u4)

// Lists of X(type, dtype, lanes).
#define NBK_LANES_OF_(X, format, dtype) \
  X(nbk_##format##x1, dtype, 1)         \
  X(nbk_##format##x2, dtype, 2) X(nbk_##format##x4, dtype, 4) X(nbk_##format##x8, dtype, 8)
// clang-format off
#define NBK_OWN_PACKINGS_(X)                                                                       \
  NBK_LANES_OF_(X, f16, NBK_F16)                 NBK_LANES_OF_(X, bf16, NBK_BF16)                  \
  NBK_LANES_OF_(X, f8_e4m3, NBK_F8_E4M3)         NBK_LANES_OF_(X, f8_e5m2, NBK_F8_E5M2)            \
  NBK_LANES_OF_(X, f8_e4m3fnuz, NBK_F8_E4M3FNUZ) NBK_LANES_OF_(X, f8_e5m2fnuz, NBK_F8_E5M2FNUZ)    \
  NBK_LANES_OF_(X, i8, NBK_I8)                   NBK_LANES_OF_(X, u8, NBK_U8)                      \
  NBK_LANES_OF_(X, i4, NBK_I4)                   NBK_LANES_OF_(X, u4, NBK_U4)                      \
  X(float, NBK_F32, 1) X(nbk_f32x2, NBK_F32, 2) X(nbk_f32x4, NBK_F32, 4) X(nbk_f32x8, NBK_F32, 8)

#if defined(__VECTOR_TYPES_H__) || defined(__HIPCC__)
#define NBK_CUDA_VECTOR_PACKINGS_(X)                                                      \
  X(uint2, NBK_F16, 4) X(uint4, NBK_F16, 8) X(float2, NBK_F32, 2) X(float4, NBK_F32, 4)   \
  X(char2, NBK_I8, 2)  X(char4, NBK_I8, 4)  X(uchar2, NBK_U8, 2)  X(uchar4, NBK_U8, 4)
#else
#define NBK_CUDA_VECTOR_PACKINGS_(X)
#endif

#if defined(__cplusplus) && defined(__CUDA_FP16_TYPES_EXIST__)
#define NBK_CUDA_F16_PACKINGS_(X) X(__half, NBK_F16, 1) X(__half2, NBK_F16, 2)
#else
#define NBK_CUDA_F16_PACKINGS_(X)
#endif

#if defined(__cplusplus) && defined(__CUDA_BF16_TYPES_EXIST__)
#define NBK_CUDA_BF16_PACKINGS_(X) X(__nv_bfloat16, NBK_BF16, 1) X(__nv_bfloat162, NBK_BF16, 2)
#else
#define NBK_CUDA_BF16_PACKINGS_(X)
#endif

#if defined(__cplusplus) && defined(__CUDA_FP8_TYPES_EXIST__)
#define NBK_CUDA_FP8_PACKINGS_(X)                                         \
  X(__nv_fp8_e4m3, NBK_F8_E4M3, 1)   X(__nv_fp8_e5m2, NBK_F8_E5M2, 1)     \
  X(__nv_fp8x2_e4m3, NBK_F8_E4M3, 2) X(__nv_fp8x2_e5m2, NBK_F8_E5M2, 2)   \
  X(__nv_fp8x4_e4m3, NBK_F8_E4M3, 4) X(__nv_fp8x4_e5m2, NBK_F8_E5M2, 4)
#else
#define NBK_CUDA_FP8_PACKINGS_(X)
#endif

#define NBK_PACKINGS_(X)                                                                 \
  NBK_OWN_PACKINGS_(X) X(uint16_t, NBK_F16, 1) X(uint32_t, NBK_F16, 2)                  \
  NBK_CUDA_VECTOR_PACKINGS_(X) NBK_CUDA_F16_PACKINGS_(X) NBK_CUDA_BF16_PACKINGS_(X)     \
  NBK_CUDA_FP8_PACKINGS_(X)
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define NBK_DEFINE_(T, dtype, lanes)                                                             \
  NBK_INLINE nbk_floats##lanes##_ NBK_OVERLOAD_(nbk_to_float, T)(T packed) {                     \
    uint32_t words[(sizeof(T) + 3) / 4] = {0};                                                   \
    float values[lanes];                                                                         \
    nbk_floats##lanes##_ result;                                                                 \
    __builtin_memcpy(words, (const void *)&packed, sizeof(T));                                   \
    nbk_unpack(dtype, values, words, lanes);                                                     \
    __builtin_memcpy(&result, values, sizeof result);                                            \
    return result;                                                                               \
  }                                                                                              \
  NBK_INLINE void NBK_OVERLOAD_(nbk_from_float_with, T)(T * packed, nbk_floats##lanes##_ floats, \
                                                        nbk_overflow overflow) {                 \
    uint32_t words[(sizeof(T) + 3) / 4];                                                         \
    float values[lanes];                                                                         \
    T result; /* Assigned whole, so that a GPU stores it with one instruction. */                \
    __builtin_memcpy(values, &floats, sizeof values);                                            \
    nbk_pack(dtype, words, values, lanes, overflow);                                             \
    __builtin_memcpy((void *)&result, words, sizeof(T));                                         \
    *packed = result;                                                                            \
  }
NBK_PACKINGS_(NBK_DEFINE_)
#undef NBK_DEFINE_

#ifdef __cplusplus
// Without this an int or a double would convert silently to a supported type.
template <class T>
void nbk_to_float(T) = delete;
template <class T, class Floats>
void nbk_from_float_with(T *, Floats, nbk_overflow) = delete;

template <class T, class Floats>
NBK_INLINE auto nbk_from_float(T *packed, Floats floats)
    -> decltype(nbk_from_float_with(packed, floats, NBK_OVERFLOW_DEFAULT)) {
  nbk_from_float_with(packed, floats, NBK_OVERFLOW_DEFAULT);
}

namespace nbk {

// What a packed type holds. Undefined for any other type.
template <class T>
struct packing;
template <class T>
struct packing<const T> : packing<T> {};

template <nbk_dtype kDtype, int kLanes>
struct packed_type_;

#define NBK_DEFINE_(T, element, count)          \
  template <>                                   \
  struct packing<T> {                           \
    static constexpr nbk_dtype dtype = element; \
    static constexpr int lanes = count;         \
    using floats = nbk_floats##count##_;        \
  };
NBK_PACKINGS_(NBK_DEFINE_)
#undef NBK_DEFINE_

#define NBK_DEFINE_(T, element, count)  \
  template <>                           \
  struct packed_type_<element, count> { \
    using type = T;                     \
  };
NBK_OWN_PACKINGS_(NBK_DEFINE_)
#undef NBK_DEFINE_

// packed_t<NBK_BF16, 4> is nbk_bf16x4.
template <nbk_dtype kDtype, int kLanes>
using packed_t = typename packed_type_<kDtype, kLanes>::type;

}  // namespace nbk

#define NBK_LANES(T) (nbk::packing<T>::lanes)
#define NBK_ELEMENT_DTYPE(T) (nbk::packing<T>::dtype)
#else
#define NBK_TO_FLOAT_CASE_(T, dtype, lanes) , T : nbk_to_float_##T##_
#define NBK_FROM_FLOAT_CASE_(T, dtype, lanes) , T * : nbk_from_float_with_##T##_
#define NBK_LANES_CASE_(T, dtype, lanes) , T : lanes
#define NBK_DTYPE_CASE_(T, dtype, lanes) , T : dtype
// A double would be rounded twice.
#define NBK_ONLY_FLOATS_(floats)                                                                   \
  (_Generic((floats), float: (void)0, nbk_f32x2: (void)0, nbk_f32x4: (void)0, nbk_f32x8: (void)0), \
   (floats))
#define nbk_to_float(packed) _Generic((packed)NBK_PACKINGS_(NBK_TO_FLOAT_CASE_))(packed)
#define nbk_from_float_with(packed, floats, overflow) \
  _Generic((packed)NBK_PACKINGS_(NBK_FROM_FLOAT_CASE_))(packed, NBK_ONLY_FLOATS_(floats), overflow)
#define nbk_from_float(packed, floats) nbk_from_float_with(packed, floats, NBK_OVERFLOW_DEFAULT)
#define NBK_LANES(T) _Generic(*(T *)0 NBK_PACKINGS_(NBK_LANES_CASE_))
#define NBK_ELEMENT_DTYPE(T) _Generic(*(T *)0 NBK_PACKINGS_(NBK_DTYPE_CASE_))
#endif
// NOLINTEND(bugprone-macro-parentheses)

// NBK_PACKED(bf16, 4) is nbk_bf16x4. Either argument may be a macro.
#define NBK_PACKED(format, lanes) NBK_PACKED_(format, lanes)
#define NBK_PACKED_(format, lanes) nbk_##format##x##lanes

// The int4 pair, as integers. Values out of range saturate; `lane` is 0 or 1.
#define NBK_DEFINE_(format, lowest, max)                                            \
  NBK_CONSTEXPR nbk_##format##x2 nbk_##format##x2_make(int32_t low, int32_t high) { \
    low = low < (lowest) ? (lowest) : (low > (max) ? (max) : low);                  \
    high = high < (lowest) ? (lowest) : (high > (max) ? (max) : high);              \
    const nbk_##format##x2 pair = {(uint8_t)((low & 15) | (high & 15) << 4)};       \
    return pair;                                                                    \
  }                                                                                 \
  NBK_CONSTEXPR int32_t nbk_##format##x2_get(nbk_##format##x2 pair, int lane) {     \
    return ((pair.bits >> 4 * lane & 15) ^ -(lowest)) + (lowest);                   \
  }
NBK_DEFINE_(i4, -8, 7)
NBK_DEFINE_(u4, 0, 15)
#undef NBK_DEFINE_

#endif  // NIBKERN_TYPES_PACKED_H
