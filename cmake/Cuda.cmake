# Sets with_cuda and cuda_architecture_names, and enables the language if it is to be used.

set(LAMBENT_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO, ON or OFF")
string(TOUPPER ${LAMBENT_CUDA} cuda_wish)
set(with_cuda OFF)
if(NOT cuda_wish)
  return()
endif()

function(do_without_cuda reason)
  if(NOT cuda_wish STREQUAL AUTO)
    message(FATAL_ERROR "LAMBENT_CUDA is ${LAMBENT_CUDA}, but ${reason}.")
  endif()
  message(STATUS "Building without CUDA kernels, since ${reason}")
endfunction()

find_library(torch_c10_cuda c10_cuda PATHS ${lambent_torch_lib} NO_DEFAULT_PATH NO_CACHE)
if(NOT torch_c10_cuda)
  do_without_cuda("this torch has no CUDA")
  return()
endif()

find_program(nvcc NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc HINTS $ENV{CUDA_HOME}/bin
             PATHS /usr/local/cuda/bin NO_CACHE)
if(NOT nvcc)
  do_without_cuda("there is no nvcc")
  return()
endif()

# An nvcc that is too old for C++20, or for the host's compiler, must not stop an install.
execute_process(COMMAND ${nvcc} -std=c++20 -ccbin ${CMAKE_CXX_COMPILER} -x cu -c /dev/null
                        -o ${PROJECT_BINARY_DIR}/empty.o RESULT_VARIABLE refused ERROR_VARIABLE why)
if(refused)
  do_without_cuda("${nvcc} cannot compile C++20 here: ${why}")
  return()
endif()

# The cards of this machine or, on one without, a set that covers Turing to Blackwell. Of those that
# nvcc knows, the last also leaves code that a driver can compile for a later card.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE found ERROR_QUIET)
  string(REPLACE . "" found "${found}")
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  list(JOIN known | known)
  string(REGEX MATCHALL "[0-9]+" wanted "${found}")
  list(FILTER wanted INCLUDE REGEX "^(${known})$")
  if(NOT wanted)
    set(wanted 75 80 90 100 120)
    list(FILTER wanted INCLUDE REGEX "^(${known})$")
  endif()
  list(REMOVE_DUPLICATES wanted)
  list(SORT wanted COMPARE NATURAL)
  list(POP_BACK wanted latest)
  list(TRANSFORM wanted APPEND -real)
  set(CMAKE_CUDA_ARCHITECTURES ${wanted} ${latest})
endif()

set(CMAKE_CUDA_COMPILER ${nvcc})
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
set(CMAKE_CUDA_STANDARD 20)
enable_language(CUDA)
set(with_cuda ON)
string(REGEX REPLACE "([0-9]+)(-real)?" "sm_\\1" cuda_architecture_names "${CMAKE_CUDA_ARCHITECTURES}")
list(JOIN cuda_architecture_names " " cuda_architecture_names)
message(STATUS "Building CUDA kernels for ${cuda_architecture_names}")
