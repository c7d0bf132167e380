#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The raw record of what each GPU did alone. Every `ranks` holds indices into Results::ranks.

namespace gpuaccept {

struct ProbeKind {
  std::string_view name;  ///< as files spell it
  std::string_view title;
  std::string_view work_units;
  std::string_view rate_units;  ///< as people quote them
  double work_per_rate_unit;
  std::string_view rate_key;  ///< in a site baseline and the hardware table
};

namespace probe {
inline constexpr std::string_view gemm_prefix = "gemm_";
inline constexpr std::string_view memory = "memory";
inline constexpr std::string_view host_to_device = "host_to_device";
inline constexpr std::string_view device_to_host = "device_to_host";
inline constexpr std::string_view peer_copy = "peer_copy";
inline constexpr std::string_view solo_step = "solo_step";
/// The subjects of digests.
inline constexpr std::string_view fingerprint = "fingerprint";
inline constexpr std::string_view weights = "weights";
inline constexpr std::string_view tuning = "tuning";
}  // namespace probe

inline constexpr std::array probe_kinds{
    ProbeKind{"gemm_fp32", "fp32 GEMM", "flop", "TFLOP/s", 1e12, "gemm_fp32_tflops"},
    ProbeKind{"gemm_tf32", "tf32 GEMM", "flop", "TFLOP/s", 1e12, "gemm_tf32_tflops"},
    ProbeKind{"gemm_bf16", "bf16 GEMM", "flop", "TFLOP/s", 1e12, "gemm_bf16_tflops"},
    ProbeKind{"gemm_fp16", "fp16 GEMM", "flop", "TFLOP/s", 1e12, "gemm_fp16_tflops"},
    ProbeKind{probe::memory, "memory bandwidth", "byte", "GB/s", 1e9, "memory_gb_per_second"},
    ProbeKind{probe::host_to_device, "host-to-device copies", "byte", "GB/s", 1e9, "host_to_device_gb_per_second"},
    ProbeKind{probe::device_to_host, "device-to-host copies", "byte", "GB/s", 1e9, "device_to_host_gb_per_second"},
    ProbeKind{probe::peer_copy, "peer copies", "byte", "GB/s", 1e9, "peer_copy_gb_per_second"},
    ProbeKind{probe::solo_step, "the solo step", "sample", "samples/s", 1, ""},
};

/// Null for a name that is no probe's.
constexpr const ProbeKind* find_probe(std::string_view name) {
  for (const ProbeKind& kind : probe_kinds) {
    if (kind.name == name) return &kind;
  }
  return nullptr;
}

/// Equal work, timed several times on each of some ranks.
struct ProbeRound {
  std::string probe;
  std::string test;           ///< for the solo step, whose first round is that test's `solo_step_seconds`
  std::string size = "full";  ///< or "tiny"
  int retest = 0;             ///< 0 for the first measurement
  double work = 0;            ///< in one sample, in the probe's `work_units`
  double start_seconds = 0;   ///< on the run's clock
  double end_seconds = 0;
  std::vector<int> ranks;
  std::vector<int> peers;      ///< [rank]: where it copied to, or -1
  std::vector<float> seconds;  ///< [rank, sample]

  std::size_t samples() const { return ranks.empty() ? 0 : seconds.size() / ranks.size(); }
  std::span<const float> row(std::size_t place) const {
    return std::span(seconds).subspan(place * samples(), samples());
  }
  bool operator==(const ProbeRound&) const = default;
};

/// Checksums that should agree.
struct DigestRound {
  std::string subject;  ///< "weights", after a repeat; or "fingerprint", of a deterministic pass
  std::string test;     ///< rounds of fingerprints with the same one did the same work
  double time_seconds = 0;
  std::vector<int> ranks;
  std::vector<std::string> kinds;  ///< [rank]: only ranks of one kind need agree
  std::vector<std::uint64_t> values;

  bool operator==(const DigestRound&) const = default;
};

struct MemoryTest {
  int rank = 0;
  std::int64_t bytes = 0;
  std::int64_t wrong_words = 0;

  bool operator==(const MemoryTest&) const = default;
};

/// What a timed copy delivered.
struct CopyTest {
  std::string probe;
  int rank = 0;     ///< the receiver of a peer copy; else the GPU that copied to or from its host
  int sender = -1;  ///< of a peer copy
  std::int64_t bytes = 0;
  std::int64_t wrong_words = 0;

  bool operator==(const CopyTest&) const = default;
};

/// One step at the size that was trained, with the tuned algorithms against the plain ones.
struct TuningTest {
  int rank = 0;
  std::string work;    ///< "full resnet50, batch 64, tf32"
  std::string result;  ///< the one that came nearest to its tolerance, or went furthest past it
  double error = 0;    ///< relative to the size of the plain algorithms' result; infinite for a NaN
  double tolerance = 0;

  bool operator==(const TuningTest&) const = default;
};

/// What a rank could not measure, through no fault of its GPU.
struct Omission {
  std::string probe;  ///< or "fingerprint", or "tuning"
  int rank = 0;
  std::string reason;

  bool operator==(const Omission&) const = default;
};

struct Probes {
  std::vector<ProbeRound> rounds;
  std::vector<DigestRound> digests;
  std::vector<MemoryTest> memory_tests;
  std::vector<Omission> omissions;
  std::vector<CopyTest> copy_tests;
  std::vector<TuningTest> tuning_tests;

  bool operator==(const Probes&) const = default;
};

}  // namespace gpuaccept
