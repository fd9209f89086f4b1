cmake_minimum_required(VERSION 3.16)
project(example LANGUAGES C CXX)

add_subdirectory(.. kernels)
add_executable(example main.cc)
target_link_libraries(example PRIVATE lce_delegate)
