cmake_minimum_required(VERSION 3.25)
project(Armature VERSION 0.1.0 DESCRIPTION "An inference server for Arm edge devices" LANGUAGES C CXX)

if(NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  message(FATAL_ERROR "Armature needs a 64-bit system, and this one builds 32-bit programs, even if `uname -m` says "
                      "aarch64: install a 64-bit OS, such as Raspberry Pi OS (64-bit) or Debian for arm64.")
endif()

option(ARMATURE_TESTS "Build the tests" OFF)
option(ARMATURE_FUZZ "Link the libFuzzer targets, which takes clang" OFF)
option(ARMATURE_WERROR "Treat warnings as errors" OFF)
# Reading headers is most of the work on each file. So a folder's file-local names must differ from file to file.
option(CMAKE_UNITY_BUILD "Compile a folder's files together, which shortens a first build" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 17)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The kernels ask for more themselves. Elsewhere -O3 only makes the build slower and the programs larger.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -Wno-psabi
                    $<$<BOOL:${ARMATURE_WERROR}>:-Werror>)

include(cmake/Targets.cmake)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(absl REQUIRED)

add_subdirectory(kernels)
if(ARMATURE_FUZZ)
  # No fuzz target reaches the kernels, which its counters would only slow.
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
add_subdirectory(formats)
add_subdirectory(engine)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client)
add_subdirectory(deploy/container)
include(cmake/Install.cmake)

if(ARMATURE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
