gpuaccept_test(ranks_test SOURCES ranks_test.cpp LIBRARIES gpuaccept_cpu_backend gpuaccept_mpi gpuaccept_runtime LAUNCHER ${mpirun} 3)
