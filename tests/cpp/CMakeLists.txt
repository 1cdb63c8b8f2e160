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
target_compile_options(lambent_tests PRIVATE -O0)
target_link_libraries(lambent_tests PRIVATE lambent GTest::gtest_main)
add_test(NAME cpp COMMAND lambent_tests)

# Only lint compiles it here.
add_library(lambent_consumer OBJECT EXCLUDE_FROM_ALL ../consumer/main.cpp)
target_link_libraries(lambent_consumer PRIVATE lambent)
