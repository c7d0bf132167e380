# Records to and from files.
gpuaccept_library(store
  SOURCES
    checkpoint_file.cpp
    energy_group.cpp
    hdf5_handle.cpp
    hdf5_reader.cpp
    hdf5_writer.cpp
    input_file.cpp
    inventory_group.cpp
    pending_file.cpp
    probe_groups.cpp
    read_collectives.cpp
    read_results.cpp
    read_telemetry.cpp
    sha256.cpp
    step_journal.cpp
    summaries.cpp
    write_collectives.cpp
    write_results.cpp
    write_telemetry.cpp
  PUBLIC gpuaccept_results
  PRIVATE Boost::headers hdf5::hdf5 hdf5::hdf5_hl fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto)
