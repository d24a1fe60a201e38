cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)

function(expect_found wanted)
  find_package(optim ${ARGN} QUIET)
  if((optim_FOUND AND NOT wanted) OR (wanted AND NOT optim_FOUND))
    message(FATAL_ERROR "optim_FOUND is ${optim_FOUND} after find_package(optim ${ARGN})")
  endif()
endfunction()

expect_found(FALSE 999)
expect_found(TRUE 0.2)
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.19)
  expect_found(TRUE 0.1...<999)
  expect_found(TRUE 0.1...${WANTED_VERSION})
  expect_found(FALSE 0.1...<${WANTED_VERSION})
  expect_found(FALSE 0.0.1...0.1)
endif()
expect_found(FALSE COMPONENTS unknown)
expect_found(FALSE COMPONENTS mpi)

find_package(optim REQUIRED OPTIONAL_COMPONENTS unknown mpi)
if(NOT "${optim_unknown_FOUND} ${optim_mpi_FOUND}" STREQUAL "FALSE FALSE")
  message(FATAL_ERROR "an optional component that is not installed was not reported as missing")
endif()

find_package(optim ${WANTED_VERSION} EXACT REQUIRED)
# As happens when two parts of one project both ask for it.
find_package(optim REQUIRED)

set(CMAKE_CXX_STANDARD 20)
configure_file(consumer.c consumer.cpp COPYONLY)

function(add_consumer name source library)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${library})
endfunction()

add_consumer(c-shared consumer.c optim::optim)
add_consumer(c-static consumer.c optim::optim_static)
add_consumer(c++-shared consumer.cpp optim::optim)
add_consumer(c++-static consumer.cpp optim::optim_static)
