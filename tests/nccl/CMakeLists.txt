cmake_minimum_required(VERSION 3.17)
project(consumer C)

find_package(optim REQUIRED COMPONENTS nccl)
add_executable(consumer consumer.c)
target_link_libraries(consumer optim::nccl)
