# Sets json_include: the system's nlohmann/json, or else the one in its wheel.
if(NOT Python_EXECUTABLE)
  find_package(Python QUIET COMPONENTS Interpreter)
endif()
if(Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nlohmann_json as j; print(j.__path__[0])"
                  OUTPUT_VARIABLE json_wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(json_include nlohmann/json.hpp PATHS ${json_wheel}/include NO_CACHE REQUIRED)
