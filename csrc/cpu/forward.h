// The forward time loop.
#pragma once

#include "cpu/normalise.h"
#include "cpu/pointwise.h"
#include "cpu/sweep.h"

namespace pyrnn::cpu::PYRNN_ISA {

template <class T>
class ForwardSweep : Sweep<T> {
  using Base = Sweep<T>;
  using Base::axis, Base::own, Base::parameter;
  using Base::chunk_rows, Base::direction, Base::group_rows, Base::input_size, Base::layout;
  using Base::pitch, Base::program, Base::schedule, Base::team;
  using V = Vec<T>;

 public:
  // `tape` is this layer and direction's part, or null.
  ForwardSweep(const ForwardCall<T>& call, const Plan& plan, const Assignment& assignment,
               Team& team, Rows<const T> input, Outputs<T> outputs, T* tape)
      : Base(call, plan, assignment, team),
        call_(call),
        input_(input),
        outputs_(outputs),
        keeps_tape_(tape != nullptr),
        // Without a tape, two levels take turns.
        levels_{tape ? tape : team.take_shared<T>(2 * group_rows * layout.tape_stride),
                layout.tape_stride},
        inputs_{nullptr, layout.spread(input_size)},
        sums_{nullptr, layout.sums_stride},
        input_weights_(parameter(Program::weight_ih), input_size, this->input_axis(),
                       axis(program.input_result), own(program.input_result),
                       this->usage_by_chunks(), team.scratch) {
    inputs_.data = team.scratch.take<T>(chunk_rows * inputs_.stride);
    // Only a normalisation reads another thread's sums.
    sums_.data = program.normalisations ? team.take_shared<T>(chunk_rows * sums_.stride)
                                        : team.scratch.take<T>(chunk_rows * sums_.stride);
    for (const Operation& operation : program.operations) {
      if (operation.kind != Operation::product) continue;
      step_weights_.emplace_back(parameter(operation.parameter), operation.operand.units(),
                                 axis(operation.operand), axis(operation.result),
                                 own(operation.result), this->usage_by_steps(), team.scratch);
    }
  }

  void run() {
    this->for_each_group([this](const Group& group) { run_group(group); });
  }

 private:
  void run_group(const Group& group) {
    if (group.slots.begin != this->slots.begin) team.sync();  // the levels are about to be reused
    Strided<T> level = levels_.from(keeps_tape_ ? group.tape_rows().begin : 0, 0);
    load_initial_states(group, level);
    store_final_states(group, 0, level);
    for (int64_t step = 0; step < group.steps();) {
      const int64_t chunk_end = start_sums(group, step);
      for (Strided<T> sums = sums_; step < chunk_end; ++step) {
        const Strided<T> next = keeps_tape_ ? level.from(group.level_rows(step), 0)
                                            : levels_.from(step % 2 ? 0 : group_rows, 0);
        run_step(group, step, {level, next, sums, this->multipliers(), pitch});
        store_final_states(group, step + 1, next);
        sums = sums.from(group.active(step), 0);
        level = next;
      }
    }
  }

  // Sets the sums of as many steps as fit in a chunk to the biases plus W_ih x, and returns the
  // step after them.
  int64_t start_sums(const Group& group, int64_t step) {
    int64_t rows = 0;
    for (; step < group.steps() && rows + group.active(step) <= chunk_rows; ++step) {
      for (int64_t row = 0, active = group.active(step); row < active; ++row) {
        const int64_t slot = group.slots.begin + row;
        copy(input_.row(schedule, slot, schedule.index(slot, step, direction)), inputs_.row(rows++),
             input_size);
      }
    }
    if (program.normalisations) team.sync();
    const Fields& result = program.input_result;
    for (int field = 0; field < program.sum_fields; ++field) {
      if (field < result.first || field >= result.first + result.count)
        start_from_bias(field, rows);
    }
    const int64_t offset = result.first * pitch;
    input_weights_.multiply(inputs_, rows, {this->biases() + offset, 0}, sums_.from(0, offset));
    return step;
  }

