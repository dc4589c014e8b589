// Small vectors: nbk_f32x1 to nbk_f32x4, the same for f64, i32 and u32, and nbk_f32x8. Elements are
// in `v`. One spelling serves C (_Generic) and C++ (overloads):
//
//   nbk_vec_add(a, b), nbk_vec_mul(a, b)   each rounded on its own, never fused; integers wrap
//   nbk_vec_fma(a, b, c)                   a * b + c, rounded once
//   nbk_vec_dot(a, b)                      the first product, then one fma per element, in order
//   nbk_vec_pow(a, b)                      f32 and f64 only
// and for up to four elements:
//   nbk_vec_to_f32(a), _f64, _i32, _u32    as nbk_convert: nearest even, integers saturate
//   nbk_vec_pad(a)                         four elements, the new ones zero
//   nbk_vec_first1(a), _first2, _first3    truncation
//
// Host and device give the same bits, except that pow may differ by NBK_POW_*_ULPS.
#ifndef NIBKERN_TYPES_VECTOR_H
#define NIBKERN_TYPES_VECTOR_H

#include <nibkern/types/scalar.h>

// CUDA's pow is within 2 ulp and glibc's within 1. f32 rounds the f64 result.
#define NBK_POW_F32_ULPS 1
#define NBK_POW_F64_ULPS 3

typedef float nbk_element_f32_;
typedef double nbk_element_f64_;
typedef int32_t nbk_element_i32_;
typedef uint32_t nbk_element_u32_;
enum { nbk_id_f32_ = NBK_F32, nbk_id_f64_ = NBK_F64, nbk_id_i32_ = NBK_I32, nbk_id_u32_ = NBK_U32 };

// Lists of X(argument, element, count), by how many elements a vector has at least.
#define NBK_VECTORS_OF_(X, a, n) X(a, f32, n) X(a, f64, n) X(a, i32, n) X(a, u32, n)
#define NBK_VECTORS_3_(X, a) NBK_VECTORS_OF_(X, a, 3) NBK_VECTORS_OF_(X, a, 4)
#define NBK_VECTORS_2_(X, a) NBK_VECTORS_OF_(X, a, 2) NBK_VECTORS_3_(X, a)
#define NBK_VECTORS_1_(X, a) NBK_VECTORS_OF_(X, a, 1) NBK_VECTORS_2_(X, a)
#define NBK_VECTORS_(X, a) NBK_VECTORS_1_(X, a) X(a, f32, 8)
#define NBK_SIZES_(X, a, e) X(a, e, 1) X(a, e, 2) X(a, e, 3) X(a, e, 4)
#define NBK_FLOAT_VECTORS_(X, a) NBK_SIZES_(X, a, f32) NBK_SIZES_(X, a, f64) X(a, f32, 8)

