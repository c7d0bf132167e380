# Each folder is one library, and uses only those above it.
gpuaccept_library(graph FOLDER graph)
gpuaccept_library(nets FOLDER nets PUBLIC gpuaccept_graph)
gpuaccept_library(plan FOLDER plan PUBLIC gpuaccept_nets)
gpuaccept_library(backend FOLDER backend PUBLIC gpuaccept_plan)
gpuaccept_library(models FOLDER verify PUBLIC gpuaccept_backend)
add_subdirectory(backend/cpu)
add_subdirectory(backend/cuda)
