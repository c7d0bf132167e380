// What a vendor, who has neither the cluster nor its results, can run on one host to see its fault.
#include "reporting/render/html/reproduction.hpp"

#include <cmath>

#include "reporting/criteria/hardware.hpp"
#include "reporting/results/one_host.hpp"
#include "reporting/rules/order_terms.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::render {
namespace {

/// A loaded `check-node` heats a GPU for about this long.
constexpr double node_check_load_seconds = 15;

bool is_any_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::count(choices, text) > 0;
}

class Reproducer {
 public:
  Reproducer(const Report& report, const std::string& host) : report_(report), host_(host) {
    for (const acceptance::Run* run : report.evidence.results_files()) {
      runs_[run->file] = &run->results;
      std::map<std::string_view, int> gpus;
      for (const Rank& rank : run->results.ranks)
        most_gpus_ = std::max(most_gpus_, gpus[rank.host] += rank.has_gpu() ? 1 : 0);
      own_gpus_ = std::max(own_gpus_, gpus[host]);
      const Inventory& inventory = run->results.inventory;
      if (inventory.hosts.size() == 1)
        most_gpus_ = std::max(most_gpus_, static_cast<int>(inventory.expected_gpus.value_or(0)));
    }
  }

  Reproduction command_for(const PartResult& row) const {
    if (row.finding && row.finding->id.starts_with("dcgm.")) return dcgm_again(*row.finding);
    if (row.id == "order" && row.term.key != acceptance::term::hosts) return against_the_order(row);
    if (row.id == "storage")
      return {launch_on(with_partners(), "accept --storage DIR"), "DIR is a folder of the shared file system."};
    if (row.conditions.across_hosts || is_any_of(row.id, {"transport", "communication", "nvlink_domain"})) {
      const bool needs_groups = row.conditions.measurements.contains("the all_to_all with unequal blocks");
      return {launch_on(with_partners(), needs_groups ? "collectives --all-to-all-hosts 8" : "collectives"),
              "A link has two ends, so it is tested with other hosts."};
    }
    if (row.id == "fabric" || row.fault == "wrong.collective")
      return {launch_on({}, "collectives"), "It tests the links between this host's GPUs."};
    if (row.id == "burn" || row.conditions.burn_seconds > 0)
      return {launch_on({}, fmt::format("accept --burn {}", length_of(row.conditions.burn_seconds))),
              "It loads every GPU fully, and checks each result."};
    if (row.id == "passthrough") return {"gpuaccept preflight", "It checks how the GPUs are passed to the guest."};
    if (shows_only_beside_other_hosts(row)) {
      return {launch_on(with_partners(), row.id == "inventory" ? "preflight" : "accept"),
              "The fault is a difference from like hosts, so it is tested beside two of them."};
    }
    if (is_any_of(row.id, {"inventory", "gpu_present", "set_aside", "order"}))
      return {node_check(row, " --passive"), "It reads the host's parts and counters, and puts no load on it."};
    const bool shows_in_probes = is_any_of(row.id, {"straggler", "floor", "stalls", "selftest", "host", "integrity"}) &&
                                 !is_any_of(row.fault, {"wrong.step", "wrong.state", "wrong.loss"}) && row.test.empty();
    if (shows_in_probes && row.conditions.load_seconds <= node_check_load_seconds)
      return {node_check(row, ""), "In under a minute, it holds each GPU to its neighbours and to its model's rates."};
    return training_for(row);
  }

  /// An error that was counted or logged may not come again on demand, but its record stays on the host.
  static std::optional<Reproduction> record_of(const PartResult& row) {
    if (row.id != "hardware_errors") return std::nullopt;
    if (row.fault.starts_with("xid."))
      return Reproduction{"journalctl -k | grep Xid", "The driver's own record, until a reboot."};
    if (row.fault.starts_with("ecc."))
      return Reproduction{"nvidia-smi -q -d ECC,ROW_REMAPPER", "The GPUs' own counts of memory errors."};
    return std::nullopt;
  }

 private:
  static std::string length_of(double seconds) {
    return fmt::format("{:.0f}m", std::max(1.0, std::ceil(seconds / 60)));
  }

