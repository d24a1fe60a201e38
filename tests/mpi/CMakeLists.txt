cmake_minimum_required(VERSION 3.13)
project(consumer C)

find_package(optim REQUIRED COMPONENTS mpi)
add_executable(consumer ../../examples/minimal_mpi.c)
target_link_libraries(consumer optim::mpi)
