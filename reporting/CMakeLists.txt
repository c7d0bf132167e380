gpuaccept_library(results SOURCES results/spelling.cpp)

add_subdirectory(diagnosis)
