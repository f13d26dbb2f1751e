// Runs a cell's pointwise phases over the rows of one step, a vector of units at a time.
#pragma once

#include "cells/cell.h"
#include "cpu/math.h"
#include "cpu/tile.h"

namespace pyrnn::cpu::PYRNN_ISA {

template <class T>
struct ForwardRows {
  Strided<T> tape, next, sums;
  const T* multipliers;
  int64_t pitch, sums_pitch;

  struct Unit {
    using Value = Vec<T>;
    T *tape, *next, *sums;
    const T* multipliers;
    int64_t pitch, sums_pitch;

    Value saved(int field) const { return Value::load(tape + field * pitch); }
    Value multiplier(int slot) const { return Value::load(multipliers + slot * pitch); }
    Value sum(int field) const { return Value::load(sums + field * sums_pitch); }
    void set_sum(int field, Value value) const { value.store(sums + field * sums_pitch); }
    void save(int field, Value value) const { value.store(tape + field * pitch); }
    void set_next(int field, Value value) const { value.store(next + field * pitch); }
  };

  template <class Equations>
  void apply(const Equations& cell, int phase, int64_t row, int64_t unit) const {
    cell.forward(phase, Unit{tape.row(row) + unit, next.row(row) + unit, sums.row(row) + unit,
                             multipliers + unit, pitch, sums_pitch});
  }
};

template <class T>
struct BackwardRows {
  Strided<const T> tape;
  Strided<T> grads, sum_grads;
  const T* multipliers;
  int64_t pitch;

  struct Unit {
    using Value = Vec<T>;
    const T* tape;
    T *grads, *sum_grads;
    const T* multipliers;
    int64_t pitch;

    Value saved(int field) const { return Value::load(tape + field * pitch); }
    Value multiplier(int slot) const { return Value::load(multipliers + slot * pitch); }
    Value grad(int field) const { return Value::load(grads + field * pitch); }
    void set_grad(int field, Value value) const { value.store(grads + field * pitch); }
    Value sum_grad(int field) const { return Value::load(sum_grads + field * pitch); }
    void set_sum_grad(int field, Value value) const { value.store(sum_grads + field * pitch); }
  };

  template <class Equations>
  void apply(const Equations& cell, int phase, int64_t row, int64_t unit) const {
    cell.backward(phase, Unit{tape.row(row) + unit, grads.row(row) + unit,
                              sum_grads.row(row) + unit, multipliers + unit, pitch});
  }
};

template <bool stock, class Equations, template <class> class StepRows, class T>
[[gnu::flatten, gnu::noinline]] void apply_to_units(const Equations& given, int phase,
                                                    const StepRows<T> step, int64_t rows,
                                                    Range units) {
  const Equations cell = stock ? Equations{} : given;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t unit = units.begin; unit < units.end; unit += lanes<T>) {
      step.apply(cell, phase, row, unit);
    }
  }
}

// torch's own cells are compiled a second time, with their options as constants.
template <class StepRows>
void run_pointwise(const Cell& cell, int phase, const StepRows& step, int64_t rows, Range units) {
  std::visit(
      [&]<class Equations>(const Equations& equations) {
        if (equations == Equations{})
          return apply_to_units<true>(equations, phase, step, rows, units);
        apply_to_units<false>(equations, phase, step, rows, units);
      },
      cell);
}

}  // namespace pyrnn::cpu::PYRNN_ISA
