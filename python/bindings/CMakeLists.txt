# pybind11 must be the one that torch was built with. Wheels of torch carry its headers.
find_path(pybind11_include pybind11/pybind11.h HINTS ${lambent_torch_include} NO_CACHE REQUIRED)
find_library(torch_python torch_python HINTS ${LAMBENT_TORCH_ROOT}/lib ${lambent_torch_lib} NO_CACHE REQUIRED)

function(add_module name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  target_include_directories(${name} SYSTEM PRIVATE ${pybind11_include})
  target_compile_options(${name} PRIVATE -O1)
  set_target_properties(${name} PROPERTIES
    CXX_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../torch/lib")
  install(TARGETS ${name} LIBRARY DESTINATION .)
endfunction()

add_module(_options options.cpp)
target_link_libraries(_options PRIVATE lambent_base)
target_compile_definitions(_options PRIVATE
  LAMBENT_VERSION="${PROJECT_VERSION}" LAMBENT_TORCH_VERSION="${LAMBENT_TORCH_VERSION}"
  LAMBENT_CUDA_ARCHITECTURES="${cuda_architecture_names}")

add_module(_core boost.cpp core.cpp optim.cpp ranks.cpp video.cpp)
set_target_properties(_core PROPERTIES UNITY_BUILD ON)
target_link_libraries(_core PRIVATE lambent ${torch_python})
