# Records to and from files.
gpuaccept_library(store
  SOURCES
    checkpoint_file.cpp
    collectives_group.cpp
    energy_group.cpp
    hdf5_handle.cpp
    hdf5_reader.cpp
    hdf5_writer.cpp
    input_file.cpp
    inventory_group.cpp
    pending_file.cpp
    probes_group.cpp
    results_file.cpp
    sha256.cpp
    step_journal.cpp
    summaries.cpp
    table_reader.cpp
    telemetry_group.cpp
    training_group.cpp
  PUBLIC gpuaccept_results
  PRIVATE Boost::headers hdf5::hdf5 hdf5::hdf5_hl fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto)
