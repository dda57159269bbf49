# Looks for all that the GPU back end is built from. Sets REDCO_HAS_CUDA, or else REDCO_NO_CUDA_REASON.
#
# nvcc compiles one file, so it is called directly: CMake's own CUDA language knows C++20 only from 3.25.2 on.

set(REDCO_CUDA AUTO CACHE STRING "Build the GPU back end: ON, OFF, or AUTO when the toolkit is there")
set(REDCO_CUDA_ARCHITECTURES "" CACHE STRING
    "Compute capabilities, such as 86;89. By default this machine's, or 80;90")

set(nvidia_packages ${REDCO_CACHE}/nvidia)

macro(redco_find_cuda_part variable kind file)
  cmake_language(CALL find_${kind} ${variable} ${file} HINTS ${ARGN})
  if(NOT ${variable} AND NOT REDCO_NO_CUDA_REASON)
    set(REDCO_NO_CUDA_REASON "${file} was not found")
  endif()
endmacro()

set(REDCO_NO_CUDA_REASON "")
if(NOT REDCO_CUDA)
  set(REDCO_NO_CUDA_REASON "REDCO_CUDA is off")
else()
  redco_find_cuda_part(REDCO_NVCC program nvcc $ENV{CUDA_HOME}/bin PATHS /usr/local/cuda/bin)
endif()

if(NOT REDCO_NO_CUDA_REASON)
  file(REAL_PATH ${REDCO_NVCC} toolkit)
  cmake_path(GET toolkit PARENT_PATH toolkit)
  cmake_path(GET toolkit PARENT_PATH toolkit)
  execute_process(COMMAND ${REDCO_NVCC} --version OUTPUT_VARIABLE banner)
  if(NOT banner MATCHES "release (1[23]\\.[0-9]+)")
    set(REDCO_NO_CUDA_REASON "${REDCO_NVCC} is not of CUDA 12 or 13")
  endif()
  set(REDCO_CUDA_VERSION ${CMAKE_MATCH_1})
  # Each toolkit refuses the compilers that came after it.
  execute_process(COMMAND ${REDCO_NVCC} -ccbin ${CMAKE_CXX_COMPILER} -E -x cu /dev/null OUTPUT_QUIET ERROR_VARIABLE complaint)
  if(complaint MATCHES "unsupported [A-Za-z]+ version")
    set(REDCO_NO_CUDA_REASON "${CMAKE_CXX_COMPILER} is too new for CUDA ${REDCO_CUDA_VERSION}")
  endif()
  redco_find_cuda_part(REDCO_CUDA_INCLUDE path cublasLt.h ${toolkit}/include)
  redco_find_cuda_part(REDCO_CUDART library libcudart_static.a ${toolkit}/lib64 ${toolkit}/lib)
  redco_find_cuda_part(REDCO_CUDNN_INCLUDE path cudnn_graph.h ${toolkit}/include ${nvidia_packages}/nvidia/cudnn/include)
  redco_find_cuda_part(REDCO_NCCL_INCLUDE path nccl.h ${toolkit}/include ${nvidia_packages}/nvidia/nccl/include)
  redco_find_cuda_part(REDCO_CUDNN_FRONTEND_INCLUDE path cudnn_frontend.h ${nvidia_packages}/include)
endif()

if(REDCO_NO_CUDA_REASON)
  set(REDCO_HAS_CUDA OFF)
  if(REDCO_CUDA AND NOT REDCO_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "REDCO_CUDA is on, but ${REDCO_NO_CUDA_REASON}. With CUDA 12 or 13 installed, run scripts/setup.")
  elseif(REDCO_CUDA AND REDCO_NVCC)
    message(WARNING "Building without GPUs, because ${REDCO_NO_CUDA_REASON}. scripts/setup installs what CUDA lacks.")
  endif()
  return()
endif()
set(REDCO_HAS_CUDA ON)

if(NOT REDCO_CUDA_ARCHITECTURES)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE listed ERROR_QUIET)
  string(REGEX MATCHALL "([89]|1[0-9])\\.[0-9]\n" REDCO_CUDA_ARCHITECTURES "${listed}")
  list(TRANSFORM REDCO_CUDA_ARCHITECTURES REPLACE "[.\n]" "")
  list(REMOVE_DUPLICATES REDCO_CUDA_ARCHITECTURES)
  if(NOT REDCO_CUDA_ARCHITECTURES)
    set(REDCO_CUDA_ARCHITECTURES 80 90)  # as on a login node; the code for 80 also runs on 86 and 89
  endif()
endif()
list(SORT REDCO_CUDA_ARCHITECTURES COMPARE NATURAL)

cmake_path(GET REDCO_CUDART PARENT_PATH REDCO_CUDA_LIBRARY_FOLDER)

# The headers, and the one library that is linked.
add_library(redco_cudart INTERFACE)
target_include_directories(redco_cudart SYSTEM INTERFACE ${REDCO_CUDA_INCLUDE} ${REDCO_NCCL_INCLUDE})
target_link_libraries(redco_cudart INTERFACE ${REDCO_CUDART} ${CMAKE_DL_LIBS} rt pthread)

# redco_cuda_object(OBJECT SOURCE) compiles for each architecture, with PTX for GPUs newer than the last. The PTX of
# each is left in REDCO_PTX_FOLDER, for scripts/checks/kernel_code.py.
set(REDCO_PTX_FOLDER ${PROJECT_BINARY_DIR}/ptx)
function(redco_cuda_object object source)
  set(flags -std=c++20 -O2 --expt-relaxed-constexpr -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler=-fPIC -I${PROJECT_SOURCE_DIR})
  foreach(architecture ${REDCO_CUDA_ARCHITECTURES})
    list(APPEND flags -gencode=arch=compute_${architecture},code=sm_${architecture})
  endforeach()
  list(GET REDCO_CUDA_ARCHITECTURES -1 newest)
  list(APPEND flags -gencode=arch=compute_${newest},code=compute_${newest})
  if(REDCO_WERROR)
    list(APPEND flags -Werror=all-warnings)
  endif()
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${REDCO_PTX_FOLDER}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${REDCO_PTX_FOLDER}
    COMMAND ${REDCO_NVCC} ${flags} --keep --keep-dir ${REDCO_PTX_FOLDER} -MD -MF ${object}.d -c ${source} -o ${object}
    DEPENDS ${source}
    DEPFILE ${object}.d
    COMMENT "Building GPU kernels for ${REDCO_CUDA_ARCHITECTURES}"
    VERBATIM)
endfunction()
