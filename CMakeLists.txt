# Builds optim::optim inside another project, by add_subdirectory or FetchContent. The Makefile is
# the build for everything else, and `make test-cmake` keeps the two in step.
cmake_minimum_required(VERSION 3.21...3.25)

if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_CURRENT_BINARY_DIR AND CMAKE_GENERATOR MATCHES "Makefiles")
  message(FATAL_ERROR "CMake would overwrite liboptim's Makefile: give it a build folder of its own")
endif()

# With a VERSION, this would become the CMAKE_PROJECT_VERSION of a parent that has none.
project(optim LANGUAGES C)

if(MSVC OR NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "liboptim needs GCC or Clang, but the C compiler is ${CMAKE_C_COMPILER}")
endif()

set(OPTIM_CUDA AUTO CACHE STRING "Build liboptim's CUDA backend: AUTO, ON or OFF")
set(OPTIM_CUDA_ARCHS "" CACHE STRING "The GPUs to build liboptim for, such as 80;90, or empty for the usual ones")

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS mk/flags.mk packaging/liboptim.map)

file(STRINGS packaging/liboptim.map soversion REGEX "^OPTIM_")
string(REGEX MATCH "[0-9]+" soversion "${soversion}")

file(STRINGS mk/flags.mk assignments REGEX "^[A-Za-z0-9_]+ [:+]= ")
foreach(assignment IN LISTS assignments)
  separate_arguments(words UNIX_COMMAND "${assignment}")
  list(POP_FRONT words name operator)
  if(operator STREQUAL ":=")
    set(${name} "")
  endif()
  list(APPEND ${name} ${words})
endforeach()

# What a parent adds to its folders is meant for its own code, which is often C++ alone.
foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_LIBRARIES LINK_OPTIONS)
  set_property(DIRECTORY PROPERTY ${property} "")
endforeach()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
set(CMAKE_UNITY_BUILD OFF)

# A build without a type, or of type Debug, names no level. Any level that is named comes later.
string(PREPEND CMAKE_C_FLAGS "-O2 ")

# -fno-fast-math does not undo all of -Ofast: GCC may still invent stores, and Clang flush constants.
foreach(type "" ${CMAKE_BUILD_TYPE} ${CMAKE_CONFIGURATION_TYPES})
  string(TOUPPER "CMAKE_C_FLAGS_${type}" flags)
  string(REGEX REPLACE "_$" "" flags ${flags})
  string(REPLACE -Ofast -O3 ${flags} "${${flags}}")
endforeach()

set(root ${CMAKE_CURRENT_SOURCE_DIR})
set(generated ${CMAKE_CURRENT_BINARY_DIR})

# -- The CPU backend.

list(TRANSFORM SOURCE_FOLDERS APPEND /*.c OUTPUT_VARIABLE patterns)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${root} ${patterns})

# The compiler is asked, since CMAKE_SYSTEM_PROCESSOR has other names on each system, and on macOS
# ignores CMAKE_OSX_ARCHITECTURES.
include(CheckCCompilerFlag)
include(CheckCSourceCompiles)
include(CMakePushCheckState)
cmake_reset_check_state()
set(CMAKE_REQUIRED_QUIET ON)
set(isas portable)
foreach(arch x86_64 aarch64)
  check_c_source_compiles("int main(void) { return !__${arch}__; }" optim_is_${arch})
  if(optim_is_${arch})
    list(APPEND isas ${ISAS_${arch}})
  endif()
endforeach()

set(loop_tuning "")
foreach(flag IN LISTS LOOP_FLAGS_IF_SUPPORTED)
  string(MAKE_C_IDENTIFIER "optim_has${flag}" supported)
  check_c_compiler_flag(${flag} ${supported})
  if(${supported})
    list(APPEND loop_tuning ${flag})
  endif()
endforeach()

# A target compiles a file only once, so each instruction set and precision gets a file of its own.
foreach(isa IN LISTS isas)
  foreach(bits 32 64)
    set(loops ${generated}/loops_${isa}_${bits}.c)
    file(CONFIGURE OUTPUT ${loops} CONTENT "#include \"cpu/loops/loops.c\"\n")
    set_property(SOURCE ${loops} PROPERTY COMPILE_OPTIONS ${loop_tuning} ${ISA_FLAGS_${isa}})
    set_property(SOURCE ${loops} PROPERTY COMPILE_DEFINITIONS
      ISA_HEADER="cpu/isa/${isa}.h" PRECISION=${bits} LOOPS=loops_${isa}_${bits})
    list(APPEND sources ${loops})
  endforeach()
endforeach()

add_library(optim_objects OBJECT ${sources})
target_include_directories(optim_objects PRIVATE include src)
# As one group, from which CMake drops no repeated flag.
list(JOIN EXACT_MATH " " exact_math)
target_compile_options(optim_objects PRIVATE ${C_DIALECT} "SHELL:${exact_math}" ${OBJECT_FLAGS})
set(objects $<TARGET_OBJECTS:optim_objects>)
set(libraries -lm -pthread)

# The runtime is named outright, since the program may be linked by another compiler.
find_package(OpenMP QUIET COMPONENTS C)
if(OpenMP_C_FOUND)
  target_link_libraries(optim_objects PRIVATE OpenMP::OpenMP_C)
  list(PREPEND libraries ${OpenMP_C_LIBRARIES})
else()
  message(STATUS "liboptim: there is no OpenMP for C, so the library will use one thread")
endif()

# -- The CUDA backend.

include(packaging/cuda.cmake)
optim_compile_cuda(cuda_objects cuda_libraries)
if(cuda_objects)
  list(APPEND objects ${cuda_objects})
  list(PREPEND libraries ${cuda_libraries})
else()
  target_sources(optim_objects PRIVATE src/gpu/absent.c)
endif()

# -- The library.

if(BUILD_SHARED_LIBS)
  add_library(optim SHARED ${objects})
  set_target_properties(optim PROPERTIES SOVERSION ${soversion})
  if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" OR (MINGW AND CMAKE_C_COMPILER_ID STREQUAL "GNU"))
    set(export_map ${root}/packaging/liboptim.map)
    target_link_options(optim PRIVATE LINKER:--version-script=${export_map},--as-needed)
    set_property(TARGET optim PROPERTY LINK_DEPENDS ${export_map})
  endif()
  # Among the libraries, since only those are sure to follow all of the parent's flags.
  list(APPEND libraries ${EXACT_LINK})
else()
  # One object whose inner symbols are local, so that they cannot clash with a program's own.
  # Apple's linker makes hidden symbols local by itself.
  set(whole ${generated}/optim$<CONFIG>${CMAKE_C_OUTPUT_EXTENSION})
  set(localize "")
  if(NOT APPLE)
    set(localize COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=optim_* ${whole})
  endif()
  add_custom_command(OUTPUT ${whole}
    COMMAND ${CMAKE_LINKER} -r ${objects} -o ${whole}
    ${localize}
    DEPENDS optim_objects ${objects}
    COMMAND_EXPAND_LISTS VERBATIM)
  add_library(optim STATIC ${whole})
endif()

add_library(optim::optim ALIAS optim)
set_target_properties(optim PROPERTIES LINKER_LANGUAGE C)
target_include_directories(optim INTERFACE $<BUILD_INTERFACE:${root}/include>)
target_link_libraries(optim PRIVATE ${libraries})