// Aligned like CUDA's vectors, so that one load instruction fetches up to 16 bytes.
#define NBK_VECTOR_ALIGNMENT_(size, n) ((n) == 3 ? (size) : (size) * (n) > 16 ? 16 : (size) * (n))
#define NBK_DEFINE_(unused, e, n)                                                              \
  typedef struct nbk_##e##x##n {                                                               \
    NBK_ALIGNAS(NBK_VECTOR_ALIGNMENT_(sizeof(nbk_element_##e##_), n)) nbk_element_##e##_ v[n]; \
  } nbk_##e##x##n;
NBK_VECTORS_(NBK_DEFINE_, )
#undef NBK_DEFINE_

// Compilers fuse a product into a later sum, each in different places, unless they lose sight of
// it.
#if defined(__CUDA_ARCH__)
NBK_INLINE float nbk_mul_f32_(float a, float b) { return __fmul_rn(a, b); }
NBK_INLINE double nbk_mul_f64_(double a, double b) { return __dmul_rn(a, b); }
#else
#if defined(__HIP_DEVICE_COMPILE__)
#define NBK_FLOAT_REGISTER_ "+v"
#elif defined(__x86_64__)
#define NBK_FLOAT_REGISTER_ "+x"
#elif defined(__aarch64__)
#define NBK_FLOAT_REGISTER_ "+w"
#else
#define NBK_FLOAT_REGISTER_ "+m"
#endif
#define NBK_DEFINE_(e, T)                       \
  NBK_INLINE T nbk_mul_##e##_(T a, T b) {       \
    T product = a * b;                          \
    __asm__("" : NBK_FLOAT_REGISTER_(product)); \
    return product;                             \
  }
NBK_DEFINE_(f32, float)
NBK_DEFINE_(f64, double)
#undef NBK_DEFINE_
#endif

NBK_INLINE float nbk_add_f32_(float a, float b) { return a + b; }
NBK_INLINE float nbk_fma_f32_(float a, float b, float c) { return fmaf(a, b, c); }
NBK_INLINE float nbk_pow_f32_(float a, float b) { return (float)pow((double)a, (double)b); }
NBK_INLINE double nbk_add_f64_(double a, double b) { return a + b; }
NBK_INLINE double nbk_fma_f64_(double a, double b, double c) { return fma(a, b, c); }
NBK_INLINE double nbk_pow_f64_(double a, double b) { return pow(a, b); }

// Unsigned arithmetic wraps where signed arithmetic would be undefined.
#define NBK_DEFINE_(e, T)                                                          \
  NBK_INLINE T nbk_add_##e##_(T a, T b) { return (T)((uint32_t)a + (uint32_t)b); } \
  NBK_INLINE T nbk_mul_##e##_(T a, T b) { return (T)((uint32_t)a * (uint32_t)b); } \
  NBK_INLINE T nbk_fma_##e##_(T a, T b, T c) { return nbk_add_##e##_(nbk_mul_##e##_(a, b), c); }
NBK_DEFINE_(i32, int32_t)
NBK_DEFINE_(u32, uint32_t)
#undef NBK_DEFINE_

#define NBK_EACH_(n) NBK_UNROLL for (int i = 0; i < (n); ++i)

#define NBK_DEFINE_(op, e, n)                                                      \
  NBK_INLINE nbk_##e##x##n NBK_OVERLOAD_(nbk_vec_##op, e##x##n)(nbk_##e##x##n a,   \
                                                                nbk_##e##x##n b) { \
    NBK_EACH_(n) a.v[i] = nbk_##op##_##e##_(a.v[i], b.v[i]);                       \
    return a;                                                                      \
  }
NBK_VECTORS_(NBK_DEFINE_, add)
NBK_VECTORS_(NBK_DEFINE_, mul)
NBK_FLOAT_VECTORS_(NBK_DEFINE_, pow)
#undef NBK_DEFINE_

#define NBK_DEFINE_(unused, e, n)                                                                \
  NBK_INLINE nbk_##e##x##n NBK_OVERLOAD_(nbk_vec_fma, e##x##n)(nbk_##e##x##n a, nbk_##e##x##n b, \
                                                               nbk_##e##x##n c) {                \
    NBK_EACH_(n) a.v[i] = nbk_fma_##e##_(a.v[i], b.v[i], c.v[i]);                                \
    return a;                                                                                    \
  }                                                                                              \
  NBK_INLINE nbk_element_##e##_ NBK_OVERLOAD_(nbk_vec_dot, e##x##n)(nbk_##e##x##n a,             \
                                                                    nbk_##e##x##n b) {           \
    nbk_element_##e##_ sum = nbk_mul_##e##_(a.v[0], b.v[0]);                                     \
    NBK_UNROLL for (int i = 1; i < (n); ++i) sum = nbk_fma_##e##_(a.v[i], b.v[i], sum);          \
    return sum;                                                                                  \
  }
NBK_VECTORS_(NBK_DEFINE_, )
#undef NBK_DEFINE_

