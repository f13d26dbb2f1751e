// What calls.h needs to know of the CPU back end.
#pragma once

#include <cstring>

#include "bindings/arguments.h"
#include "cpu/kernels.h"
#include "cpu/tape_memory.h"

namespace pyrnn::bindings {

struct CpuBackend {
  using Seed = uint32_t;
  using Setting = int;

  static Device device() { return {}; }

  template <class Body>
  static auto typed(Arguments& given, const Items&, Body body) {
    Tensors& tensors = given.tensors;
    if (tensors.dtype() == float64) return body.template operator()<double, double>(tensors);
    require(tensors.dtype() == float32, "the CPU kernels need float32 or float64");
    return body.template operator()<float, float>(tensors);
  }

  template <class T>
  static TapeRates tape_rates(const Stack& stack) {
    return cpu::kernels_for<T>().tape_rates(stack);
  }

  // A tape has gaps that nothing writes or reads. An operator's is zeroed, for the tools that
  // compare all of its results, unless it is so large that this would take too long.
  template <class T>
  static T* allocate_tape(Arguments& given, py::list& results, int64_t elements,
                          bool for_operator) {
    const int64_t bytes = checked_size({elements}) * sizeof(T);
    if (bytes < cpu::TapeMemory::smallest_bytes) {
      void* data = given.tensors.allocate(results, {elements});
      return static_cast<T*>(for_operator ? std::memset(data, 0, bytes) : data);
    }
    auto memory = std::make_unique<cpu::TapeMemory>(bytes);
    T* data = reinterpret_cast<T*>(memory->data());
    const py::object torch = py::module_::import("torch");
    const py::object dtype = torch.attr(std::is_same_v<T, float> ? "float32" : "float64");
    results.append(torch.attr("frombuffer")(std::move(memory), py::arg("dtype") = dtype));
    return data;
  }

  template <template <class, class> class Pass, class T>
  void run(Arguments&, Pass<T, T>& call) const {
    call.seed = seed;
    call.threads = threads;
    const py::gil_scoped_release released;
    if constexpr (std::is_same_v<Pass<T, T>, ForwardCall<T>>) {
      cpu::kernels_for<T>().forward(call);
    } else {
      cpu::kernels_for<T>().backward(call);
    }
  }

  uint32_t seed;
  int threads;
};

}  // namespace pyrnn::bindings
