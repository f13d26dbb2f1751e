// Copies the lengths, indices and flags that a schedule is made from.
#pragma once

#include <pybind11/numpy.h>

#include <memory>
#include <span>

#include "bindings/tensors.h"
#include "checked.h"

namespace pyrnn::bindings {

// A matrix, row by row. A vector is one row, and None has no entries.
template <class T, Dtype dtype>
class HostTable {
 public:
  explicit HostTable(py::handle values, bool transposed = false) {
    if (values.is_none()) return;
    if (const std::optional<HostView> view = view_on_host(values, dtype)) {
      copy(*view, transposed);
      return;
    }
    // Other devices, types and subclasses, for which torch and NumPy take a microsecond.
    const py::array_t<T, py::array::c_style> array(
        is_tensor(values) ? values.attr("numpy")(py::arg("force") = true)
                          : py::reinterpret_borrow<py::object>(values));
    const Shape shape = shape_of(array);
    copy({array.data(), shape, contiguous_strides_of(shape)}, transposed);
  }

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  std::span<const T> entries() const {
    return {entries_.get(), static_cast<size_t>(rows_ * columns_)};
  }

 private:
  void copy(const HostView& view, bool transposed) {
    const bool is_matrix = view.shape.rank == 2;
    require<std::invalid_argument>(is_matrix || view.shape.rank == 1,
                                   "a schedule is made from vectors and matrices");
    const int row_axis = transposed, column_axis = is_matrix && !transposed;
    rows_ = is_matrix ? view.shape[row_axis] : 1;
    columns_ = view.shape[column_axis];
    entries_.reset(new T[checked_size({rows_, columns_})]);
    for (int64_t row = 0; row < rows_; ++row) {
      const T* source = static_cast<const T*>(view.data) + row * view.strides[row_axis];
      for (int64_t column = 0; column < columns_; ++column) {
        entries_[row * columns_ + column] = source[column * view.strides[column_axis]];
      }
    }
  }

  int64_t rows_ = 0, columns_ = 0;
  std::unique_ptr<T[]> entries_;
};

using Indices = HostTable<int64_t, Dtype{dlpack::integer, 64}>;
using Flags = HostTable<bool, Dtype{dlpack::boolean, 8}>;

}  // namespace pyrnn::bindings