#define NBK_DEFINE_(to, e, n)                                                               \
  NBK_INLINE nbk_##to##x##n NBK_OVERLOAD_(nbk_vec_to_##to, e##x##n)(nbk_##e##x##n a) {      \
    nbk_##to##x##n result;                                                                  \
    NBK_EACH_(n) {                                                                          \
      uint64_t code = 0;                                                                    \
      __builtin_memcpy(&code, &a.v[i], sizeof a.v[i]);                                      \
      code = nbk_convert(nbk_format_of(nbk_id_##to##_), nbk_format_of(nbk_id_##e##_), code, \
                         NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN);                     \
      __builtin_memcpy(&result.v[i], &code, sizeof result.v[i]);                            \
    }                                                                                       \
    return result;                                                                          \
  }
NBK_VECTORS_1_(NBK_DEFINE_, f32)
NBK_VECTORS_1_(NBK_DEFINE_, f64)
NBK_VECTORS_1_(NBK_DEFINE_, i32)
NBK_VECTORS_1_(NBK_DEFINE_, u32)
#undef NBK_DEFINE_

#define NBK_DEFINE_(unused, e, n)                                               \
  NBK_INLINE nbk_##e##x4 NBK_OVERLOAD_(nbk_vec_pad, e##x##n)(nbk_##e##x##n a) { \
    nbk_##e##x4 result = {{0, 0, 0, 0}};                                        \
    NBK_EACH_(n) result.v[i] = a.v[i];                                          \
    return result;                                                              \
  }
NBK_VECTORS_1_(NBK_DEFINE_, )
#undef NBK_DEFINE_

#define NBK_DEFINE_(kept, e, n)                                                              \
  NBK_INLINE nbk_##e##x##kept NBK_OVERLOAD_(nbk_vec_first##kept, e##x##n)(nbk_##e##x##n a) { \
    nbk_##e##x##kept result;                                                                 \
    NBK_EACH_(kept) result.v[i] = a.v[i];                                                    \
    return result;                                                                           \
  }
NBK_VECTORS_1_(NBK_DEFINE_, 1)
NBK_VECTORS_2_(NBK_DEFINE_, 2)
NBK_VECTORS_3_(NBK_DEFINE_, 3)
#undef NBK_DEFINE_
#undef NBK_EACH_

#ifndef __cplusplus
#define NBK_VECTOR_CASE_(op, e, n) , nbk_##e##x##n : nbk_vec_##op##_##e##x##n##_
#define NBK_VECTOR_PICK_(LIST, op, a) _Generic((a)LIST(NBK_VECTOR_CASE_, op))
#define nbk_vec_add(a, b) NBK_VECTOR_PICK_(NBK_VECTORS_, add, a)(a, b)
#define nbk_vec_mul(a, b) NBK_VECTOR_PICK_(NBK_VECTORS_, mul, a)(a, b)
#define nbk_vec_fma(a, b, c) NBK_VECTOR_PICK_(NBK_VECTORS_, fma, a)(a, b, c)
#define nbk_vec_dot(a, b) NBK_VECTOR_PICK_(NBK_VECTORS_, dot, a)(a, b)
#define nbk_vec_pow(a, b) NBK_VECTOR_PICK_(NBK_FLOAT_VECTORS_, pow, a)(a, b)
#define nbk_vec_to_f32(a) NBK_VECTOR_PICK_(NBK_VECTORS_1_, to_f32, a)(a)
#define nbk_vec_to_f64(a) NBK_VECTOR_PICK_(NBK_VECTORS_1_, to_f64, a)(a)
#define nbk_vec_to_i32(a) NBK_VECTOR_PICK_(NBK_VECTORS_1_, to_i32, a)(a)
#define nbk_vec_to_u32(a) NBK_VECTOR_PICK_(NBK_VECTORS_1_, to_u32, a)(a)
#define nbk_vec_pad(a) NBK_VECTOR_PICK_(NBK_VECTORS_1_, pad, a)(a)
#define nbk_vec_first1(a) NBK_VECTOR_PICK_(NBK_VECTORS_1_, first1, a)(a)
#define nbk_vec_first2(a) NBK_VECTOR_PICK_(NBK_VECTORS_2_, first2, a)(a)
#define nbk_vec_first3(a) NBK_VECTOR_PICK_(NBK_VECTORS_3_, first3, a)(a)
#endif

#endif  // NIBKERN_TYPES_VECTOR_H
