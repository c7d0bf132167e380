# Finds the installed copy of everything but CUDA.

# gpuaccept_import(TARGET HEADER LIBRARY) wraps a library that ships no usable CMake package.
function(gpuaccept_import target header library)
  find_path(${library}_INCLUDE_DIR ${header} ${ARGN} PATH_SUFFIXES include REQUIRED)
  find_library(${library}_LIBRARY ${library} ${ARGN} PATH_SUFFIXES lib lib64 REQUIRED)
  add_library(${target} SHARED IMPORTED GLOBAL)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION ${${library}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${library}_INCLUDE_DIR})
endfunction()

find_package(Threads REQUIRED)
find_package(Boost 1.66 CONFIG REQUIRED COMPONENTS program_options)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(simdjson REQUIRED)
find_package(pugixml 1.11 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(OpenSSL 1.1 REQUIRED COMPONENTS Crypto)
find_package(ICU 60 REQUIRED COMPONENTS uc)
find_package(HDF5 1.10 REQUIRED COMPONENTS C HL)

# Debian's shared HDF5 loads curl and 30 more libraries for cloud storage, which takes a fifth of a small `judge`.
# So a target with the property STATIC_HDF5 links the archives beside it, where they are and need no such library.
include(CheckLibraryExists)
string(REGEX REPLACE "(libhdf5[a-z_]*)\\.so" "\\1.a" hdf5_archives "${HDF5_C_LIBRARY_hdf5_hl};${HDF5_C_LIBRARY_hdf5}")
list(APPEND hdf5_archives ${HDF5_C_LIBRARY_sz} ${ZLIB_LIBRARIES} m ${CMAKE_DL_LIBS} ${CMAKE_THREAD_LIBS_INIT})
check_library_exists("${hdf5_archives}" H5DSattach_scale "" GPUACCEPT_HAS_STATIC_HDF5)
set(static_hdf5 "$<AND:$<BOOL:${GPUACCEPT_HAS_STATIC_HDF5}>,$<BOOL:$<TARGET_PROPERTY:STATIC_HDF5>>>")
add_library(gpuaccept_hdf5 INTERFACE)
target_include_directories(gpuaccept_hdf5 SYSTEM INTERFACE ${HDF5_INCLUDE_DIRS})
target_link_libraries(gpuaccept_hdf5 INTERFACE "$<IF:${static_hdf5},${hdf5_archives},hdf5::hdf5;hdf5::hdf5_hl>")

find_package(MPI REQUIRED COMPONENTS C)
# A conda environment on CMAKE_PREFIX_PATH wins over the site's MPI without a word, so say which one this is.
message(STATUS "gpuaccept: MPI is ${MPI_C_LIBRARIES}; launch with ${MPIEXEC_EXECUTABLE}")

gpuaccept_import(hwloc::hwloc hwloc.h hwloc)
# Debian's CMake package for oneDNN demands OpenCL's headers, which the CPU engine does not need.
gpuaccept_import(dnnl::dnnl oneapi/dnnl/dnnl.hpp dnnl)
