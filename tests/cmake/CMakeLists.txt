# A user's project in C++ alone, whose every setting is one that liboptim must withstand.
cmake_minimum_required(VERSION 3.21)
project(parent CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_C_STANDARD 90)
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
add_compile_options(-Ofast -ffp-contract=fast -fno-rtti -Werror)
add_link_options(-Ofast)
add_compile_definitions(LANES=3)
file(CONFIGURE OUTPUT headers/backend.h CONTENT "#error this is the parent's backend.h\n")
include_directories(${CMAKE_CURRENT_BINARY_DIR}/headers)

# Lists each variable and cache entry as NAME=VALUE.
function(write_settings file)
  get_cmake_property(names VARIABLES)
  list(FILTER names EXCLUDE REGEX "^(ARG.*|file)$")
  file(WRITE ${CMAKE_BINARY_DIR}/${file} "")
  foreach(name IN LISTS names)
    string(REPLACE "\n" " " value "${${name}} $CACHE{${name}}")
    file(APPEND ${CMAKE_BINARY_DIR}/${file} "${name}=${value}\n")
  endforeach()
endfunction()

# Both routes build in one folder, so that the second finds the objects of the first.
write_settings(before)
if(ROUTE STREQUAL "FetchContent")
  include(FetchContent)
  FetchContent_Declare(optim SOURCE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/../.. BINARY_DIR ${CMAKE_BINARY_DIR}/optim)
  FetchContent_MakeAvailable(optim)
else()
  add_subdirectory(../.. optim)
endif()
write_settings(after)

set(CMAKE_UNITY_BUILD OFF)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

configure_file(../install/consumer.c consumer.cpp COPYONLY)
add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE optim::optim)

# It is linked without fast math, since it has to make subnormal inputs.
separate_arguments(parts UNIX_COMMAND "$ENV{DIGEST_PARTS}")
file(CONFIGURE OUTPUT nothing.cpp CONTENT "")
add_executable(print-digests nothing.cpp)
set_property(TARGET print-digests PROPERTY LINK_OPTIONS "")
target_link_libraries(print-digests PRIVATE ${parts} optim::optim)
