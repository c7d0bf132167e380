# A verdict and its results as text: the terminal, JSON, CSV, JUnit and Prometheus.
gpuaccept_library(render
  SOURCES
    comparison.cpp csv.cpp energy_tables.cpp fabric_tables.cpp inventory_table.cpp json.cpp junit.cpp prometheus.cpp
    terminal.cpp wording.cpp
  PUBLIC gpuaccept_results
  PRIVATE gpuaccept_analysis fmt::fmt nlohmann_json::nlohmann_json)
