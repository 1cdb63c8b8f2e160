# cmake -B build -DLambent_DIR="$(lambent info --cmake-dir)" && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(Train LANGUAGES CXX)
find_package(Lambent REQUIRED)
add_executable(train main.cpp)
target_link_libraries(train PRIVATE Lambent::Lambent)
