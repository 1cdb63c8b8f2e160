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

# The system's nlohmann/json, or else the one in its wheel.
if(Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nlohmann_json as j; print(j.__path__[0])"
                  OUTPUT_VARIABLE json_wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(json_include nlohmann/json.hpp PATHS ${json_wheel}/include NO_CACHE REQUIRED)
