# MPI libraries differ in ABI, so this is built against the site's mpi.h. It opens the library only when it is used.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND OR NOT MPI_CXX_LIBRARIES)
  message(STATUS "MPI was not found, so training will be limited to one process")
  return()
endif()

set(libraries ${MPI_CXX_LIBRARIES})
list(FILTER libraries EXCLUDE REGEX "(cxx|\\+\\+)[^/]*$")
list(GET libraries 0 library)
file(REAL_PATH ${library} library)
string(REGEX REPLACE "(\\.so\\.[0-9]+).*" "\\1" library ${library})

intaglio_add_module(mpi mpi_link.cpp)
target_include_directories(intaglio_mpi SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
target_compile_definitions(intaglio_mpi PRIVATE ${MPI_CXX_COMPILE_DEFINITIONS} INTAGLIO_MPI_LIBRARY="${library}")
