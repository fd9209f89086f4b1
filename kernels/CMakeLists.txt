cmake_minimum_required(VERSION 3.16)
project(lce_kernels LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Threads REQUIRED)
include(GNUInstallDirs)

# setup.py compiles with the same flags.
file(STRINGS compile_flags.txt flags)
file(GLOB sources CONFIGURE_DEPENDS arithmetic/*.c delegate/*.c)

add_library(lce_delegate SHARED ${sources})
target_compile_options(lce_delegate PRIVATE ${flags})
target_include_directories(lce_delegate PUBLIC include)
target_link_libraries(lce_delegate PRIVATE Threads::Threads m)
set_target_properties(lce_delegate PROPERTIES PUBLIC_HEADER include/lce_delegate.h)
install(TARGETS lce_delegate)
