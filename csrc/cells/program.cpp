#include "cells/program.h"

#include <utility>

namespace pyrnn {

Program::Program(const Sizes& sizes, const Layout& layout, int blocks)
    : sizes(sizes),
      states{{.size = sizes.output}},
      operand_fields(layout.operand_fields),
      tape_fields(layout.tape_fields),
      sum_fields(layout.sum_fields),
      recurrent_operand(layout.recurrent_operand),
      multiplier_slots(layout.multiplier_slots) {
  const int64_t rows = blocks * sizes.hidden;
  add_parameter("weight_ih", rows, Parameter::input_columns);
  add_parameter("weight_hh", rows, sizes.output);
  if (sizes.bias) {
    add_parameter("bias_ih", rows);
    add_parameter("bias_hh", rows);
  }
}

int Program::add_parameter(std::string name, int64_t rows, int64_t columns) {
  parameters.push_back({std::move(name), rows, columns});
  return static_cast<int>(parameters.size()) - 1;
}

void Program::add_biases(int parameter, const Fields& sums) {
  for (int j = 0; j < sums.count; ++j) {
    coefficients.push_back({.parameter = parameter, .block = sums.order[j], .sum = sums.first + j});
  }
}

void Program::add_product(int parameter, const Fields& operand, const Fields& result) {
  operations.push_back({.operand = operand, .result = result, .parameter = parameter});
}

void Program::add_normalisation(int gain, const Fields& raw, const Fields& result) {
  operations.push_back({.kind = Operation::normalise,
                        .operand = raw,
                        .result = result,
                        .saved = tape_fields,
                        .gain = multiplier_slots,
                        .statistic = normalisations++});
  for (int j = 0; j < result.count; ++j) {
    coefficients.push_back(
        {gain, result.order[j], result.first + j, tape_fields++, multiplier_slots++});
  }
}

void Program::add_pointwise(int phase, int64_t size) {
  operations.push_back({.kind = Operation::pointwise, .result = {.size = size}, .phase = phase});
}

void Program::add_input_and_recurrent(const Fields& input_sums, const Fields& recurrent_sums,
                                      bool layer_norm) {
  const Fields h{.first = recurrent_operand, .size = sizes.output};
  if (sizes.bias) {
    add_biases(bias_ih, input_sums);
    add_biases(bias_hh, recurrent_sums);
  }
  if (!layer_norm) {
    input_result = input_sums;
    add_product(weight_hh, h, recurrent_sums);
    return;
  }
  const auto raw_copy_of = [this](Fields sums) {
    sums.first = std::exchange(sum_fields, sum_fields + sums.count);
    return sums;
  };
  input_result = raw_copy_of(input_sums);
  const Fields raw = raw_copy_of(recurrent_sums);
  add_product(weight_hh, h, raw);
  add_normalisation(add_parameter("gain_ih", input_sums.units()), input_result, input_sums);
  add_normalisation(add_parameter("gain_hh", raw.units()), raw, recurrent_sums);
}

}  // namespace pyrnn
