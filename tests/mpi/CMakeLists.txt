cmake_minimum_required(VERSION 3.13)
project(consumer ${LANGUAGE})

find_package(optim REQUIRED COMPONENTS mpi)
if(NOT optim_mpi_FOUND)
  message(FATAL_ERROR "optim_mpi_FOUND is not set")
endif()

set(CMAKE_CXX_STANDARD 20)
set_source_files_properties(../../examples/minimal_mpi.c PROPERTIES LANGUAGE ${LANGUAGE})
add_executable(consumer ../../examples/minimal_mpi.c)
target_link_libraries(consumer optim::mpi)
