#include "bindings/calls.h"

#include <optional>

#include "bindings/arguments.h"

namespace pyrnn::bindings {
namespace {

// The given schedule or, for None, that of an input without padding, which `dense` then holds.
const Schedule& schedule_of(py::handle given, int layout, py::handle input,
                            std::optional<Schedule>& dense) {
  if (!given.is_none()) return given.cast<const Schedule&>();
  return dense.emplace(Geometry::dense_schedule(Layout(layout), input));
}

}  // namespace

py::list forward(const Stack& stack, int layout, py::handle schedule, py::handle input,
                 const py::sequence& initial, const py::sequence& parameters, uint32_t seed,
                 int threads, int outputs, int64_t tape_size) {
  std::optional<Schedule> dense;
  Arguments given(stack, Layout(layout), schedule_of(schedule, layout, input, dense), input);
  require(given.schedule.steps() > 0, "Expected sequence length to be larger than 0 in RNN");
  require(outputs <= stack.program.emitted_states, "this cell has fewer outputs");
  return given.typed([&]<class T>() {
    const std::vector<const T*> weights = given.read_parameters<T>(parameters);
    ForwardCall<T> call{{stack, given.schedule,
                         given.read_rows<T>(input, stack.input_size, "input", false), weights, seed,
                         threads}};
    call.initial = given.read_states<T>(initial);
    py::list results;
    for (int i = 0; i < outputs; ++i) {
      const int64_t width = given.output_width(i);
      call.outputs[i] =
          given.allocate_rows<T>(results, width, given.geometry.output_strides(width));
    }
    for (size_t i = 0; i < given.states; ++i) {
      call.final[i] = static_cast<T*>(given.tensors.allocate(results, given.state_shape(i)));
    }
    if (tape_size > 0) call.tape = given.allocate_tape<T>(results, tape_size);
    {
      const py::gil_scoped_release released;
      cpu::kernels_for<T>(stack).forward(call);
    }
    return results;
  });
}

py::list backward(const Stack& stack, int layout, py::handle schedule, py::handle input,
                  const py::sequence& parameters, uint32_t seed, int threads, py::handle tape,
                  const py::sequence& d_outputs, const py::sequence& d_final,
                  const py::sequence& wanted) {
  std::optional<Schedule> dense;
  Arguments given(stack, Layout(layout), schedule_of(schedule, layout, input, dense), input);
  const size_t outputs = d_outputs.size();
  require(std::cmp_less_equal(outputs, stack.program.emitted_states),
          "this cell has fewer outputs");
  require(is_tensor(tape), "backward needs the tape");
  return given.typed([&]<class T>() {
    const std::vector<const T*> weights = given.read_parameters<T>(parameters);
    BackwardCall<T> call{{stack, given.schedule,
                          given.read_rows<T>(input, stack.input_size, "input", false), weights,
                          seed, threads}};
    call.tape = given.read_tape<T>(tape);
    call.d_final = given.read_states<T>(d_final);
    for (size_t i = 0; i < outputs; ++i) {
      call.d_outputs[i] =
          given.read_rows<T>(d_outputs[i], given.output_width(i), "the output's gradient", true);
    }

    py::list results;
    const auto next_is_wanted = [&] {
      if (py::object(wanted[results.size()]).is(py::handle(Py_True))) return true;
      results.append(py::none());
      return false;
    };
    const auto gradient = [&](const Shape& shape) {
      return next_is_wanted() ? static_cast<T*>(given.tensors.allocate(results, shape)) : nullptr;
    };
    if (next_is_wanted()) {
      call.d_input = given.allocate_rows<T>(results, stack.input_size,
                                            given.geometry.contiguous_strides(stack.input_size));
    }
    std::vector<T*> d_parameters(given.parameter_count);
    for (size_t i = 0; i < d_parameters.size(); ++i)
      d_parameters[i] = gradient(given.parameter_shape(i));
    call.d_parameters = d_parameters;
    for (size_t i = 0; i < given.states && results.size() < wanted.size(); ++i) {
      call.d_initial[i] = gradient(given.state_shape(i));
    }
    {
      const py::gil_scoped_release released;
      cpu::kernels_for<T>(stack).backward(call);
    }
    return results;
  });
}

}  // namespace pyrnn::bindings
