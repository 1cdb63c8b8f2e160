# Defines Lambent::Torch and LAMBENT_TORCH_VERSION from LAMBENT_TORCH_ROOT, which is a torch package
# or an unpacked LibTorch, and by default the torch of the Python in use.
#
# find_package(Torch) is not used: with a CUDA wheel it fails where there is no CUDA toolkit.

if(NOT LAMBENT_TORCH_ROOT)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/locate_torch.py
                  OUTPUT_VARIABLE LAMBENT_TORCH_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
if(NOT LAMBENT_TORCH_ROOT)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no torch. Install it, or set LAMBENT_TORCH_ROOT.")
endif()

# conda keeps headers and libraries in the prefix, four folders up.
set(lambent_torch_roots ${LAMBENT_TORCH_ROOT} ${LAMBENT_TORCH_ROOT}/../../../..)
find_path(lambent_torch_include ATen/ATen.h
          PATHS ${lambent_torch_roots} PATH_SUFFIXES include NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_path(lambent_torch_lib libtorch_cpu.so
          PATHS ${lambent_torch_roots} PATH_SUFFIXES lib NO_DEFAULT_PATH NO_CACHE REQUIRED)

file(STRINGS ${lambent_torch_include}/torch/headeronly/version.h lambent_torch_version
     REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" lambent_torch_version "${lambent_torch_version}")
list(JOIN lambent_torch_version . LAMBENT_TORCH_VERSION)

if(NOT TARGET Lambent::Torch)
  add_library(Lambent::Torch INTERFACE IMPORTED)
  target_include_directories(Lambent::Torch INTERFACE
    ${lambent_torch_include} ${lambent_torch_include}/torch/csrc/api/include)
  # libtorch.so has no symbols. It loads the device libraries, so the linker must keep it.
  target_link_libraries(Lambent::Torch INTERFACE
    ${lambent_torch_lib}/libtorch_cpu.so ${lambent_torch_lib}/libc10.so
    "-Wl,--push-state,--no-as-needed,${lambent_torch_lib}/libtorch.so,--pop-state")
endif()
