# The one description of the build. pip runs it too.
cmake_minimum_required(VERSION 3.16)
project(lce_kernels LANGUAGES C)

option(LCE_THREADS "Run an op on several threads" ON)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(GNUInstallDirs)

file(STRINGS compile_flags.txt flags)  # which editors read too
file(GLOB sources CONFIGURE_DEPENDS delegate/*.c binary/*.c floats/*.c integer/*.c lookup/*.c)

add_library(lce_delegate SHARED ${sources})
target_compile_options(lce_delegate PRIVATE ${flags})
target_include_directories(lce_delegate PUBLIC include)
target_link_libraries(lce_delegate PRIVATE m)
if(LCE_THREADS)
  find_package(Threads REQUIRED)
  target_link_libraries(lce_delegate PRIVATE Threads::Threads)
else()
  target_compile_definitions(lce_delegate PRIVATE LCE_NO_THREADS)
endif()
set_target_properties(lce_delegate PROPERTIES PUBLIC_HEADER include/lce_delegate.h)
install(TARGETS lce_delegate)
