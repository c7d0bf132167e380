#include "reporting/store/groups.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept::store {
namespace {

constexpr ListColumns xids_of_ranks{.axis = "event", .owner = "rank"};
constexpr ListColumns counters_of_ranks{.axis = "counter", .owner = "rank"};
constexpr ListColumns ports_of_ranks{.axis = "port", .owner = "rank"};

/// [rank, sample]. Ranks with fewer samples than others are filled up with `padding`.
template <typename Sample>
std::vector<Sample*> sample_rows(auto& ranks, std::size_t longest, Sample* padding) {
  std::vector<Sample*> rows;
  rows.reserve(ranks.size() * longest);
  for (auto& rank : ranks) {
    for (Sample& sample : rank.samples) rows.push_back(&sample);
    rows.insert(rows.end(), longest - rank.samples.size(), padding);
  }
  return rows;
}

/// [rank, member]
auto member_rows(auto& ranks, auto first, auto... more) {
  std::vector<decltype(&(ranks.front().*first))> rows;
  for (auto& rank : ranks) rows.insert(rows.end(), {&(rank.*first), &(rank.*more)...});
  return rows;
}

/// These lie in /telemetry/nccl, beside the transport.
void nccl_texts(const auto& field) {
  field("variables", &RankTelemetry::nccl_variables);
  field("log", &RankTelemetry::nccl_log);
}

void write_labels(const h5::Writer& group, const std::vector<const GpuSample*>& samples, std::vector<Phase> phases) {
  for (const auto& [name, label] : {std::pair{"test", &Phase::test}, {"phase", &Phase::name}}) {
    for (Phase& phase : phases) phase.*label = valid_utf8(phase.*label);
    const auto label_of = [&, member = label](const GpuSample* sample) {
      const Phase* phase = phase_of(*sample, phases);
      return phase == nullptr ? "" : (phase->*member).c_str();
    };
    group.dataset(name, transformed(samples, label_of), {"rank", "sample"});
  }
}

/// Gives each rank as many samples as the file holds for it, and returns the length of their axis.
std::size_t make_room_for_samples(Group& group, std::vector<RankTelemetry>& ranks) {
  const std::vector<int> readings = group.cells<int>("readings", {"rank", "sample"});
  const std::size_t longest = group.count({"sample"});
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const auto row = std::span(readings).subspan(rank * longest, longest);
    const auto padding = std::ranges::find_if(row, [](int count) { return count <= 0; });
    if (std::any_of(padding, row.end(), [](int count) { return count != 0; })) {
      group.refuse("readings", "must be above 0 for each sample, and 0 after a rank's last");
    }
    ranks[rank].samples.resize(padding - row.begin());
  }
  return longest;
}

}  // namespace

void write_telemetry(const h5::Writer& root, const Results& results, Purpose purpose) {
  const std::vector<RankTelemetry>& ranks = results.telemetry;
  if (ranks.empty()) return;
  h5::Writer group = write_table(root.group("telemetry"), "rank", ranks);
  std::size_t longest = 0;
  for (const RankTelemetry& rank : ranks) longest = std::max(longest, rank.samples.size());
  const GpuSample padding{.start_seconds = NAN, .end_seconds = NAN, .readings = 0};
  group.axis("sample", longest);
  const std::vector<const GpuSample*> samples = sample_rows(ranks, longest, &padding);
  write_rows(group, {"rank", "sample"}, samples);
  if (purpose == Purpose::results) write_labels(group, samples, phases_of(results));

  h5::Writer counters = group.group("counters");
  counters.axis("rank", ranks.size());
  counters.axis("moment", 2);
  write_rows(counters, {"rank", "moment"}, member_rows(ranks, &RankTelemetry::before, &RankTelemetry::after));

  h5::Writer nccl = group.group("nccl");
  nccl.axis("rank", ranks.size());
  write_rows(nccl, {"rank"}, member_rows(ranks, &RankTelemetry::transport));
  nccl_texts(FieldWriter<RankTelemetry>{nccl, rows_of(ranks), {"rank"}});

  write_lists(group.group("xids"), xids_of_ranks, ranks, &RankTelemetry::xids);
  write_lists(group.group("host_counters"), counters_of_ranks, ranks, &RankTelemetry::host_counters);
  write_lists(group.group("ports"), ports_of_ranks, ranks, &RankTelemetry::ports);
}

void read_telemetry(const Group& root, Results& results) {
  if (!root.has("telemetry")) return;
  Group group = root.open("telemetry");
  std::vector<RankTelemetry>& ranks = results.telemetry;
  ranks = read_table<RankTelemetry>(group.axis("rank", results.ranks.size()), {"rank"});
  const std::size_t longest = make_room_for_samples(group, ranks);
  read_rows(group, {"rank", "sample"}, sample_rows<GpuSample>(ranks, longest, nullptr));

  Group counters = group.open("counters");
  counters.axis("rank", ranks.size()).axis("moment", 2);
  read_rows(counters, {"rank", "moment"}, member_rows(ranks, &RankTelemetry::before, &RankTelemetry::after));

  Group nccl = group.open("nccl");
  read_rows(nccl.axis("rank", ranks.size()), {"rank"}, member_rows(ranks, &RankTelemetry::transport));
  nccl_texts(FieldReader<RankTelemetry>{nccl, rows_of(ranks), {"rank"}});

  read_lists(group.open("xids"), xids_of_ranks, ranks, &RankTelemetry::xids);
  if (group.has("host_counters"))
    read_lists(group.open("host_counters"), counters_of_ranks, ranks, &RankTelemetry::host_counters);
  read_lists(group.open("ports"), ports_of_ranks, ranks, &RankTelemetry::ports);
}

}  // namespace gpuaccept::store
