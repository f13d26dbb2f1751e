// Products with weights as torch stores them: for too few rows to repay laying the weights out, or
// too few units to fill a vector.
#pragma once

#include "cpu/tile.h"

namespace pyrnn::cpu::PYRNN_ISA {

// result = addend + left * weights^T
template <class T>
struct DotProducts {
  Strided<const T> left;
  // As in PanelProduct. In a row of the weights the segments follow each other.
  int64_t depth, segments, segment_pitch;
  Strided<const T> weights;
  int64_t columns;
  Strided<const T> addend;
  Strided<T> result;
};

template <class T>
constexpr int dot_columns = std::min(4, lanes<T>);

template <class T, int rows, int columns>
PYRNN_INLINE void dot_tile(const DotProducts<T>& p, int64_t row, int64_t column,
                           const T*& upcoming) {
  using V = Vec<T>;
  V sums[rows][columns] = {};
  const T* weights[columns];
  unrolled<columns>([&](auto c) PYRNN_LAMBDA {
    weights[c] = p.weights.row(std::min<int64_t>(column + c, p.columns - 1));
  });
  for (int64_t segment = 0; segment < p.segments; ++segment) {
    const Strided<const T> left = p.left.from(row, segment * p.segment_pitch);
    const auto accumulate = [&](int64_t k, int64_t count) PYRNN_LAMBDA {
      V values[rows];
      unrolled<rows>([&](auto r) PYRNN_LAMBDA { values[r] = V::load(left.row(r) + k, count); });
      unrolled<columns>([&](auto c) PYRNN_LAMBDA {
        const V weight = V::load(weights[c] + segment * p.depth + k, count);
        unrolled<rows>(
            [&](auto r) PYRNN_LAMBDA { sums[r][c] = multiply_add(values[r], weight, sums[r][c]); });
      });
    };
    int64_t k = 0;
    for (; k + V::lanes <= p.depth; k += V::lanes) {
      accumulate(k, V::lanes);
      if constexpr (rows > 2) {
        for (int byte = 0; byte < columns * vector_bytes / 2; byte += cache_line)
          prefetch(upcoming, byte);
        upcoming += columns * V::lanes / 2;
      }
    }
    if (k < p.depth) accumulate(k, p.depth - k);
  }
  const auto store = [&](int64_t count) PYRNN_LAMBDA {
    unrolled<rows>([&](auto r) PYRNN_LAMBDA {
      V sum = sum_each<columns>(sums[r]);
      if (p.addend.data) sum = sum + V::load(p.addend.row(row + r) + column, count);
      sum.store(p.result.row(row + r) + column, count);
    });
  };
  column + columns <= p.columns ? store(columns) : store(p.columns - column);
}

template <class T>
[[gnu::noinline]] void multiply_by_dots(const DotProducts<T> p, int64_t rows) {
  constexpr int columns = dot_columns<T>;
  constexpr int most_rows = vector_registers / 8;
  for (int64_t column = 0; column < p.columns; column += columns) {
    const T* upcoming = p.weights.row(column + columns);
    int64_t row = 0;
    for (; row + most_rows <= rows; row += most_rows)
      dot_tile<T, most_rows, columns>(p, row, column, upcoming);
    for (; row + 2 <= rows; row += 2) dot_tile<T, 2, columns>(p, row, column, upcoming);
    if (row < rows) dot_tile<T, 1, columns>(p, row, column, upcoming);
  }
}

}  // namespace pyrnn::cpu::PYRNN_ISA
