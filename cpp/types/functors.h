// For C++: numbers carried in a type, and function objects for host, device and constant
// expressions.
#ifndef NIBKERN_TYPES_FUNCTORS_H
#define NIBKERN_TYPES_FUNCTORS_H

#include <nibkern/types/arithmetic.h>

#ifdef __cplusplus
namespace nbk {

// Stays a compile-time value as a function argument, and through arithmetic with other constants.
template <auto kValue>
struct constant {
  static constexpr auto value = kValue;
  NBK_CONSTEXPR operator decltype(kValue)() const { return kValue; }
};

// NOLINTBEGIN(bugprone-macro-parentheses): `symbol` is an operator.
#define NBK_DEFINE_(symbol)                                                            \
  template <auto kA, auto kB>                                                          \
  NBK_CONSTEXPR constant<(kA symbol kB)> operator symbol(constant<kA>, constant<kB>) { \
    return {};                                                                         \
  }
NBK_DEFINE_(+)
NBK_DEFINE_(-)
NBK_DEFINE_(*)
NBK_DEFINE_(/)
NBK_DEFINE_(%)
#undef NBK_DEFINE_
// NOLINTEND(bugprone-macro-parentheses)

// scale{2.5F}(x), or scale{constant<4>{}}(x) with a compile-time factor.
template <class Factor>
struct scale {
  Factor factor;
  template <class T>
  NBK_CONSTEXPR auto operator()(T value) const {
    return factor * value;
  }
};
template <class Factor>
scale(Factor) -> scale<Factor>;

#define NBK_DEFINE_(name, expression)               \
  struct name {                                     \
    template <class A, class B>                     \
    NBK_CONSTEXPR auto operator()(A a, B b) const { \
      return expression;                            \
    }                                               \
  };
NBK_DEFINE_(plus, a + b)
NBK_DEFINE_(minus, a - b)
NBK_DEFINE_(multiply, (a * b))
NBK_DEFINE_(maximum, nbk_max(a, b))
NBK_DEFINE_(divide_ceil, nbk_div_ceil(a, b))
// Through the common type, which refuses to compare a signed number as an unsigned one.
NBK_DEFINE_(equal, (common_t_<A, B>(a) == common_t_<A, B>(b)))
NBK_DEFINE_(less, (common_t_<A, B>(a) < common_t_<A, B>(b)))
#undef NBK_DEFINE_

}  // namespace nbk
#endif

#endif  // NIBKERN_TYPES_FUNCTORS_H
