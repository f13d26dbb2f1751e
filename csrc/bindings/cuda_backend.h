// What calls.h needs to know of the CUDA back end.
#pragma once

#include <optional>

#include "bindings/arguments.h"
#include "cuda/kernels.h"
#include "cuda/layout.h"

namespace pyrnn::bindings {

// Where and how a call runs. pyrnn/_cuda.pyi describes it.
struct CudaSetting {
  int device;
  cuda::Card card;
  uintptr_t stream, blas_handle;
  cuda::Request request;
  py::object reset;
};

struct CudaBackend {
  using Seed = py::handle;
  using Setting = const CudaSetting&;

  Device device() const { return {cuda::memory_kind, setting.device}; }

  template <class Body>
  auto typed(Arguments& given, const Items& parameters, Body body) const {
    const Dtype dtype = given.tensors.dtype();
    if (dtype == float64) return body.template operator()<double, double>(given.tensors);
    if (dtype == float32) return body.template operator()<float, float>(given.tensors);
    require(dtype == float16 || dtype == bfloat16, "the CUDA kernels need a floating-point dtype");
    const py::handle weight = parameters[0];
    Tensors wider(weight, "weight_ih", device());
    const auto with_parameters = [&]<class T>() {
      return wider.dtype() == float32 ? body.template operator()<T, float>(wider)
                                      : body.template operator()<T, T>(given.tensors);
    };
    return dtype == float16 ? with_parameters.template operator()<cuda::Half>()
                            : with_parameters.template operator()<cuda::BFloat16>();
  }

  template <class T>
  static TapeRates tape_rates(const Stack& stack) {
    return cuda::TapeLayout::rates(stack, sizeof(T));
  }

  template <class T>
  static T* allocate_tape(Arguments& given, py::list& results, int64_t elements, bool) {
    return static_cast<T*>(given.tensors.allocate(results, {elements}));
  }

  template <template <class, class> class Pass, class T, class P>
  void run(Arguments& given, const Pass<T, P>& call) const {
    require(reinterpret_cast<uintptr_t>(call.tape) % sizeof(cuda::Piece) == 0,
            "the saved activations have been moved to memory that is not aligned");
    // torch's allocator reuses memory in the order of the stream, so none of these need outlive the
    // launches.
    py::list workspace;
    std::optional<Tensors> seeds, resets;
    const cuda::Context context{
        {setting.device, setting.card, reinterpret_cast<void*>(setting.stream),
         reinterpret_cast<void*>(setting.blas_handle), setting.request.tf32},
        setting.request,
        read_seed(call.stack, seeds),
        read_reset(given.geometry, resets),
        [&](int64_t bytes) {
          const py::gil_scoped_acquire acquired;
          return given.tensors.allocate(workspace, {ceil_div(bytes, sizeof(T))});
        }};
    const py::gil_scoped_release released;
    if constexpr (std::is_same_v<Pass<T, P>, ForwardCall<T, P>>) {
      cuda::forward(call, context);
    } else {
      cuda::backward(call, context);
    }
  }

  const int64_t* read_seed(const Stack& stack, std::optional<Tensors>& reader) const {
    if (!stack.recurrent_dropout && !stack.weight_dropout && !(stack.zoneout && stack.training)) {
      return nullptr;
    }
    reader.emplace(seed, "the seed", device());
    require(reader->dtype() == Dtype{dlpack::integer, 64}, "the seed must be int64");
    return static_cast<const int64_t*>(reader->contiguous(seed, {}, "the seed"));
  }

  Rows<const bool> read_reset(const Geometry& geometry, std::optional<Tensors>& reader) const {
    if (setting.reset.is_none()) return {};
    reader.emplace(setting.reset, "reset", device());
    require(reader->dtype() == Dtype{dlpack::boolean, 8}, "reset must be boolean");
    Shape strides;
    void* flags = reader->strided(setting.reset, geometry.rows(1), "reset", false, strides);
    return geometry.view<const bool>(flags, strides);
  }

  py::handle seed;
  const CudaSetting& setting;
};

}  // namespace pyrnn::bindings
