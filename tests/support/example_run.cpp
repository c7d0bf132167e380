// example_run --output FILE.h5 [--ranks N] [--steps N] [--telemetry] [verdict flags] ends as `gpuaccept run` does, with
// the results of a healthy cluster of H100s in place of measurements. It gives the command-level tests a GPU's results
// without a GPU.

#include <cstdio>

#include "bench/cli/command.hpp"
#include "bench/cli/verdict_output.hpp"
#include "reporting/text/input_error.hpp"
#include "tests/support/example_results.hpp"
#include "tests/support/example_telemetry.hpp"

int main(int argc, char** argv) {
  using namespace gpuaccept;
  try {
    std::vector<cli::Flag> flags = cli::verdict_flags();
    flags.insert(
        flags.end(),
        {{"output", "FILE", ""}, {"overwrite", "", ""}, {"ranks", "N", ""}, {"steps", "N", ""}, {"telemetry", "", ""}});
    const cli::Arguments arguments({argv + 1, argv + argc}, flags);
    const std::string path = arguments.text("output").value_or("example.h5");
    const cli::VerdictOutput output(arguments, {path});
    store::check_writable(path, arguments.has("overwrite"));
    const testing::ExampleRun run{.ranks = static_cast<int>(arguments.integer("ranks", 1, 100'000).value_or(8)),
                                  .steps = static_cast<int>(arguments.integer("steps", 0, 10'000'000).value_or(20))};
    Results results = testing::example_results(run);
    if (arguments.has("telemetry")) results = testing::with_healthy_telemetry(std::move(results));
    return output.store_and_report(std::move(results), path, arguments.has("overwrite"));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return dynamic_cast<const InputError*>(&error) != nullptr ? exit_bad_input : exit_broken;
  }
}