  void start_from_bias(int field, int64_t rows) {
    Range units = this->own_hidden();
    for (const Operation& operation : program.operations) {
      if (operation.kind == Operation::product && operation.result.first == field) {
        units = own(operation.result);
      }
    }
    const T* bias = this->biases() + field * pitch;
    for (int64_t row = 0; row < rows; ++row) {
      T* sums = sums_.row(row) + field * pitch;
      for (int64_t unit = units.begin; unit < units.end; unit += V::lanes) {
        V::load(bias + unit).store(sums + unit);
      }
    }
  }

  void run_step(const Group& group, int64_t step, const ForwardRows<T>& at) {
    const int64_t rows = group.active(step);
    this->clear_at_resets(group, step, at.tape);
    const Strided<T> dropped = at.tape.from(0, program.recurrent_operand * pitch);
    this->for_dropout_masks(group, step, [&](int64_t row, int64_t unit, V mask) {
      (V::load(at.tape.row(row) + unit) * mask).store(dropped.row(row) + unit);
    });

    auto weights = step_weights_.begin();
    Operation::Kind previous = Operation::pointwise;
    for (const Operation& operation : program.operations) {
      this->sync_before(operation, previous);
      const Range units = own(operation.result);
      if (operation.kind == Operation::product) {
        const Strided<T> result = at.sums.from(0, operation.result.first * pitch);
        (weights++)->multiply(at.tape.from(0, operation.operand.first * pitch), rows, result,
                              result);
      } else if (operation.kind == Operation::normalise) {
        normalise(operation, layout, at, rows, units);
      } else {
        run_pointwise(this->stack.cell, operation.phase, at, rows, units);
      }
    }

    this->for_zoneout_masks(group, step, [&](int64_t row, int64_t offset, V kept) {
      T* next = at.next.row(row) + offset;
      (kept * V::load(at.tape.row(row) + offset) + (1 - kept) * V::load(next)).store(next);
    });
    emit_outputs(group, step, at.next);
  }

  void emit_outputs(const Group& group, int64_t step, Strided<const T> level) {
    for (int state = 0; state < program.emitted_states; ++state) {
      const Rows<T>& output = outputs_[state];
      if (!output.data) continue;
      const Fields& fields = program.states[state];
      const Range units = own(fields);
      for (int64_t row = 0, active = group.active(step); row < active; ++row) {
        const int64_t slot = group.slots.begin + row;
        T* to = output.row(schedule, slot, schedule.index(slot, step, direction));
        copy(level.row(row) + fields.first * pitch + units.begin,
             to + direction * fields.size + units.begin, units.size());
      }
    }
  }

  void load_initial_states(const Group& group, Strided<T> level) {
    for (int64_t row = 0; row < group.slots.size(); ++row) {
      this->for_each_state_part(
          group.slots.begin + row, [&](size_t state, int64_t offset, int64_t from, int64_t count) {
            load_padded(call_.initial[state], from, level.row(row) + offset, count);
          });
    }
  }

  // For the sequences that have exactly `steps` real steps.
  void store_final_states(const Group& group, int64_t steps, Strided<const T> level) {
    for (int64_t row = group.active(steps), end = group.level_rows(steps); row < end; ++row) {
      this->for_each_state_part(group.slots.begin + row,
                                [&](size_t state, int64_t offset, int64_t to, int64_t count) {
                                  copy(level.row(row) + offset, call_.final[state] + to, count);
                                });
    }
  }

  const ForwardCall<T>& call_;
  const Rows<const T> input_;
  const Outputs<T> outputs_;
  const bool keeps_tape_;
  const Strided<T> levels_;
  Strided<T> inputs_, sums_;  // of one chunk
  Weights<T, true> input_weights_;
  std::vector<Weights<T, true>> step_weights_;
};

}  // namespace pyrnn::cpu::PYRNN_ISA
