// Integer and generic arithmetic, in one spelling for C (_Generic) and C++ (constexpr templates):
//
//   nbk_div_floor(a, b), nbk_div_ceil(a, b)   the quotient toward -inf and +inf; b is not 0
//   nbk_round_up(a, b)                        the least multiple of b that is at least a
//   nbk_gcd(a, ...), nbk_lcm(a, ...)          never negative; the lcm with 0 is 0
//   nbk_min(a, ...), nbk_max(a, ...)          floats too, where any NaN gives NaN
//
// The result has the arguments' common type. It must fit that type; nothing overflows on the way.
// Arguments are evaluated once, and C takes up to eight. Its macros are long, so avoid nesting them
// deeply. Mixing a signed type into an unsigned result is a compile error, because it would lose
// the sign: write nbk_div_ceil(size, 4U).
#ifndef NIBKERN_TYPES_ARITHMETIC_H
#define NIBKERN_TYPES_ARITHMETIC_H

#include <nibkern/types/config.h>

// Lists of X(argument, suffix, type, unsigned type).
// clang-format off
#define NBK_INTEGERS_(X, a)                                                     \
  X(a, i, int, unsigned)                  X(a, u, unsigned, unsigned)           \
  X(a, l, long, unsigned long)            X(a, ul, unsigned long, unsigned long) \
  X(a, ll, long long, unsigned long long) X(a, ull, unsigned long long, unsigned long long)
// clang-format on
#define NBK_NUMBERS_(X, a) NBK_INTEGERS_(X, a) X(a, f, float, ) X(a, d, double, )

// "Below 1 and not 0" is "negative" without a warning for the unsigned types.
#define NBK_NEGATIVE_(value) ((value) < 1 && (value) != 0)

#define NBK_DEFINE_(unused, suffix, T, U)                                \
  NBK_CONSTEXPR U NBK_OVERLOAD_(nbk_magnitude_of_, suffix)(T a) {        \
    return NBK_NEGATIVE_(a) ? 0 - (U)a : (U)a;                           \
  }                                                                      \
  NBK_CONSTEXPR T NBK_OVERLOAD_(nbk_div_floor_of_, suffix)(T a, T b) {   \
    return a / b - (a % b != 0 && NBK_NEGATIVE_(a) != NBK_NEGATIVE_(b)); \
  }                                                                      \
  NBK_CONSTEXPR T NBK_OVERLOAD_(nbk_div_ceil_of_, suffix)(T a, T b) {    \
    return a / b + (a % b != 0 && NBK_NEGATIVE_(a) == NBK_NEGATIVE_(b)); \
  }                                                                      \
  NBK_CONSTEXPR T NBK_OVERLOAD_(nbk_round_up_of_, suffix)(T a, T b) {    \
    const U step = NBK_OVERLOAD_(nbk_magnitude_of_, suffix)(b);          \
    const U rest = NBK_OVERLOAD_(nbk_magnitude_of_, suffix)(a) % step;   \
    return a + (T)(NBK_NEGATIVE_(a) || rest == 0 ? rest : step - rest);  \
  }                                                                      \
  NBK_CONSTEXPR T NBK_OVERLOAD_(nbk_gcd_of_, suffix)(T a, T b) {         \
    U x = NBK_OVERLOAD_(nbk_magnitude_of_, suffix)(a);                   \
    U y = NBK_OVERLOAD_(nbk_magnitude_of_, suffix)(b);                   \
    while (y != 0) {                                                     \
      const U rest = x % y;                                              \
      x = y;                                                             \
      y = rest;                                                          \
    }                                                                    \
    return (T)x;                                                         \
  }                                                                      \
  NBK_CONSTEXPR T NBK_OVERLOAD_(nbk_lcm_of_, suffix)(T a, T b) {         \
    if (a == 0 || b == 0) return 0;                                      \
    const U divisor = (U)NBK_OVERLOAD_(nbk_gcd_of_, suffix)(a, b);       \
    return (T)(NBK_OVERLOAD_(nbk_magnitude_of_, suffix)(a) / divisor *   \
               NBK_OVERLOAD_(nbk_magnitude_of_, suffix)(b));             \
  }
