gpuaccept_test(ranks_test SOURCES groups_test.cpp ranks_test.cpp
  LIBRARIES gpuaccept_cpu_backend gpuaccept_mpi gpuaccept_runtime LAUNCHER ${mpirun} 3 ARGUMENTS "~[four]")
add_test(NAME groups_test COMMAND ${mpirun} 4 $<TARGET_FILE:ranks_test> --order decl "[four]")
set_tests_properties(groups_test PROPERTIES ENVIRONMENT "${test_environment}" TIMEOUT 600 PROCESSORS 4 LABELS fast)
