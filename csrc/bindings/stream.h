// The compiled half of pyrnn.Stream. It checks the weights and states once and each input per call.
#pragma once

#include <variant>

#include "bindings/fork_safe_mutex.h"
#include "bindings/tensors.h"
#include "cpu/kernels.h"

namespace pyrnn::bindings {

class Stream {
 public:
  // The tensors must be contiguous and belong to the stream alone.
  Stream(const Stack& stack, const py::sequence& parameters, const py::sequence& states,
         int64_t batch, bool batch_first);

  // Takes a tensor or an array, and gives the output in kind.
  py::object advance(py::handle input, int threads);

 private:
  template <class T>
  struct Typed {
    std::vector<const T*> parameters;
    States<T> states;
    std::unique_ptr<cpu::StreamKernel<T>> kernel;
  };

  template <class T>
  py::object advance_typed(Typed<T>& typed, py::handle input, int threads);

  const Stack stack_;
  const py::tuple parameters_, states_;
  const int64_t batch_;
  const Layout chunk_layout_;
  std::variant<Typed<float>, Typed<double>> typed_;
  ForkSafeMutex advancing_;
};

}  // namespace pyrnn::bindings
