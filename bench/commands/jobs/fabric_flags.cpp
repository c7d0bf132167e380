#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "bench/commands/jobs/job_flags.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::cli {
namespace {

/// In any case and punctuation, and as nccl-tests spells them: "AllReduce", "alltoall", "sendrecv".
std::vector<Collective> collectives_named(const std::string& list) {
  const std::vector<std::string> known(collective_names.begin(), collective_names.end());
  std::vector<Collective> chosen;
  for (const std::string& name : split(list, ',')) {
    const std::string plain = plain_name(name) == "sendrecv" ? "sendreceive" : plain_name(name);
    const auto found = std::ranges::find(known, plain, plain_name);
    if (found == known.end()) {
      throw InputError(
          fmt::format("--only takes some of {}, not '{}'.{}", fmt::join(known, ", "), name, did_you_mean(name, known)));
    }
    const auto collective = static_cast<Collective>(found - known.begin());
    if (std::ranges::count(chosen, collective) == 0) chosen.push_back(collective);
  }
  return chosen;
}

}  // namespace

Flags fabric_flags() {
  return {{"min-bytes", "SIZE", "the first size, such as 8, 64K, 4M or 1G (8)", false, 'b'},
          {"max-bytes", "SIZE", "the last size, as memory allows (8G on GPUs, 4M on CPUs)", false, 'e'},
          {"step-factor", "N", "each size is N times the one before (2)", false, 'f'},
          {"iterations", "N", "timed runs of each size (20 on GPUs, 5 on CPUs; fewer where they are slow)", false, 'n'},
          {"warmup-iterations", "N", "untimed runs before them (5 on GPUs, 0 on CPUs)", false, 'w'},
          {"only", "NAME,...", fmt::format("some of {} (all)", fmt::join(collective_names, ", "))},
          {"all-pairs", "", "test every pair of hosts, in place of three partners for each"},
          {"no-pairs", "", "skip the pair tests, without which no link between hosts is judged"},
          {"memory-fraction", "F", "the most of a GPU's free memory that the buffers may take (two thirds)"}};
}

fabric::FabricSpec fabric_spec(const Arguments& arguments, bool on_gpus) {
  constexpr std::int64_t most_gib = 1024;
  constexpr std::int64_t most_iterations = 100'000;
  fabric::FabricSpec spec = fabric::default_fabric_spec(on_gpus);
  spec.least_bytes = arguments.size_bytes("min-bytes", sizeof(float), most_gib).value_or(spec.least_bytes);
  spec.most_bytes =
      arguments.size_bytes("max-bytes", sizeof(float), most_gib).value_or(std::max(spec.most_bytes, spec.least_bytes));
  if (spec.least_bytes > spec.most_bytes) {
    throw InputError(fmt::format("-b is {} bytes, which is more than the {} of -e", spec.least_bytes, spec.most_bytes));
  }
  spec.size_factor = static_cast<int>(arguments.integer("step-factor", 2, 1024).value_or(spec.size_factor));
  spec.iterations = static_cast<int>(arguments.integer("iterations", 1, most_iterations).value_or(spec.iterations));
  spec.warmups = static_cast<int>(arguments.integer("warmup-iterations", 0, most_iterations).value_or(spec.warmups));
  if (arguments.has("iterations") || arguments.has("warmup-iterations")) spec.seconds_for_each_size.reset();
  spec.memory_fraction = arguments.positive("memory-fraction", 1).value_or(spec.memory_fraction);
  if (const auto list = arguments.text("only")) spec.collectives = collectives_named(*list);
  if (arguments.has("all-pairs") && arguments.has("no-pairs"))
    throw InputError("give --all-pairs or --no-pairs, not both");
  if (arguments.has("all-pairs")) spec.pairs = fabric::FabricSpec::Pairs::all;
  if (arguments.has("no-pairs")) spec.pairs = fabric::FabricSpec::Pairs::none;
  return spec;
}

}  // namespace gpuaccept::cli
