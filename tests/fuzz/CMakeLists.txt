# `make fuzz`. The readers are compiled again with coverage, and the installed library has the rest.
cmake_minimum_required(VERSION 3.25)
project(LambentFuzz LANGUAGES CXX)
find_package(Lambent REQUIRED)
include(../../cmake/Json.cmake)

set(source ${PROJECT_SOURCE_DIR}/../../src/lambent)
file(GLOB readers ${source}/base/json.cpp ${source}/io/*.cpp ${source}/models/*famil*.cpp
     ${source}/models/*_config.cpp ${source}/models/denoiser.cpp ${source}/models/latte.cpp
     ${source}/models/cogvideox.cpp ${source}/models/wan.cpp)
add_executable(fuzz_readers fuzz_readers.cpp ../cpp/sample_files.cpp ${readers})
set(checks -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz_readers PRIVATE -O1 -g1 ${checks})
target_link_options(fuzz_readers PRIVATE ${checks})
target_include_directories(fuzz_readers SYSTEM PRIVATE ${json_include})
target_link_libraries(fuzz_readers PRIVATE Lambent::Lambent)
