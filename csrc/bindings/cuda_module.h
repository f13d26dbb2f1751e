// The contents of the extension module pyrnn._cuda, which the tests' emulation offers too. Its
// classes are local to each module, so that both can be loaded.
#pragma once

#include <pybind11/stl.h>

#include "bindings/calls.h"
#include "bindings/cuda_backend.h"

namespace pyrnn::bindings {

inline void bind_cuda_planner(py::module_& module) {
  using namespace py::literals;
  using cuda::Card, cuda::Form, cuda::Plan, cuda::Request;
  py::class_<Card>(module, "Card", py::module_local())
      .def(py::init<int, int, int, int, bool, bool>(), "multiprocessors"_a, "shared_bytes"_a,
           "registers"_a, "cluster_blocks"_a, "tensor_cores"_a, "cooperative"_a)
      .def_readonly("multiprocessors", &Card::multiprocessors)
      .def_readonly("shared_bytes", &Card::shared_bytes)
      .def_readonly("registers", &Card::registers)
      .def_readonly("cluster_blocks", &Card::cluster_blocks)
      .def_readonly("tensor_cores", &Card::tensor_cores);
  py::class_<Request>(module, "Request", py::module_local())
      .def(py::init([](const std::vector<std::string>& names, bool falls_back, bool tensor_cores,
                       bool tf32, uint16_t blocks, uint16_t sequences, uint32_t chunk_rows) {
             std::vector<Form> forms;
             for (const std::string& name : names) forms.push_back(cuda::form_named(name));
             return Request{forms, falls_back, tensor_cores, tf32, blocks, sequences, chunk_rows};
           }),
           "forms"_a, "falls_back"_a, "tensor_cores"_a, "tf32"_a, "blocks"_a = 0, "sequences"_a = 0,
           "chunk_rows"_a = 0);
  py::class_<Plan>(module, "Plan", py::module_local())
      .def_property_readonly("form", [](const Plan& plan) { return cuda::name_of(plan.form); })
      .def_readonly("step_microseconds", &Plan::step_microseconds)
      .def_readonly("tensor_cores", &Plan::tensor_cores)
      .def_readonly("teams", &Plan::teams)
      .def_readonly("blocks", &Plan::blocks)
      .def_readonly("sequences", &Plan::sequences)
      .def_readonly("units", &Plan::units)
      .def_property_readonly("shared_bytes", [](const Plan& plan) { return plan.shared.bytes; })
      .def("__repr__", &Plan::describe);
  module.def("rank_plans", &cuda::rank_plans, "stack"_a, "batch"_a, "element_bytes"_a, "backward"_a,
             "card"_a, "request"_a);
}

inline void bind_cuda(py::module_& module) {
  bind_cuda_planner(module);
  py::class_<CudaSetting>(module, "Setting", py::module_local())
      .def(py::init<int, cuda::Card, uintptr_t, uintptr_t, cuda::Request, py::object>());
  module.def("find_card",
             [](int device) { return cuda::find_card(device, cuda::any_kernel<float>()); });
  module.def("load_blas", &cuda::load_blas);
  module.def("tape_rates", [](const Stack& stack, int element_bytes) {
    const TapeRates rates = cuda::TapeLayout::rates(stack, element_bytes);
    return py::make_tuple(rates.fixed, rates.per_row, rates.per_sequence);
  });
  bind_directly<forward<CudaBackend>>(module, "forward");
  bind_directly<backward<CudaBackend>>(module, "backward");
}

}  // namespace pyrnn::bindings
