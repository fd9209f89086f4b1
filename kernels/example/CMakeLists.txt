# cmake -S kernels/example -B build/example -DCMAKE_LIBRARY_PATH=FOLDER_OF_LIBLITERT
cmake_minimum_required(VERSION 3.16)
project(example LANGUAGES C)

find_library(LITERT LiteRt REQUIRED)
add_subdirectory(.. kernels)
add_executable(example main.c)
target_link_libraries(example PRIVATE lce_delegate ${LITERT})