NBK_INTEGERS_(NBK_DEFINE_, )
#undef NBK_DEFINE_
#undef NBK_NEGATIVE_

// When neither comparison holds, one side is NaN and so is the sum.
#define NBK_DEFINE_(unused, suffix, T, U)                        \
  NBK_CONSTEXPR T NBK_OVERLOAD_(nbk_min_of_, suffix)(T a, T b) { \
    return a <= b ? a : (b < a ? b : a + b);                     \
  }                                                              \
  NBK_CONSTEXPR T NBK_OVERLOAD_(nbk_max_of_, suffix)(T a, T b) { \
    return a >= b ? a : (b > a ? b : a + b);                     \
  }
NBK_NUMBERS_(NBK_DEFINE_, )
#undef NBK_DEFINE_

#ifdef __cplusplus
#include <type_traits>
#include <utility>

namespace nbk {

// The type of a number, or of the number that an nbk::constant stands for.
template <class T>
using promoted_t_ = decltype(+std::declval<T>());

template <class... Ts>
struct common_number_ {
  using type = std::common_type_t<promoted_t_<Ts>...>;
  static_assert(std::is_signed_v<type> ||
                    ((std::is_unsigned_v<Ts> || std::is_unsigned_v<promoted_t_<Ts>>) && ...),
                "a signed argument would lose its sign in the unsigned result");
};

template <class... Ts>
using common_t_ = typename common_number_<Ts...>::type;

}  // namespace nbk

#define NBK_DEFINE_(op)                                          \
  template <class A, class B>                                    \
  NBK_CONSTEXPR nbk::common_t_<A, B> nbk_##op(A a, B b) {        \
    using T = nbk::common_t_<A, B>;                              \
    return nbk_##op##_of_(static_cast<T>(a), static_cast<T>(b)); \
  }
NBK_DEFINE_(div_floor)
NBK_DEFINE_(div_ceil)
NBK_DEFINE_(round_up)
#undef NBK_DEFINE_

// The first argument meets itself first, which makes a lone gcd or lcm non-negative.
#define NBK_DEFINE_(op)                                                  \
  template <class A, class... Rest>                                      \
  NBK_CONSTEXPR nbk::common_t_<A, Rest...> nbk_##op(A a, Rest... rest) { \
    using T = nbk::common_t_<A, Rest...>;                                \
    T result = nbk_##op##_of_(static_cast<T>(a), static_cast<T>(a));     \
    ((result = nbk_##op##_of_(result, static_cast<T>(rest))), ...);      \
    return result;                                                       \
  }
NBK_DEFINE_(min)
NBK_DEFINE_(max)
NBK_DEFINE_(gcd)
NBK_DEFINE_(lcm)
#undef NBK_DEFINE_

#else
#define NBK_DEFINE_(op, suffix, T, U)                                                       \
  NBK_INLINE T nbk_##op##_of_all_##suffix##_(const T *values, int count) {                  \
    T result = nbk_##op##_of__##suffix##_(values[0], values[0]);                            \
    for (int i = 1; i < count; ++i) result = nbk_##op##_of__##suffix##_(result, values[i]); \
    return result;                                                                          \
  }
NBK_NUMBERS_(NBK_DEFINE_, min)
NBK_NUMBERS_(NBK_DEFINE_, max)
NBK_INTEGERS_(NBK_DEFINE_, gcd)
NBK_INTEGERS_(NBK_DEFINE_, lcm)
#undef NBK_DEFINE_

