#include "bindings/calls.h"

#include <optional>

#include "checked.h"
#include "cpu/kernels.h"

namespace pyrnn::bindings {
namespace {

constexpr const char* state_names[max_states] = {"the hidden state", "the cell state",
                                                 "the gates state"};

// What forward and backward both take, checked.
class Arguments {
 public:
  Arguments(const Stack& stack, int layout, py::handle schedule, py::handle input)
      : stack(stack),
        tensors(input),
        dense_(schedule.is_none() ? std::optional(Geometry::dense_schedule(Layout(layout), input))
                                  : std::nullopt),
        schedule(dense_ ? *dense_ : schedule.cast<const Schedule&>()),
        geometry(Layout(layout), this->schedule),
        states(stack.program.states.size()),
        parameter_count(stack.program.parameters.size() * stack.layers * stack.directions) {}

  Shape state_shape(size_t state) const {
    return geometry.state(stack.layers * stack.directions, stack.program.states[state].units());
  }
  int64_t output_width(size_t state) const {
    return stack.directions * stack.program.states[state].size;
  }
  const Parameter& parameter(size_t index) const {
    return stack.program.parameters[index % stack.program.parameters.size()];
  }
  Shape parameter_shape(size_t index) const {
    const int layer = static_cast<int>(index / stack.program.parameters.size()) / stack.directions;
    const Parameter& shape = parameter(index);
    return shape.columns ? Shape{shape.rows, stack.columns(layer, shape)} : Shape{shape.rows};
  }

  template <class T>
  Rows<const T> read_rows(py::handle tensor, int64_t width, const char* name, bool may_broadcast) {
    Shape strides;
    void* data = tensors.strided(tensor, geometry.rows(width), name, may_broadcast, strides);
    return geometry.view<const T>(data, strides);
  }

  template <class T>
  Rows<T> allocate_rows(py::list& results, int64_t width, const Shape& strides) {
    return geometry.view<T>(tensors.allocate(results, geometry.rows(width), strides), strides);
  }

  // An empty list stands for zeros.
  template <class T>
  States<const T> read_states(const py::sequence& given) {
    States<const T> pointers = {};
    const size_t count = given.size();
    require(count == 0 || count == states, "expected ", states, " states, got ", count);
    for (size_t i = 0; i < count; ++i) {
      pointers[i] = static_cast<T*>(tensors.contiguous(given[i], state_shape(i), state_names[i]));
    }
    return pointers;
  }

  template <class T>
  std::vector<const T*> read_parameters(const py::sequence& given) {
    require(given.size() == parameter_count, "expected ", parameter_count, " parameters");
    std::vector<const T*> pointers(parameter_count);
    for (size_t i = 0; i < parameter_count; ++i) {
      const char* name = parameter(i).name.c_str();
      pointers[i] = static_cast<T*>(tensors.contiguous(given[i], parameter_shape(i), name));
      require<py::type_error>(pointers[i], name, " must be a Tensor, got None");
    }
    return pointers;
  }

  template <class T>
  Shape tape_shape() const {
    return {cpu::kernels().of<T>().tape_size(stack, schedule)};
  }

  // Calls body<float>() or body<double>().
  template <class Body>
  py::list typed(Body body) {
    return tensors.is_double() ? body.template operator()<double>()
                               : body.template operator()<float>();
  }

  const Stack& stack;
  Tensors tensors;

 private:
  const std::optional<Schedule> dense_;

 public:
  const Schedule& schedule;
  const Geometry geometry;
  const size_t states, parameter_count;
};

}  // namespace

py::list forward(const Stack& stack, int layout, py::handle schedule, py::handle input,
                 const py::sequence& initial, const py::sequence& parameters, uint32_t seed,
                 int threads, int outputs, bool keep_tape) {
  Arguments given(stack, layout, schedule, input);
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
    if (keep_tape)
      call.tape = static_cast<T*>(given.tensors.allocate(results, given.tape_shape<T>()));
    {
      const py::gil_scoped_release released;
      cpu::kernels().of<T>().forward(call);
    }
    return results;
  });
}

py::list backward(const Stack& stack, int layout, py::handle schedule, py::handle input,
                  const py::sequence& parameters, uint32_t seed, int threads, py::handle tape,
                  const py::sequence& d_outputs, const py::sequence& d_final,
                  const py::sequence& wanted) {
  Arguments given(stack, layout, schedule, input);
  const size_t outputs = d_outputs.size();
  require(std::cmp_less_equal(outputs, stack.program.emitted_states),
          "this cell has fewer outputs");
  require(!tape.is_none(), "backward needs the tape");
  return given.typed([&]<class T>() {
    const std::vector<const T*> weights = given.read_parameters<T>(parameters);
    BackwardCall<T> call{{stack, given.schedule,
                          given.read_rows<T>(input, stack.input_size, "input", false), weights,
                          seed, threads}};
    call.tape = static_cast<T*>(given.tensors.contiguous(tape, given.tape_shape<T>(), "the tape"));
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
      cpu::kernels().of<T>().backward(call);
    }
    return results;
  });
}

}  // namespace pyrnn::bindings
