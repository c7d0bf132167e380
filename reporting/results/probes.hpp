#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/results/burn.hpp"
#include "reporting/results/fields.hpp"
#include "reporting/results/host.hpp"

// The raw record of what each GPU did alone. Every `ranks` holds indices into Results::ranks.

namespace gpuaccept {

/// What a probe keeps busy, and so where to look when it is slow.
enum class GpuPart : std::uint8_t { compute, memory, host_link, peer_link };
inline constexpr std::array<std::string_view, 4> gpu_part_names{"compute", "memory", "host_link", "peer_link"};

/// The GPUs that should all be equally fast in a probe.
enum class Peers : std::uint8_t {
  same_model,
  /// Other models are not compared: over PCIe, healthy GPUs' paths to each other differ with their slots.
  same_model_with_nvlink,
};
inline constexpr std::array<std::string_view, 2> peers_names{"same_model", "same_model_with_nvlink"};

/// A probe's description. It is stored with the probe's rounds, so a program can judge a probe that it never heard of.
struct ProbeKind {
  std::string name;        ///< "gemm_bf16"
  std::string title;       ///< "bf16 GEMM"
  std::string work_units;  ///< "flop"
  std::string rate_units;  ///< as people quote them: "TFLOP/s"
  double work_per_rate_unit = 1;
  std::string rate_key;  ///< in a site baseline and the hardware table; empty if it has no place there
  GpuPart part = GpuPart::compute;
  Peers compared_with = Peers::same_model;

  bool operator==(const ProbeKind&) const = default;
  static constexpr void fields(auto& field) {
    field("title", &ProbeKind::title);
    field("work_units", &ProbeKind::work_units);
    field("rate_units", &ProbeKind::rate_units);
    field("work_per_rate_unit", &ProbeKind::work_per_rate_unit, {.range = Range{1e-9, 1e30}});
    field("rate_key", &ProbeKind::rate_key);
    field("part", &ProbeKind::part, {.words = gpu_part_names});
    field("compared_with", &ProbeKind::compared_with, {.words = peers_names});
    field.others(&ProbeKind::name);
  }
};

/// The probes of release 0.1.0, whose files do not describe them. A new probe does not belong here.
const std::vector<ProbeKind>& released_probes();
/// Among those; null for any other name.
const ProbeKind* find_probe(std::string_view name);

namespace probe {
/// Its first round is a training test's `solo_step_seconds`.
inline constexpr std::string_view solo_step = "solo_step";
/// The checks for wrong results, which time nothing.
inline constexpr std::string_view fingerprint = "fingerprint";
inline constexpr std::string_view weights = "weights";
inline constexpr std::string_view tuning = "tuning";
}  // namespace probe

/// What stands for the test in solo steps that were taken in the middle of it: "lstm-8 at step 4000".
inline std::string midway_label(const std::string& test, const std::string& step) { return test + " at step " + step; }

inline constexpr std::array<std::string_view, 2> probe_sizes{"full", "tiny"};
inline constexpr std::array digest_subjects{probe::weights, probe::fingerprint};

/// Equal work, timed several times on each of some ranks.
struct ProbeRound {
  std::string probe;
  std::string test;           ///< for the solo step, whose first round is that test's `solo_step_seconds`
  std::string size = "full";  ///< or "tiny"
  int recheck = 0;            ///< 0 for the first measurement; from 1 when it is taken again, as a GPU looked slow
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
  static constexpr void fields(auto& field) {
    field("probe", &ProbeRound::probe);
    field("test", &ProbeRound::test);
    field("size", &ProbeRound::size, {.words = probe_sizes});
    field("retest", &ProbeRound::recheck, {.range = not_negative});
    field("work", &ProbeRound::work, {.range = Range{1, 1e30}});
    field("start_seconds", &ProbeRound::start_seconds);
    field("end_seconds", &ProbeRound::end_seconds);
    field.array("peer", &ProbeRound::peers, {"rank"}, {.range = rank_or_none});
    field.array("seconds", &ProbeRound::seconds, {"rank", "sample"}, {.units = "s", .range = elapsed_time});
    field.others(&ProbeRound::ranks);
  }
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
  static constexpr void fields(auto& field) {
    field("subject", &DigestRound::subject, {.words = digest_subjects});
    field("test", &DigestRound::test);
    field("time_seconds", &DigestRound::time_seconds);
    field.array("kind", &DigestRound::kinds, {"rank"});
    field.array("value", &DigestRound::values, {"rank"});
    field.others(&DigestRound::ranks);
  }
};

struct MemoryTest {
  int rank = 0;
  std::int64_t bytes = 0;
  std::int64_t wrong_words = 0;

  bool operator==(const MemoryTest&) const = default;
  static constexpr void fields(auto& field) {
    field("rank", &MemoryTest::rank, {.range = rank_of_job});
    field("bytes", &MemoryTest::bytes, {.units = "byte"});
    field("wrong_words", &MemoryTest::wrong_words);
  }
};

/// What a timed copy delivered.
struct CopyTest {
  std::string probe;
  int rank = 0;     ///< the receiver of a peer copy; else the GPU that copied to or from its host
  int sender = -1;  ///< of a peer copy
  std::int64_t bytes = 0;
  std::int64_t wrong_words = 0;

