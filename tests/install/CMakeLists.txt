cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)

find_package(optim 999 QUIET)
if(optim_FOUND)
  message(FATAL_ERROR "optim ${optim_VERSION} was accepted as version 999")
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
