# The one description of the build. pip runs it too.
cmake_minimum_required(VERSION 3.16)
project(lce_kernels LANGUAGES C)

option(LCE_THREADS "Run an op on several threads" ON)
option(LCE_STATIC "Build a static library" OFF)
option(LCE_JNI "Also build lce_jni, for java/lce/LceDelegate.java" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(GNUInstallDirs)

file(STRINGS compile_flags.txt flags)  # which editors read too
file(GLOB sources CONFIGURE_DEPENDS delegate/*.c binary/*.c builtin/*.c integer/*.c lookup/*.c
  stem/*.c)
if(MSVC)
  set(flags /std:c11 /experimental:c11atomics /fp:precise)
elseif(MINGW AND CMAKE_C_COMPILER_ID STREQUAL GNU)
  list(APPEND flags -Wa,-muse-unaligned-vector-move)  # GCC cannot align the stack for AVX there
endif()
if(ANDROID OR CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_link_options(LINKER:-z,max-page-size=16384)
endif()

if(LCE_STATIC)
  add_library(lce_delegate STATIC ${sources})
else()
  add_library(lce_delegate SHARED ${sources})
endif()
set_target_properties(lce_delegate PROPERTIES
  PREFIX lib POSITION_INDEPENDENT_CODE ON PUBLIC_HEADER include/lce_delegate.h)
target_compile_options(lce_delegate PRIVATE ${flags})
target_include_directories(lce_delegate PUBLIC include)
if(NOT WIN32)
  target_link_libraries(lce_delegate PRIVATE m)
endif()
if(NOT LCE_THREADS)
  target_compile_definitions(lce_delegate PRIVATE LCE_NO_THREADS)
elseif(NOT WIN32)
  find_package(Threads REQUIRED)
  target_link_libraries(lce_delegate PRIVATE Threads::Threads)
endif()
install(TARGETS lce_delegate)

if(LCE_JNI)
  add_library(lce_jni SHARED java/lce/jni.c)
  target_link_libraries(lce_jni PRIVATE lce_delegate)
  if(NOT ANDROID)  # whose compiler finds jni.h by itself
    find_package(JNI QUIET)
    target_include_directories(lce_jni PRIVATE ${JAVA_INCLUDE_PATH} ${JAVA_INCLUDE_PATH2})
  endif()
endif()
