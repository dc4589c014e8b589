// What C++ callers can do, and cannot, at compile time. Included by the C++ and the CUDA probe.
#ifndef TESTS_TYPES_STATIC_CHECKS_H
#define TESTS_TYPES_STATIC_CHECKS_H

#include <nibkern.h>

#include <climits>

namespace static_checks {

using nbk::constant;
using std::is_same_v;

static_assert(nbk::int_dtype<4, true> == NBK_I4 && nbk::float_dtype<4, 3> == NBK_F8_E4M3);
static_assert(nbk::bits<NBK_F6_E2M3> == 6 && is_same_v<nbk::code_t<NBK_TF32>, uint32_t>);
static_assert(is_same_v<nbk::int_t<4, true>, int8_t> && is_same_v<nbk::int_t<64, false>, uint64_t>);
static_assert(nbk_limits_of(nbk_format_of(NBK_F16)).max == 65504);
static_assert(nbk_dtype_from_name("bf16") == NBK_BF16);
static_assert(nbk_i4x2_get(nbk_i4x2_make(-3, 5), 0) == -3);

static_assert(is_same_v<nbk::packed_t<NBK_BF16, 4>, nbk_bf16x4>);
static_assert(is_same_v<nbk::packed_t<NBK_F16, 2>, nbk_f16x2>);
static_assert(is_same_v<nbk::packed_t<NBK_F32, 1>, float>);
static_assert(is_same_v<nbk::packing<const nbk_i4x8>::floats, nbk_f32x8>);
static_assert(is_same_v<nbk::vec_t<double, 3>, nbk_f64x3>);

template <class T, class = void>
constexpr bool decodes = false;
template <class T>
constexpr bool decodes<T, std::void_t<decltype(nbk_to_float(std::declval<T>()))>> = true;
static_assert(decodes<uint32_t> && decodes<const nbk_bf16x2 &> && decodes<float>);
static_assert(!decodes<int> && !decodes<double> && !decodes<uint8_t> && !decodes<uint64_t>);

static_assert(nbk_div_floor(-7, 2) == -4 && nbk_div_ceil(-7, 2) == -3 && nbk_div_ceil(7, -2) == -3);
static_assert(nbk_div_ceil(INT_MAX, 2) == 1 << 30 && nbk_round_up(INT_MAX - 7, 8) == INT_MAX - 7);
static_assert(nbk_round_up(-9, 4) == -8 && nbk_div_ceil(ULLONG_MAX, 2U) == 1ULL << 63);
static_assert(nbk_min(3, -1L, 2) == -1 && nbk_max(1, 2, 3, 4, 5, 6, 7, 8, 9.5) == 9.5);
static_assert(nbk_gcd(INT_MIN, 6, -10) == 2 && nbk_lcm(1 << 30, 1 << 29, -2) == 1 << 30);

static_assert(is_same_v<decltype(constant<6>{} * constant<7>{} - constant<2>{}), constant<40>>);
static_assert(is_same_v<decltype(nbk::plus{}(constant<1>{}, constant<2>{})), constant<3>>);
static_assert(nbk_div_ceil(constant<9>{}, 4) == 3);
static_assert(nbk::scale{2.5}(4) == 10 && nbk::scale{constant<3>{}}(4) == 12);
static_assert(nbk::plus{}(2, 3) == 5 && nbk::minus{}(2, 3) == -1 && nbk::multiply{}(2, 3) == 6);
static_assert(nbk::maximum{}(-2, 1) == 1 && nbk::divide_ceil{}(-7, 2) == -3);
static_assert(nbk::equal{}(2, 2L) && !nbk::equal{}(2, 3) && nbk::less{}(-1, 0) &&
              !nbk::less{}(1, 1));

static_assert(!std::is_copy_constructible_v<nbk::tensor> &&
              !std::is_copy_assignable_v<nbk::tensor>);
static_assert(std::is_nothrow_move_constructible_v<nbk::tensor>);

}  // namespace static_checks

#endif  // TESTS_TYPES_STATIC_CHECKS_H
