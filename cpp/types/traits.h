// For C++: formats and vectors looked up at compile time. No match is a compile error.
#ifndef NIBKERN_TYPES_TRAITS_H
#define NIBKERN_TYPES_TRAITS_H

#include <nibkern/types/vector.h>

#ifdef __cplusplus
#include <type_traits>

namespace nbk {

template <nbk_dtype kDtype>
using known_dtype_ =
    std::enable_if_t<nbk_dtype_bits(kDtype) != 0, std::integral_constant<nbk_dtype, kDtype>>;

template <int kBits, bool kSigned>
inline constexpr nbk_dtype int_dtype = known_dtype_<nbk_int_dtype(kBits, kSigned)>::value;

template <int kExponentBits, int kMantissaBits>
inline constexpr nbk_dtype float_dtype =
    known_dtype_<nbk_float_dtype(kExponentBits, kMantissaBits)>::value;

template <nbk_dtype kDtype>
inline constexpr int bits = nbk_dtype_bits(known_dtype_<kDtype>::value);

// The smallest unsigned integer that holds a code.
template <nbk_dtype kDtype>
using code_t = std::conditional_t<
    bits<kDtype> <= 8, uint8_t,
    std::conditional_t<bits<kDtype> <= 16, uint16_t,
                       std::conditional_t<bits<kDtype> <= 32, uint32_t, uint64_t>>>;

// The smallest built-in integer that holds an integer format: int_t<4, true> is int8_t.
template <int kBits, bool kSigned>
using int_t = std::conditional_t<kSigned, std::make_signed_t<code_t<int_dtype<kBits, kSigned>>>,
                                 code_t<int_dtype<kBits, kSigned>>>;

template <class Element, int kCount>
struct vector_type_;

#define NBK_DEFINE_(unused, e, n)              \
  template <>                                  \
  struct vector_type_<nbk_element_##e##_, n> { \
    using type = nbk_##e##x##n;                \
  };
NBK_VECTORS_(NBK_DEFINE_, )
#undef NBK_DEFINE_

// vec_t<float, 3> is nbk_f32x3.
template <class Element, int kCount>
using vec_t = typename vector_type_<Element, kCount>::type;

}  // namespace nbk
#endif

#endif  // NIBKERN_TYPES_TRAITS_H
