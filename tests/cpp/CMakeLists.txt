find_package(GTest QUIET)
if(NOT GTest_FOUND)
  include(FetchContent)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest SYSTEM
    URL https://github.com/google/googletest/archive/refs/tags/v1.15.2.tar.gz)
  FetchContent_MakeAvailable(googletest)
endif()

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(lambent_tests ${test_sources})
set_target_properties(lambent_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(lambent_tests PRIVATE -O0)
target_link_libraries(lambent_tests PRIVATE lambent GTest::gtest_main)
add_test(NAME cpp COMMAND lambent_tests)

# Only lint compiles these here.
add_library(lambent_programs OBJECT EXCLUDE_FROM_ALL
  ${PROJECT_SOURCE_DIR}/examples/cpp/main.cpp ${PROJECT_SOURCE_DIR}/benchmarks/study/lenet.cpp)
target_link_libraries(lambent_programs PRIVATE lambent)
