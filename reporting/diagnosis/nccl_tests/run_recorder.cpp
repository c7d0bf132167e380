#include "reporting/diagnosis/nccl_tests/run_recorder.hpp"

#include <cmath>

namespace gpuaccept::logs {
namespace {

constexpr std::size_t most_test_runs = 32'768;
constexpr std::size_t most_test_run_hosts = 262'144;
constexpr std::size_t most_test_groups = 1024;
constexpr double most_wrong = 1e15;  // so that sums cannot overflow
constexpr double least_curve_bytes = 0x1p20;
constexpr double most_curve_bytes = 0x1p40;

NcclTestsTable& table_of(InputSummary& summary) {
  return summary.nccl_tests ? *summary.nccl_tests : summary.nccl_tests.emplace();
}

}  // namespace

RunRecorder::RunRecorder(Learnt& learnt, const Line& first)
    : learnt_(learnt), table_(table_of(learnt.summary)), run_{.line_number = first.number}, file_(first.file) {
  reach(first);
}

void RunRecorder::set_program(std::string_view path) {
  run_.program = printable(path.substr(path.rfind('/') + 1), 40);
  run_.collective = collective_named(before(run_.program, "_perf"));
}

void RunRecorder::add_rank(int rank, int group, std::string_view host, std::string_view gpu_name) {
  gpu_name = gpu_name.substr(0, 96);
  if (run_.ranks == 0) {
    run_.gpu_name = printable(gpu_name);
  } else if (run_.gpu_name != gpu_name) {
    run_.gpu_name.clear();
  }
  run_.ranks = std::max(run_.ranks, rank + 1);
  table_.ranks = std::max<std::int64_t>(table_.ranks, run_.ranks);
  if (groups_.size() < most_test_groups) groups_.insert(group);
  Names& names = learnt_.job.names;
  if (host == names.text(last_host_)) return;
  last_host_ = names.sure_host(host);
  if (last_host_ != no_name) hosts_.insert(last_host_);
}

void RunRecorder::add_row(const NcclTestsRow& row) {
  ++table_.rows;
  table_.peak_busbw_gbps = std::max(table_.peak_busbw_gbps.value_or(0), row.bus_rate);
  run_.checked |= row.checked || row.checked_in_place;
  add_wrong(row.wrong);
  if (row.algorithm_rate >= fastest_.algorithm_rate) {
    reduces_ = !row.reduction.empty() && row.reduction != "none";
    fastest_ = row;
    fastest_.type = fastest_.reduction = {};
  }
  if (row.bytes < 0.99 * least_curve_bytes || row.bytes > most_curve_bytes) return;
  // Cut into a block for each rank, a size comes out a little under the one that was asked for.
  Size& size = sizes_[std::ilogb(row.bytes * 1.01)];
  const auto bytes = static_cast<std::int64_t>(row.bytes);
  const std::size_t variant =
      std::hash<std::string_view>()(row.type) ^ (std::hash<std::string_view>()(row.reduction) << 1U);
  if (bytes < size.bytes) return;
  if (bytes > size.bytes || variant != size.variant)
    size = {.bytes = bytes, .variant = variant, .best_other_rate = bytes == size.bytes ? size.rate() : 0};
  size.total_rate += std::max(row.bus_rate, row.bus_rate_in_place);
  ++size.rows;
}

void RunRecorder::add_wrong(double count) {
  run_.wrong |= count > 0;
  wrong_ += count;
}

/// Of the collectives that check both results and have neither a root nor a reduction, only it has a bus factor of 1.
bool RunRecorder::is_hypercube() const {
  if (!run_.program.empty()) return run_.program.starts_with("hypercube");
  return !reduces_ && !fastest_.has_root && fastest_.checked_in_place && fastest_.algorithm_rate >= 1 &&
         fastest_.bus_rate == fastest_.algorithm_rate;
}

/// hypercube_perf exchanges in rounds, each of which needs the one before. A thread that drives several GPUs puts all
/// the rounds in one group, and so sends data that has not yet arrived. Two ranks have only one round.
void RunRecorder::settle_wrong_values() {
  if (run_.wrong && gpus_per_thread_ > 1 && run_.ranks >= 4 && is_hypercube()) {
    learnt_.job.ledger.add({{.id = "nccl.hypercube_quirk", .fails = false}},
                           {"hypercube_perf", run_.line_number, file_});
    run_.wrong = run_.checked = false;
    return;
  }
  table_.checked |= run_.checked;
  table_.wrong = std::llround(std::min(static_cast<double>(table_.wrong) + wrong_, most_wrong));
}

void RunRecorder::add_failed_checks(double count) {
  if (!run_.wrong) add_wrong(count);
}

/// Bus bandwidth / algorithm bandwidth tells three families apart, and the other columns tell their members. All-to-all
/// and send-receive have no result in place to check.
std::optional<Collective> RunRecorder::collective_by_table() const {
  const double ranks = static_cast<double>(run_.ranks) / run_.groups;
  if (ranks < 2 || fastest_.algorithm_rate < 0.1) return std::nullopt;
  const auto fits = [&](Collective collective) {
    const double expected = fastest_.algorithm_rate * bus_factor(collective, ranks);
    return std::abs(fastest_.bus_rate - expected) <= 0.02 + 0.002 * expected;
  };
  const auto if_it_fits = [&](Collective collective) {
    return fits(collective) ? std::optional(collective) : std::nullopt;
  };
  if (fastest_.has_root) return if_it_fits(reduces_ ? Collective::reduce : Collective::broadcast);
  if (fastest_.checked && !fastest_.checked_in_place)
    return if_it_fits(reduces_ || !fits(Collective::all_to_all) ? Collective::send_receive : Collective::all_to_all);
  if (!reduces_) return fastest_.checked ? if_it_fits(Collective::all_gather) : std::nullopt;
  if (!fits(Collective::all_reduce)) return if_it_fits(Collective::reduce_scatter);
  return fastest_.checked || ranks > 2 ? std::optional(Collective::all_reduce) : std::nullopt;
}

void RunRecorder::finish() {
  settle_wrong_values();
  Job& job = learnt_.job;
  if (job.test_runs == most_test_runs || job.test_run_hosts + hosts_.size() > most_test_run_hosts)
    return learnt_.note_unfinished("it has more runs of nccl-tests than can be compared");
  ++job.test_runs;
  job.test_run_hosts += hosts_.size();
  for (const Name host : hosts_) run_.hosts.push_back(job.names.text(host));
  std::ranges::sort(run_.hosts);
  run_.groups = std::max(1, static_cast<int>(groups_.size()));
  // Only a job of one rank moves nothing over its bus.
  if (run_.ranks == 0 && fastest_.algorithm_rate >= 1 && fastest_.bus_rate == 0) run_.ranks = 1;
  if (run_.program.empty()) run_.collective = collective_by_table();
  run_.curve.reserve(sizes_.size());
  for (const auto& [doubling, size] : sizes_) run_.curve.push_back({size.bytes, size.rate()});
  table_.runs.push_back(std::move(run_));
}

}  // namespace gpuaccept::logs