// NBK_MAP_(M, x, a, b) is M(x, a) M(x, b).
#define NBK_MAP_1_(M, x, a) M(x, a)
#define NBK_MAP_2_(M, x, a, ...) M(x, a) NBK_MAP_1_(M, x, __VA_ARGS__)
#define NBK_MAP_3_(M, x, a, ...) M(x, a) NBK_MAP_2_(M, x, __VA_ARGS__)
#define NBK_MAP_4_(M, x, a, ...) M(x, a) NBK_MAP_3_(M, x, __VA_ARGS__)
#define NBK_MAP_5_(M, x, a, ...) M(x, a) NBK_MAP_4_(M, x, __VA_ARGS__)
#define NBK_MAP_6_(M, x, a, ...) M(x, a) NBK_MAP_5_(M, x, __VA_ARGS__)
#define NBK_MAP_7_(M, x, a, ...) M(x, a) NBK_MAP_6_(M, x, __VA_ARGS__)
#define NBK_MAP_8_(M, x, a, ...) M(x, a) NBK_MAP_7_(M, x, __VA_ARGS__)
#define NBK_NINTH_(a, b, c, d, e, f, g, h, ninth, ...) ninth
#define NBK_COUNT_(...) NBK_NINTH_(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define NBK_MAP_NAME_(count) NBK_MAP_##count##_
#define NBK_MAP_OF_(count) NBK_MAP_NAME_(count)
#define NBK_MAP_(M, x, ...) NBK_MAP_OF_(NBK_COUNT_(__VA_ARGS__))(M, x, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): these make types and pieces of expressions.
// The sum is never evaluated; it has the common type.
#define NBK_TERM_(unused, a) +(a)
#define NBK_SUM_(...) (NBK_MAP_(NBK_TERM_, , __VA_ARGS__))
#define NBK_AND_UNSIGNED_(unused, a) \
  &&_Generic((a),                    \
      bool: 1,                       \
      unsigned char: 1,              \
      unsigned short: 1,             \
      unsigned: 1,                   \
      unsigned long: 1,              \
      unsigned long long: 1,         \
      default: 0)
#define NBK_KEEPS_SIGNS_(...)                                                       \
  (void)sizeof(struct {                                                             \
    _Static_assert(!(1 NBK_AND_UNSIGNED_(, NBK_SUM_(__VA_ARGS__))) ||               \
                       (1 NBK_MAP_(NBK_AND_UNSIGNED_, , __VA_ARGS__)),              \
                   "a signed argument would lose its sign in the unsigned result"); \
    int unused;                                                                     \
  })
#define NBK_NUMBER_CASE_(function, suffix, T, U) , T : function##_##suffix##_
#define NBK_PICK_(LIST, function, ...) \
  _Generic((NBK_KEEPS_SIGNS_(__VA_ARGS__), NBK_SUM_(__VA_ARGS__))LIST(NBK_NUMBER_CASE_, function))
#define NBK_FOLD_(LIST, op, ...)                  \
  NBK_PICK_(LIST, nbk_##op##_of_all, __VA_ARGS__) \
  ((const __typeof__(NBK_SUM_(__VA_ARGS__))[]){__VA_ARGS__}, NBK_COUNT_(__VA_ARGS__))
// NOLINTEND(bugprone-macro-parentheses)

#define nbk_div_floor(a, b) NBK_PICK_(NBK_INTEGERS_, nbk_div_floor_of_, a, b)(a, b)
#define nbk_div_ceil(a, b) NBK_PICK_(NBK_INTEGERS_, nbk_div_ceil_of_, a, b)(a, b)
#define nbk_round_up(a, b) NBK_PICK_(NBK_INTEGERS_, nbk_round_up_of_, a, b)(a, b)
#define nbk_gcd(...) NBK_FOLD_(NBK_INTEGERS_, gcd, __VA_ARGS__)
#define nbk_lcm(...) NBK_FOLD_(NBK_INTEGERS_, lcm, __VA_ARGS__)
#define nbk_min(...) NBK_FOLD_(NBK_NUMBERS_, min, __VA_ARGS__)
#define nbk_max(...) NBK_FOLD_(NBK_NUMBERS_, max, __VA_ARGS__)
#endif

#endif  // NIBKERN_TYPES_ARITHMETIC_H
