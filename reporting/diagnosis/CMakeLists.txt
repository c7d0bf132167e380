# Log text to findings.
gpuaccept_library(diagnosis
  SOURCES
    catalogue.cpp diagnoser.cpp gpu_history.cpp input.cpp job_log_reader.cpp kernel_reader.cpp ledger.cpp
    line_splitter.cpp names.cpp nccl_job.cpp nccl_tests_reader.cpp prefix.cpp signatures.cpp table_columns.cpp
    table_reader.cpp text.cpp
  PUBLIC gpuaccept_results
  PRIVATE fmt::fmt)
# It reads every byte of logs that run to gigabytes.
# Vector copies of its many string views stall on the stores that have just made them.
target_compile_options(gpuaccept_diagnosis PRIVATE
  "$<$<CONFIG:Release>:-O3;-fno-semantic-interposition;-fno-tree-slp-vectorize>")
