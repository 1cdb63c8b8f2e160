if(LAMBENT_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/LambentTorch.cmake)
if(LAMBENT_TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "Lambent needs torch 2.11 or later; found ${LAMBENT_TORCH_VERSION}.")
endif()
message(STATUS "Building against torch ${LAMBENT_TORCH_VERSION} in ${LAMBENT_TORCH_ROOT}")

# Without it, at::parallel_for silently runs on one thread.
find_package(OpenMP REQUIRED)

include(${CMAKE_CURRENT_LIST_DIR}/Json.cmake)
