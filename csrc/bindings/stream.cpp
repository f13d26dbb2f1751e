#include "bindings/stream.h"

#include <pybind11/numpy.h>

#include "bindings/cpu_backend.h"

namespace pyrnn::bindings {

Stream::Stream(const Stack& stack, const py::sequence& parameters, const py::sequence& states,
               int64_t batch, bool batch_first)
    : stack_(stack),
      parameters_(parameters),
      states_(states),
      batch_(batch),
      chunk_layout_(batch_first ? Layout::batch_major : Layout::time_major) {
  const Schedule schedule = Schedule::dense(1, batch);
  Arguments given(stack_, Layout::time_major, schedule, states_[0]);
  CpuBackend::typed(given, parameters_, [&]<class T, class>(Tensors& tensors) {
    Typed<T> typed{
        given.read_parameters<T>(tensors, parameters_), {}, cpu::kernels_for<T>().make_stream()};
    std::ranges::transform(given.read_states<T>(tensors, states_), typed.states.begin(),
                           [](const T* state) { return const_cast<T*>(state); });
    typed_ = std::move(typed);
  });
  require(stack.directions == 1 && !given.tensors.made_copies(),
          "a stream needs one direction and contiguous tensors");
}

py::object Stream::advance(py::handle input, int threads) {
  return std::visit([&](auto& typed) { return advance_typed(typed, input, threads); }, typed_);
}

template <class T>
py::object Stream::advance_typed(Typed<T>& typed, py::handle input, int threads) {
  constexpr int aligned = py::detail::npy_api::NPY_ARRAY_ALIGNED_;
  using Array = py::array_t<T, py::array::c_style | aligned>;
  const bool tensor = is_tensor(input);
  require<py::type_error>(tensor || py::isinstance<py::array>(input),
                          "a stream takes a Tensor or a NumPy array, got ",
                          Py_TYPE(input.ptr())->tp_name);
  const Shape shape = shape_of(input);
  const Layout layout = shape.rank == 2 ? Layout::step : chunk_layout_;
  const int64_t steps = shape.rank == 2 ? 1 : shape[layout == Layout::batch_major];
  const Schedule schedule = Schedule::dense(steps, batch_);
  const Geometry geometry(layout, schedule);
  const int64_t inputs = stack_.input_size, outputs = stack_.output_size();
  if (shape != geometry.rows(inputs)) {
    const std::string batch = std::to_string(batch_);
    fail<std::invalid_argument>(
        "this stream takes a frame (", batch, ", ", inputs, ") or a chunk (",
        chunk_layout_ == Layout::batch_major ? batch + ", steps" : "steps, " + batch, ", ", inputs,
        "), got ", std::string(py::str(py::tuple(py::list(input.attr("shape"))))));
  }

  ForwardCall<T> call{{stack_, schedule, {}, typed.parameters, 0, threads}};
  std::ranges::copy(typed.states, call.initial.begin());
  call.final = typed.states;
  const auto run = [&] {
    const py::gil_scoped_release released;
    const std::lock_guard lock(advancing_);
    if (steps > 0) typed.kernel->forward(call);
  };
  if (tensor) {
    Arguments given(stack_, layout, schedule, states_[0]);
    py::list results;
    call.input = given.read_rows<T>(input, inputs, "input", false);
    call.outputs[0] = given.allocate_rows<T>(results, outputs, geometry.output_strides(outputs));
    run();
    return results[0];
  }
  if (!py::array_t<T, 0>::check_(input)) {
    fail("input has dtype ", std::string(py::str(input.attr("dtype"))), ", but the call runs in ",
         std::string(py::str(py::dtype::of<T>())));
  }
  const Array array(py::reinterpret_borrow<py::object>(input));
  const Shape sizes = geometry.rows(outputs);
  Array output(py::array::ShapeContainer(sizes.sizes.begin(), sizes.sizes.begin() + sizes.rank));
  call.input =
      geometry.view<const T>(const_cast<T*>(array.data()), geometry.contiguous_strides(inputs));
  call.outputs[0] = geometry.view<T>(output.mutable_data(), geometry.contiguous_strides(outputs));
  run();
  return output;
}

}  // namespace pyrnn::bindings
