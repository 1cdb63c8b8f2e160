#pragma once

#include <pybind11/pybind11.h>

#include <filesystem>

#include "lambent/base/error.h"

namespace lambent::python {

/// Raises our errors, and those of the file system, as lambent.Error.
inline void translate_errors() {
  pybind11::register_local_exception_translator([](std::exception_ptr thrown) {
    const auto raise = [](const std::string& text) {
      const auto message = pybind11::reinterpret_steal<pybind11::object>(
          PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
      pybind11::set_error(pybind11::module_::import("lambent.errors").attr("Error"), message);
    };
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const Error& error) {
      raise(error.what());
    } catch (const std::filesystem::filesystem_error& error) {
      raise(error.what());
    }
  });
}

}  // namespace lambent::python