  bool operator==(const CopyTest&) const = default;
  static constexpr void fields(auto& field) {
    field("probe", &CopyTest::probe);
    field("rank", &CopyTest::rank, {.range = rank_of_job});
    field("sender", &CopyTest::sender, {.range = rank_or_none});
    field("bytes", &CopyTest::bytes, {.units = "byte"});
    field("wrong_words", &CopyTest::wrong_words);
  }
};

/// One step at the size that was trained, with the tuned algorithms against the plain ones.
struct TuningTest {
  int rank = 0;
  std::string work;    ///< "full resnet50, batch 64, tf32"
  std::string result;  ///< the one that came nearest to its tolerance, or went furthest past it
  double error = 0;    ///< relative to the size of the plain algorithms' result; infinite for a NaN
  double tolerance = 0;

  bool operator==(const TuningTest&) const = default;
  static constexpr void fields(auto& field) {
    field("rank", &TuningTest::rank, {.range = rank_of_job});
    field("work", &TuningTest::work);
    field("result", &TuningTest::result);
    field("error", &TuningTest::error);
    field("tolerance", &TuningTest::tolerance);
  }
};

/// What a rank could not measure, through no fault of its GPU.
struct Omission {
  std::string probe;  ///< or "fingerprint", or "tuning"
  int rank = 0;
  std::string reason;

  bool operator==(const Omission&) const = default;
  static constexpr void fields(auto& field) {
    field("rank", &Omission::rank, {.range = rank_of_job});
    field("probe", &Omission::probe);
    field("reason", &Omission::reason);
  }
};

/// One rank's checkpoint file, which it wrote and read while the others did theirs.
struct StorageTest {
  int rank = 0;
  int recheck = 0;  ///< 1 when only the hosts that looked slow did it again
  std::int64_t bytes = 0;
  double write_seconds = 0;  ///< until it was synced
  double read_seconds = 0;
  std::int64_t wrong_blocks = 0;  ///< of 4 KiB
  bool direct = false;            ///< with O_DIRECT; otherwise the reads may have come from the page cache
  std::string problem;            ///< what stopped it; empty if nothing did
  /// The lowest rank whose file this rank saw in its folder; -1 if it did not look.
  int first_rank_in_folder = -1;
  std::int64_t file_system_type = 0;  ///< statfs's `f_type`
  // "Midway" is the moment when half of the ranks had finished. The bytes are those that this rank had moved by then.
  double write_midway_seconds = 0;
  std::int64_t write_midway_bytes = 0;
  double read_midway_seconds = 0;
  std::int64_t read_midway_bytes = 0;

  bool operator==(const StorageTest&) const = default;
  static constexpr void fields(auto& field) {
    field("rank", &StorageTest::rank, {.range = rank_of_job});
    field("retest", &StorageTest::recheck, {.range = not_negative});
    field("bytes", &StorageTest::bytes, {.units = "byte", .range = not_negative});
    field("write_seconds", &StorageTest::write_seconds, {.units = "s", .range = not_negative});
    field("read_seconds", &StorageTest::read_seconds, {.units = "s", .range = not_negative});
    field("wrong_blocks", &StorageTest::wrong_blocks, {.range = not_negative});
    field("direct", &StorageTest::direct);
    field("problem", &StorageTest::problem);
    field("first_rank_in_folder", &StorageTest::first_rank_in_folder, {.range = rank_or_none, .may_be_absent = true});
    field("file_system_type", &StorageTest::file_system_type, {.may_be_absent = true});
    const Storage midway_seconds{.units = "s", .range = not_negative, .may_be_absent = true};
    const Storage midway_bytes{.units = "byte", .range = not_negative, .may_be_absent = true};
    field("write_midway_seconds", &StorageTest::write_midway_seconds, midway_seconds);
    field("write_midway_bytes", &StorageTest::write_midway_bytes, midway_bytes);
    field("read_midway_seconds", &StorageTest::read_midway_seconds, midway_seconds);
    field("read_midway_bytes", &StorageTest::read_midway_bytes, midway_bytes);
  }
};

struct Probes {
  std::vector<ProbeRound> rounds;
  std::vector<DigestRound> digests;
  std::vector<MemoryTest> memory_tests;
  std::vector<Omission> omissions;
  std::vector<CopyTest> copy_tests;
  std::vector<TuningTest> tuning_tests;
  std::vector<ProbeKind> kinds;  ///< of the rounds, each once; those of released_probes() may be left out
  std::vector<StorageTest> storage_tests;
  std::vector<ProductTally> products;  ///< of the GEMM probes
  Burn burn;
  std::vector<HostTest> host_tests;

  /// Of a probe that has rounds here, or is a released one. It lives as long as `kinds` does not change.
  const ProbeKind& kind_of(std::string_view name) const;
  bool operator==(const Probes&) const = default;
  static constexpr void fields(auto& field) {
    field.others(&Probes::host_tests);
    field.others(&Probes::rounds, &Probes::digests, &Probes::memory_tests, &Probes::omissions, &Probes::copy_tests,
                 &Probes::tuning_tests, &Probes::kinds, &Probes::storage_tests, &Probes::products, &Probes::burn);
  }
};

}  // namespace gpuaccept
