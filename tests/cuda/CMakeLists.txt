if(NOT TARGET intaglio_cuda OR INTAGLIO_SANITIZE)
  return()
endif()

# One library answers to all their names, but the runtime's.
set(folder ${PROJECT_BINARY_DIR}/stand-in)
file(GLOB sources CONFIGURE_DEPENDS stand_in/*.cpp)
if(NOT TARGET intaglio_nccl)
  list(FILTER sources EXCLUDE REGEX "nccl.cpp$")
endif()
if(TARGET intaglio_cudnn)
  find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDNN_INCLUDE_DIR}/../lib ${CUDNN_INCLUDE_DIR}/../lib64)
endif()
if(NOT CUDNN_LIBRARY)
  list(FILTER sources EXCLUDE REGEX "/dnn[a-z_]*.cpp$")
endif()
add_library(stand_in MODULE ${sources})
set_target_properties(stand_in PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder} UNITY_BUILD OFF)
target_include_directories(stand_in PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(stand_in SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
if(TARGET intaglio_nccl)
  target_include_directories(stand_in SYSTEM PRIVATE ${INTAGLIO_NCCL_HEADERS} ${INTAGLIO_CUDA_RUNTIME_HEADERS}
                                                     ${INTAGLIO_CUDA_RUNTIME_HEADERS}/cccl)
endif()
target_link_libraries(stand_in PRIVATE intaglio_settings Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(stand_in PRIVATE INTAGLIO_COMPILER="${CMAKE_CXX_COMPILER}" INTAGLIO_STORE="${folder}/store"
                           INTAGLIO_INTRINSICS="${CMAKE_CURRENT_SOURCE_DIR}/stand_in/intrinsics.inc")

file(STRINGS ${CUDA_INCLUDE_DIR}/cuda.h major REGEX "define CUDA_VERSION ")
string(REGEX MATCH "[0-9][0-9]" major "${major}")
file(MAKE_DIRECTORY ${folder})
foreach(name libcuda.so.1 libnvrtc.so.${major} libcublasLt.so.${major} libnccl.so.2)
  file(CREATE_LINK libstand_in.so ${folder}/${name} SYMBOLIC)
endforeach()

if(NOT CUDNN_LIBRARY)
  return()
endif()
file(CREATE_LINK libstand_in.so ${folder}/libcudnn.so.9 SYMBOLIC)
target_include_directories(stand_in SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
target_compile_definitions(stand_in PRIVATE INTAGLIO_REAL_CUDNN="${CUDNN_LIBRARY}")
# What it does not define is found in the real cuDNN, which opens the driver by its bare name, as its NVRTC does.
target_link_libraries(stand_in PRIVATE json_headers -Wl,--no-as-needed ${CUDNN_LIBRARY})
target_link_options(stand_in PRIVATE LINKER:-soname,libcuda.so.1)
foreach(name CtxGetCurrent CtxGetLimit CtxPopCurrent CtxPushCurrent FuncSetAttribute GetExportTable KernelGetAttribute
             KernelSetAttribute LaunchCooperativeKernel LaunchKernelEx LibraryLoadFromFile LinkAddData LinkComplete
             LinkCreate LinkDestroy OccupancyMaxPotentialClusterSize StreamGetCtx)
  target_link_options(stand_in PRIVATE LINKER:--defsym=cu${name}=stand_in_refuse)
endforeach()

add_library(stand_in_runtime SHARED runtime.cpp)
set_target_properties(stand_in_runtime PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder} OUTPUT_NAME cudart
                                                  SOVERSION ${major})
target_include_directories(stand_in_runtime SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
target_link_libraries(stand_in_runtime PRIVATE intaglio_settings)
add_dependencies(stand_in stand_in_runtime intaglio_cudnn)