  /// Hosts of one delivery may differ in size, so only one that lacks a GPU is held to the others.
  std::string node_check(const PartResult& row, std::string_view flags) const {
    const int gpus = own_gpus_ == 0 || row.fault == "gpu.missing" || row.id == "gpu_present" ? most_gpus_ : own_gpus_;
    return fmt::format("gpuaccept check-node{}{}", flags, gpus > 0 ? fmt::format(" --expect-gpus {}", gpus) : "");
  }

  Reproduction dcgm_again(const Finding& finding) const {
    const auto has_test = [&](std::string_view name) {
      return std::ranges::any_of(finding.parts,
                                 [&](const LoggedPart& part) { return plain_name(part.name).starts_with(name); });
    };
    const int least_level = has_test("memtest") || has_test("pulse") ? 4 : 3;
    return {fmt::format("dcgmi diag -r {}", std::max(least_level, report_.criteria.order.dcgm_level)),
            "It runs NVIDIA's tests again."};
  }

  /// `check-node` has no other host to compare with, and misses a loss that most of its own GPUs share.
  bool shows_only_beside_other_hosts(const PartResult& row) const {
    if (row.id == "inventory")
      return row.fault.starts_with("port.") || is_any_of(row.fault, {"unlike_peers", "pcie.generation"});
    if (row.id != "straggler" || row.conditions.load_seconds > node_check_load_seconds) return false;
    std::set<int> slow;
    for (const PartResult& other : report_.verdict.parts) {
      const bool is_alike = other.id == row.id && other.fault == row.fault && other.file == row.file;
      if (is_alike && other.part.hosts == row.part.hosts) slow.insert(other.part.ranks.begin(), other.part.ranks.end());
    }
    return row.part.kind == Part::Kind::host || 2 * std::ssize(slow) >= own_gpus_;
  }

  static std::string launch_on(const std::vector<std::string>& hosts, const std::string& command) {
    return fmt::format("gpuaccept launch {}{}", hosts.empty() ? "" : "--hosts " + joined(hosts, ",") + " ", command);
  }

  /// The host and two accepted ones, which are the fewest that tell which end of a link is slow.
  std::vector<std::string> with_partners() const {
    constexpr std::size_t hosts_for_links = 3;
    std::set<std::string> hosts{host_};
    for (const Node& node : report_.verdict.nodes) {
      if (node.status == Node::Status::accepted && hosts.size() < hosts_for_links) hosts.insert(node.name);
    }
    std::vector<std::string> names =
        names_for(report_.verdict.launcher, hosts, transformed(report_.verdict.nodes, &Node::name));
    while (names.size() < hosts_for_links) names.push_back(fmt::format("GOOD_HOST_{}", names.size()));
    return names;
  }

  /// The lines of an order that has only this term.
  std::vector<std::string> lines_of_term(const std::string& key) const {
    const acceptance::Order& order = report_.criteria.order;
    acceptance::Order term;
    if (key == acceptance::term::gpu) term.gpu = order.gpu;
    if (key == acceptance::term::gpus_per_host) term.gpus_per_host = order.gpus_per_host;
    if (key == acceptance::term::power_limit) term.power_limit_w = order.power_limit_w;
    if (key == acceptance::term::driver) term.driver = order.driver;
    if (key == acceptance::term::adapters) {
      term.adapters_per_host = order.adapters_per_host;
      term.adapter_gbps = order.adapter_gbps;
    }
    if (order.least_probe_rates.contains(key)) term.least_probe_rates[key] = order.least_probe_rates.at(key);
    for (std::size_t table = 0; table < order.training.size(); ++table) {
      for (const auto& [world_size, rate] : order.training[table].by_world_size) {
        if (key != acceptance::term::of_training(table, world_size)) continue;
        term.training = {order.training[table]};
        term.training.front().by_world_size = {{world_size, rate}};
      }
    }
    std::vector<std::string> lines = split(term.to_toml(), '\n');
    std::erase_if(lines, [](const std::string& line) { return line.empty() || line.starts_with('#'); });
    return lines;
  }

