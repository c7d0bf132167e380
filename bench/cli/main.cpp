#include <algorithm>
#include <cstdio>
#include <exception>

#include <fmt/format.h>

#include "bench/cli/commands.hpp"
#include "reporting/results/input_error.hpp"
#include "reporting/results/spelling.hpp"

namespace gpuaccept::cli {
namespace {

void print_overview(const std::vector<Command>& commands) {
  fmt::print("gpuaccept tells whether a GPU cluster is fit for production, and which part is not.\n\n");
  fmt::print("Usage: gpuaccept COMMAND [FLAGS]    ('run' is implied when only flags are given)\n\n");
  for (const Command& command : commands) fmt::print("  {:<12}{}\n", command.name, command.summary);
  fmt::print("\n'gpuaccept COMMAND --help' lists a command's flags; '--version' gives the version.\n");
  fmt::print("Exit codes: 0 PASS or WARN, 1 the program broke, 2 bad flag or input, 3 FAIL, 4 INCOMPLETE.\n");
}

int dispatch(std::vector<std::string> words) {
  const std::vector<Command> commands = all_commands();
  if (words.empty() || words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    print_overview(commands);
    return exit_ok;
  }
  if (words[0] == "--version") {
    fmt::print("gpuaccept {}\n", GPUACCEPT_VERSION);
    return exit_ok;
  }
  if (words[0].starts_with('-')) words.insert(words.begin(), "run");

  const auto command = std::ranges::find(commands, words[0], &Command::name);
  if (command == commands.end()) {
    std::vector<std::string> names(commands.size());
    std::ranges::transform(commands, names.begin(), &Command::name);
    throw InputError(fmt::format("unknown command '{}'.{}", words[0], did_you_mean(words[0], names)));
  }
  words.erase(words.begin());
  if (std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0) {
    fmt::print("{}\n\nUsage: gpuaccept {} [FLAGS] {}\n\n{}\nExample: {}\n", command->summary, command->name,
               command->operands, describe(command->flags), command->example);
    return exit_ok;
  }
  const Arguments arguments(words, command->flags);
  if (command->operands.empty() && !arguments.operands().empty()) {
    throw InputError(fmt::format("'{}' takes only flags, not '{}'", command->name, arguments.operands().front()));
  }
  return command->execute(arguments);
}

}  // namespace
}  // namespace gpuaccept::cli

int main(int argc, char** argv) {
  using namespace gpuaccept;
  try {
    return cli::dispatch({argv + 1, argv + argc});
  } catch (const InputError& error) {
    std::fprintf(stderr, "gpuaccept: %s\n", error.what());
    return cli::exit_bad_input;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gpuaccept: %s\n", error.what());
    return cli::exit_broken;
  }
}
