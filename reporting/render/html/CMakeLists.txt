# The report.
gpuaccept_library(html
  SOURCES
    chart.cpp checks.cpp culprits.cpp energy.cpp fabric.cpp first_screen.cpp gpus.cpp heat_map.cpp inventory.cpp
    markup.cpp record.cpp report.cpp scaling.cpp timeline.cpp
  PUBLIC gpuaccept_rules
  PRIVATE gpuaccept_render fmt::fmt)
target_compile_definitions(gpuaccept_html PRIVATE GPUACCEPT_VERSION="${PROJECT_VERSION}")