  /// The command carries the term itself, since the vendor has no order file.
  Reproduction against_the_order(const PartResult& row) const {
    const std::string order = " --order term.toml";
    const bool is_of_probe = report_.criteria.order.least_probe_rates.contains(row.term.key);
    const bool needs_training =
        row.term.key.starts_with(acceptance::term::training) || row.conditions.load_seconds > node_check_load_seconds;
    const std::string command = needs_training ? training_for(row).command + order
                                               : node_check(row, is_of_probe ? order : " --passive" + order);
    return {fmt::format("printf '%s\\n' {} >term.toml && {}",
                        joined(transformed(lines_of_term(row.term.key), shell_quoted), " "), command),
            "It holds the host to this term of the order."};
  }

  Reproduction training_for(const PartResult& row) const {
    const Results* results = runs_.contains(row.file) ? runs_.at(row.file) : nullptr;
    const TrainingTest* test = nullptr;
    if (results != nullptr && !results->training.empty()) {
      test = acceptance::training_named(*results, row.test.substr(0, row.test.find('#')));
      if (test == nullptr) test = &results->training.back();
    }
    std::string command = "run";
    if (test != nullptr) {
      const Workload workload = workload_on_one_host(*results, *test, host_);
      command += flags_of(workload, row) + recipe_flags(workload);
    }
    command += " --duration " + length_of(row.conditions.load_seconds);
    // An ordered rate is for one number of GPUs.
    if (row.term.key.starts_with(acceptance::term::training) && results != nullptr &&
        std::ssize(*row.ranks) < own_gpus_) {
      const auto number_of = [&](int rank) { return std::to_string(results->ranks[rank].local_rank); };
      return {fmt::format("CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={} mpirun -np {} gpuaccept {}",
                          joined(transformed(*row.ranks, number_of), ","), row.ranks->size(), command)};
    }
    return {launch_on({}, command), "It trains on this host alone, for as long as a retest of this fault must."};
  }

  /// Those that differ from the model's defaults.
  static std::string flags_of(const Workload& workload, const PartResult& row) {
    std::string flags = " --model " + shell_quoted(workload.model);
    if (workload.size != "full") flags += " --size " + shell_quoted(workload.size);
    if (!workload.default_precision) flags += " --precision " + shell_quoted(workload.precision);
    if (workload.batch_of_pass() != workload.default_batch_size)
      flags += fmt::format(" --batch-size {}", workload.batch_of_pass());
    if (!workload.default_shape && workload.layers > 0) flags += fmt::format(" --layers {}", workload.layers);
    if (!workload.default_shape && workload.seq_length > 0)
      flags += fmt::format(" --seq-length {}", workload.seq_length);
    const Workload usual = acceptance::with_defaults({.model = workload.model});
    if (workload.size == "full" && workload.num_classes != usual.num_classes)
      flags += fmt::format(" --num-classes {}", workload.num_classes);
    if (workload.shard != usual.shard) flags += " --shard " + shell_quoted(workload.shard);
    if (workload.gradient_buckets != usual.gradient_buckets)
      flags += " --gradient-buckets " + shell_quoted(workload.gradient_buckets);
    return workload.checked || row.id == "integrity" ? flags + " --checked" : flags;
  }

  const Report& report_;
  const std::string& host_;
  std::map<std::string, const Results*> runs_;  ///< by file
  int most_gpus_ = 0;                           ///< on any host
  int own_gpus_ = 0;
};

}  // namespace

std::vector<Reproduction> commands_that_show_faults(const Report& report, const std::string& host) {
  std::vector<const PartResult*> rows;
  for (const PartResult& row : report.verdict.parts) {
    const bool blames_it = is_on_one_host(row.part.kind) && row.part.hosts.contains(host);
    if (blames_it && falls_short(row.status) && !row.replaced && !row.effect) rows.push_back(&row);
  }
  const auto fails = [](const PartResult* row) { return row->status == Status::fail || row->waived; };
  if (std::ranges::any_of(rows, fails)) std::erase_if(rows, std::not_fn(fails));

  const Reproducer reproducer(report, host);
  std::vector<Reproduction> commands;
  const auto add = [&](const Reproduction& each) {
    if (std::ranges::count(commands, each.command, &Reproduction::command) == 0) commands.push_back(each);
  };
  for (const PartResult* row : rows) {
    if (const std::optional<Reproduction> record = Reproducer::record_of(*row)) add(*record);
    add(reproducer.command_for(*row));
  }
  return commands;
}

}  // namespace gpuaccept::render
