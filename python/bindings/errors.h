#pragma once

#include <pybind11/pybind11.h>

#include <filesystem>

#include "lambent/base/error.h"

namespace lambent::python {

/// Raises our errors, and those of the file system, as lambent.Error.
inline void translate_errors() {
  pybind11::register_local_exception_translator([](std::exception_ptr thrown) {
    const auto raise = [](const std::string& text, const char* kind, auto... more) {
      const auto message = pybind11::reinterpret_steal<pybind11::object>(
          PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
      const pybind11::object type = pybind11::module_::import("lambent.errors").attr(kind);
      pybind11::set_error(type, type(message, more...));
    };
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const PeerError& error) {
      raise(error.what(), "PeerError", error.peer);
    } catch (const Error& error) {
      raise(error.what(), "Error");
    } catch (const std::filesystem::filesystem_error& error) {
      raise(error.what(), "Error");
    }
  });
}

}  // namespace lambent::python
