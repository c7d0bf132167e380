#include "bench/commands/jobs/accept_plan.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "reporting/store/input_file.hpp"
#include "reporting/store/results_file.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::cli {
namespace {

plans::Plan parse_plan_text(const PlanText& text) {
  return plans::parse_plan(text.toml, text.name, known_flags(training_flags()), known_flags(fabric_flags()));
}

/// Calls `use` with a table's keys as flags, and names the table in any error.
template <typename Use>
auto with_settings(const plans::Settings& settings, const Flags& flags, bool on_gpus, const Use& use) {
  try {
    const Arguments usual(settings.words, flags);
    const Arguments on_cpus = laid_over(Arguments(settings.cpu_words, flags), usual);
    use(on_gpus ? on_cpus : usual);  // so that a mistake shows wherever the plan is tried
    return use(on_gpus ? usual : on_cpus);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", settings.origin, error.what()));
  }
}

FittedPlan::Test test_of(const plans::Row& row, const Arguments& arguments,
                         const training::Capabilities& capabilities) {
  Arguments merged = arguments_of_row(row, arguments, capabilities.gpu);
  if (const auto length = arguments.text("soak"); length && row.soak) {
    merged = laid_over(Arguments({"--duration=" + *length}, training_flags()), merged);
  }
  if (row.soak) merged = laid_over(merged, Arguments({"--checked"}, training_flags()));
  const RunSpec spec = run_spec(for_its_model(merged));
  return {.workload = training::resolve(spec.workload, capabilities),
          .timing = spec.timing,
          .soak = row.soak,
          .burn_share = row.burn_share};
}

std::string workload_key(const FittedPlan::Test& test) {
  const Workload& work = test.workload.record;
  return fmt::format("{} {} {} {} {} {} {} {} {} {} {} {} {} {}{}", work.model, work.size, work.precision,
                     work.batch_size_per_gpu, work.seq_length, work.num_classes, work.learning_rate, work.seed,
                     work.fixed_batch, work.gradient_buckets, work.layers, work.shard, work.checked,
                     test.timing.nccl_sms.value_or(-1), recipe_flags(work));
}

}  // namespace

Arguments laid_over(const Arguments& over, Arguments under) {
  for (const auto& [one, other] : {std::pair{"duration", "active-iterations"}, {"checked", "unchecked"}}) {
    if (over.has(one) || over.has(other)) under = under.without({one, other});
  }
  return over.over(under);
}

std::string as_lines(const Arguments& arguments, const Flags& flags) {
  std::vector<std::string> words;
  for (const Flag& flag : flags) {
    for (const std::string& value : arguments.texts(flag.name))
      words.push_back("--" + flag.name + (flag.value_name.empty() ? "" : "=" + value));
  }
  return joined(words, "\n");
}

plans::KnownFlags known_flags(const Flags& flags) {
  plans::KnownFlags names;
  for (const Flag& flag : flags) names[flag.name] = !flag.value_name.empty();
  return names;
}

Arguments checked_arguments(const plans::Settings& settings, const Flags& flags, bool on_gpus,
                            const std::function<void(const Arguments&)>& check) {
  return with_settings(settings, flags, on_gpus, [&](const Arguments& keys) {
    check(keys);
    return keys;
  });
}

Arguments arguments_of_row(const plans::Row& row, const Arguments& arguments, bool on_gpus) {
  return laid_over(arguments, checked_arguments(row.training, training_flags(), on_gpus, run_spec));
}

PlanText load_plan(const Arguments& arguments) {
  const std::string name = arguments.text("plan").value_or("quick");
  const auto& built_in = plans::built_in_plans();
  const auto known = built_in.find(plain_name(name));
  if (known != built_in.end() && name.size() == known->first.size()) return {known->first, known->second};
  if (std::error_code error; name != "-" && !std::filesystem::exists(name, error)) {
    throw InputError(
        fmt::format("--plan takes quick, playbook, production, soak or a TOML file, and there is no file '{}'.{}", name,
                    did_you_mean(name, keys_of(built_in))));
  }
  store::InputFile file(name);
  if (!store::is_hdf5(file.start())) return {name, file.read_all(plans::most_plan_bytes)};
  const store::ResultsFile earlier = store::read_results(name);
  const PlanRecord& stored = earlier.results.plan;
  if (stored.toml.empty()) throw InputError(name + " holds no plan: it is not the results of 'accept' or 'benchmark'");
  return {stored.name, stored.toml, CriteriaInFile{name, earlier.criteria}};
}

FittedPlan fit_plan(const PlanText& text, const Arguments& arguments, const session::Allocation& allocation) {
  const training::Capabilities& capabilities = allocation.capabilities;
  plans::Plan plan = parse_plan_text(text);
  if (arguments.has("soak") && std::ranges::none_of(plan.rows, &plans::Row::soak)) {
    plan.rows.push_back(parse_plan_text({"soak", plans::built_in_plans().at("soak")}).rows.at(0));
  }
  FittedPlan fitted;
  fitted.fabric = with_settings(plan.fabric, fabric_flags(), capabilities.gpu,
                                [&](const Arguments& settings) { return fabric_spec(settings, capabilities.gpu); });
  fitted.burn_seconds = with_settings(
      plan.burn, only(training_flags(), {"duration"}), true,
      [](const Arguments& settings) { return settings.duration_seconds("duration", 7 * 24 * 3600).value_or(0); });
  if (arguments.has("all-pairs")) fitted.fabric.pairs = fabric::FabricSpec::Pairs::all;
  if (const auto fraction = arguments.positive("memory-fraction", 1)) fitted.fabric.memory_fraction = *fraction;

  std::vector<FittedPlan::Test> by_row;
  std::vector<plans::LadderRow> rows;
  for (const plans::Row& row : plan.rows) {
    const FittedPlan::Test& test = by_row.emplace_back(test_of(row, arguments, capabilities));
    rows.push_back({row.span, test.workload.record.model, workload_key(test), row.soak});
  }
  for (plans::LadderStep& step : plans::fit_ladder(rows, allocation.hosts, allocation.leaves)) {
    if (const std::string& name = plan.rows[step.row].name; !name.empty()) step.description.insert(0, name + ": ");
    fitted.tests.push_back(by_row[step.row]);
    fitted.tests.back().step = std::move(step);
  }
  if (std::ranges::all_of(fitted.tests, [](const FittedPlan::Test& test) { return test.step.groups.empty(); })) {
    throw InputError(fmt::format("no test of {} fits: {}", text.name, fitted.tests.front().step.unfit));
  }
  return fitted;
}

}  // namespace gpuaccept::cli
