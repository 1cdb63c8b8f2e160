#pragma once

#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl/filesystem.h>
#include <torch/csrc/utils/pybind.h>

#include "lambent/optim/rules.h"

namespace lambent::python {

namespace py = pybind11;

using WithoutGil = py::call_guard<py::gil_scoped_release>;

/// `kind` is lamb or lars. Options that are not given keep their C++ defaults.
optim::Rule rule_from(const std::string& kind, const py::dict& given);

void bind_booster(py::module_& module);
void bind_optimizers(py::module_& module);
void bind_ranks(py::module_& module);
void bind_video(py::module_& module);

}  // namespace lambent::python
