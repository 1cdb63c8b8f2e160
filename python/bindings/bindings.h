#pragma once

#include <pybind11/pybind11.h>
#include <torch/csrc/utils/pybind.h>

namespace lambent::python {

namespace py = pybind11;

void bind_optimizers(py::module_& module);

}  // namespace lambent::python
