// Forward and backward as Python sees them. pyrnn/_C.pyi describes the arguments.
#pragma once

#include "bindings/tensors.h"

namespace pyrnn::bindings {

py::list forward(const Stack& stack, int layout, py::handle schedule, py::handle input,
                 const py::sequence& initial, const py::sequence& parameters, uint32_t seed,
                 int threads, int outputs, int64_t tape_size);

py::list backward(const Stack& stack, int layout, py::handle schedule, py::handle input,
                  const py::sequence& parameters, uint32_t seed, int threads, py::handle tape,
                  const py::sequence& d_outputs, const py::sequence& d_final,
                  const py::sequence& wanted);

}  // namespace pyrnn::bindings
