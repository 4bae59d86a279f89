# Only headers are needed here: the libraries are opened when a session asks for a GPU.
option(INTAGLIO_CUDA "Build the module for NVIDIA's GPUs, where the toolkit's headers are found" ON)
if(NOT INTAGLIO_CUDA)
  return()
endif()

# NVIDIA's pip packages put their headers in site-packages.
set(prefixes ${PROJECT_SOURCE_DIR}/.venv $ENV{VIRTUAL_ENV})
if(Python_EXECUTABLE)
  cmake_path(GET Python_EXECUTABLE PARENT_PATH programs)
  list(APPEND prefixes ${programs}/..)
endif()
set(packages ${Python_SITELIB})
foreach(prefix ${prefixes})
  file(GLOB found ${prefix}/lib/python3*/site-packages)
  list(APPEND packages ${found})
endforeach()

find_path(CUDA_INCLUDE_DIR cublasLt.h HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
          PATH_SUFFIXES include)
if(CUDA_INCLUDE_DIR AND EXISTS ${CUDA_INCLUDE_DIR}/cuda.h AND EXISTS ${CUDA_INCLUDE_DIR}/nvrtc.h)
  file(STRINGS ${CUDA_INCLUDE_DIR}/cuda.h cuda_version REGEX "define CUDA_VERSION ")
  string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
endif()
if(NOT cuda_version OR cuda_version LESS 13000)
  message(STATUS "No CUDA toolkit of version 13 or later was found, so device=\"cuda\" is left out")
  return()
endif()

intaglio_add_module(cuda cublas.cpp driver.cpp shared_library.cpp)
target_include_directories(intaglio_cuda SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})

find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDA_INCLUDE_DIR} ${packages} PATH_SUFFIXES nvidia/cudnn/include)
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${CUDA_INCLUDE_DIR} ${packages} PATH_SUFFIXES include)
if(EXISTS ${CUDNN_FRONTEND_INCLUDE_DIR}/cudnn_frontend_version.h)
  file(READ ${CUDNN_FRONTEND_INCLUDE_DIR}/cudnn_frontend_version.h versions)
  string(REGEX REPLACE ".*MAJOR_VERSION ([0-9]+).*MINOR_VERSION ([0-9]+).*" "\\1.\\2" frontend_version "${versions}")
endif()
if(NOT CUDNN_INCLUDE_DIR OR NOT frontend_version VERSION_GREATER_EQUAL 1.27 OR INTAGLIO_SANITIZE)
  message(STATUS "cuDNN is left out: it needs its own headers, and those of nvidia-cudnn-frontend 1.27 or later")
  return()
endif()
intaglio_add_module(cudnn cudnn.cpp shared_library.cpp)
target_include_directories(intaglio_cudnn SYSTEM PRIVATE ${CUDA_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR}
                                                         ${CUDNN_FRONTEND_INCLUDE_DIR})
# Those headers take minutes to optimise, and their code runs only while a step is compiled or captured.
target_compile_options(intaglio_cudnn PRIVATE -O0 -ffunction-sections)
target_link_options(intaglio_cudnn PRIVATE LINKER:--gc-sections LINKER:--strip-all)
