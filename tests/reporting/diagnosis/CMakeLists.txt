gpuaccept_test(diagnosis_test
  SOURCES bytes_test.cpp health_test.cpp job_course_test.cpp job_end_test.cpp job_runs_test.cpp kernel_log_test.cpp
          loose_ends_test.cpp nccl_log_test.cpp nccl_tests_test.cpp tables_test.cpp torn_lines_test.cpp
          wrappers_test.cpp
  LIBRARIES gpuaccept_diagnosis ZLIB::ZLIB)
