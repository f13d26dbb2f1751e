// Vector sigmoid and tanh: accurate to a few units in the last place near zero too, exact at the
// infinities, and NaN for NaN.
#pragma once

#include <limits>

#include "cpu/vector.h"

namespace pyrnn::cpu::PYRNN_ISA {

// e^x = scale * (1 + fraction), where scale is a power of two.
template <class T>
struct Exponential {
  Vec<T> scale, fraction;
};

// Writes x = n ln 2 + r with |r| <= ln 2 / 2. Then scale = 2^n and fraction = e^r - 1 = r + r^2
// q(r), q being a Chebyshev fit. n must be a normal exponent, or one above them for an infinite
// scale.
template <class T>
PYRNN_INLINE Exponential<T> exponential(Vec<T> x) {
  using V = Vec<T>;
  using Limits = std::numeric_limits<T>;
  using Bits = typename RawVector<std::make_unsigned_t<typename V::Integer>, V::lanes>::type;
  constexpr int mantissa_bits = Limits::digits - 1;
  // Adding this rounds to an integer and leaves it, as a biased exponent, in the low bits.
  constexpr T shifter = T(1.5) * T(int64_t{1} << mantissa_bits) + (Limits::max_exponent - 1);
  const V shifted = multiply_add(x, T(1.44269504088896341), shifter);
  const V r = multiply_add(shifted - shifter, T(-0.693147180559945309), x);

  const auto polynomial = [r](T leading, auto... rest) __attribute__((always_inline)) {
    V value = leading;
    ((value = multiply_add(value, r, rest)), ...);
    return value;
  };
  V q;
  if constexpr (V::single) {
    q = polynomial(0.00139261836f, 0.00836317905f, 0.0416665546f, 0.16666577f, 0.5f);
  } else {
    q = polynomial(2.51003854955103191e-8, 2.76200884454097482e-7, 2.75572684599970648e-6,
                   2.48015212959543751e-5, 1.98412698630536169e-4, 1.38888889172137169e-3,
                   8.33333333333006183e-3, 4.16666666666241279e-2, 0.166666666666666675,
                   0.500000000000000102);
  }
  return {typename V::Raw(Bits(shifted.raw) << mantissa_bits), multiply_add(r * r, q, r)};
}

template <class T>
PYRNN_INLINE Vec<T> sigmoid(Vec<T> x) {
  constexpr T overflow = T(0.693147180559945309) * std::numeric_limits<T>::max_exponent;
  const auto [scale, fraction] = exponential(clamp(0 - x, -40, overflow));
  return 1 / multiply_add(scale, fraction + 1, 1);
}

// tanh x = m / (m + 2) with m = e^2x - 1, which has no cancellation near zero.
template <class T>
PYRNN_INLINE Vec<T> tanh(Vec<T> x) {
  const auto [scale, fraction] = exponential(clamp(x + x, -40, 40));
  const Vec<T> m = multiply_add(scale, fraction, scale - 1);
  return m / (m + 2);
}

}  // namespace pyrnn::cpu::PYRNN_ISA
