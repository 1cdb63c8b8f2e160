# A user's project, which tests/test_command.py builds against the installed package.
cmake_minimum_required(VERSION 3.25)
project(Consumer LANGUAGES CXX)
find_package(Lambent REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE Lambent::Lambent)
