# The CUDA backend for CMakeLists.txt, as mk/toolchain.mk builds it.
#
# nvcc is run by commands of our own. enable_language(CUDA) works only in the topmost folder that
# links the result, and would put its own default architecture into the parent's cache.

# Sets `nvcc` and `archs`, and `obstacle` to the reason why they will not do, if there is one.
function(optim_find_nvcc)
  find_program(optim_nvcc NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc NO_CACHE
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT optim_nvcc)
    set(obstacle "there is no nvcc (put it on PATH, or set CUDAToolkit_ROOT)" PARENT_SCOPE)
    return()
  endif()
  execute_process(COMMAND ${optim_nvcc} --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(NOT banner MATCHES "release ([0-9]+)\\." OR CMAKE_MATCH_1 LESS 12)
    set(obstacle "${optim_nvcc} is not the nvcc of CUDA 12.0 or later" PARENT_SCOPE)
    return()
  endif()

  execute_process(COMMAND ${optim_nvcc} --list-gpu-code OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  string(REPLACE " " ";" wanted "${OPTIM_CUDA_ARCHS}")
  if(wanted STREQUAL "")
    foreach(arch IN LISTS USUAL_ARCHS)
      if(arch IN_LIST known)
        list(APPEND wanted ${arch})
      endif()
    endforeach()
  endif()
  list(REMOVE_ITEM wanted "")
  foreach(arch IN LISTS wanted)
    if(NOT arch IN_LIST known)
      set(obstacle "${optim_nvcc} does not know sm_${arch} (see OPTIM_CUDA_ARCHS)" PARENT_SCOPE)
    endif()
  endforeach()
  set(nvcc ${optim_nvcc} PARENT_SCOPE)
  set(archs ${wanted} PARENT_SCOPE)
endfunction()

# Machine code for each architecture, and PTX of the last for later ones.
function(optim_gencode result)
  set(flags "")
  foreach(arch IN LISTS ARGN)
    string(REGEX REPLACE "^8.*" 80 ptx ${arch})
    string(REGEX REPLACE "^[91].*" 90 ptx ${ptx})
    list(APPEND flags -gencode arch=compute_${ptx},code=sm_${arch})
  endforeach()
  set(${result} ${flags} -gencode arch=compute_${ptx},code=compute_${ptx} PARENT_SCOPE)
endfunction()

# Gives the backend's objects and the libraries that they need, or nothing where CUDA is left out.
function(optim_compile_cuda objects_result libraries_result)
  set(${objects_result} "" PARENT_SCOPE)
  string(TOUPPER "${OPTIM_CUDA}" choice)
  if(NOT choice MATCHES "^(AUTO|ON|OFF|TRUE|FALSE|YES|NO|1|0)$")
    message(FATAL_ERROR "OPTIM_CUDA is '${OPTIM_CUDA}', but must be AUTO, ON or OFF")
  elseif(NOT choice)
    return()
  endif()

  set(obstacle "")
  if(choice STREQUAL "AUTO" AND (CMAKE_CROSSCOMPILING OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux"))
    set(obstacle "this is not a native build on Linux")
  else()
    optim_find_nvcc()
  endif()
  if(obstacle AND choice STREQUAL "AUTO")
    message(STATUS "liboptim: CUDA is left out, since ${obstacle}")
    return()
  elseif(obstacle)
    message(FATAL_ERROR "OPTIM_CUDA is ${OPTIM_CUDA}, but ${obstacle}")
  endif()
  list(JOIN archs " " listed)
  message(STATUS "liboptim: CUDA is built by ${nvcc}, for ${listed}")

  optim_gencode(gencode ${archs})
  set(compile ${CMAKE_CUDA_COMPILER_LAUNCHER} ${nvcc} -I${root}/include -I${root}/src ${gencode}
    ${NVCC_DEFAULTS} ${NVCC_REQUIRED})
  if(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND compile -ccbin ${CMAKE_CUDA_HOST_COMPILER})
  endif()

  file(GLOB sources CONFIGURE_DEPENDS ${root}/src/gpu/*/*.cu)
  # All of them, since CMake 3.21 mishandles a DEPFILE whose path has a space.
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${root}/include/optim.h ${root}/src/*.h ${root}/src/*.cuh)
  file(MAKE_DIRECTORY ${generated}/gpu)
  set(objects "")
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    set(object ${generated}/gpu/${name}.o)
    add_custom_command(OUTPUT ${object}
      COMMAND ${compile} -c ${source} -o ${object}
      DEPENDS ${source} ${headers} VERBATIM)
    list(APPEND objects ${object})
  endforeach()
  set(${objects_result} ${objects} PARENT_SCOPE)

  # A toolkit from conda has its libraries only under targets/, and Debian's among the system's.
  file(REAL_PATH ${nvcc} toolkit)
  cmake_path(SET toolkit NORMALIZE ${toolkit}/../..)
  find_library(optim_cudart cudart_static NO_CACHE NO_DEFAULT_PATH
    PATHS ${toolkit} ${toolkit}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux PATH_SUFFIXES lib64 lib)
  set(libraries ${CUDA_RUNTIME})
  if(optim_cudart)
    list(TRANSFORM libraries REPLACE "^-lcudart_static$" ${optim_cudart})
  endif()
  set(${libraries_result} ${libraries} PARENT_SCOPE)
endfunction()
