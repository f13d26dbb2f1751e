// Vectors of the regularisers' random masks.
#pragma once

#include "cells/noise.h"
#include "cpu/vector.h"

namespace pyrnn::cpu::PYRNN_ISA {

// One value where an event of some probability happens, another where it does not.
template <class T>
class RandomMask {
  using V = Vec<T>;

 public:
  RandomMask(double probability, T happens, T otherwise)
      : threshold_(static_cast<T>(noise_threshold(probability))),
        happens_(happens),
        otherwise_(otherwise) {}

  static RandomMask dropout(double probability) {
    return {probability, 0, static_cast<T>(probability < 1 ? 1 / (1 - probability) : 0)};
  }
  // The weight of a unit's previous value.
  static RandomMask zoneout(double probability, bool training) {
    return training ? RandomMask(probability, 1, 0) : RandomMask(0, 0, static_cast<T>(probability));
  }

  PYRNN_INLINE V operator()(uint32_t key, int64_t first_unit) const {
    if (threshold_ == 0) return otherwise_;
    using Signed = typename RawVector<int32_t, V::lanes>::type;
    const auto units = V::template lane_numbers<uint32_t>() + static_cast<uint32_t>(first_unit);
    const V drawn = __builtin_convertvector(Signed(noise(key, units)), typename V::Raw);
    return select(drawn < threshold_, V(happens_), V(otherwise_));
  }

 private:
  T threshold_, happens_, otherwise_;
};

}  // namespace pyrnn::cpu::PYRNN_ISA
