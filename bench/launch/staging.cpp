#include "bench/launch/staging.hpp"

#include <thread>

#include <fmt/format.h>

#include "bench/launch/attempt.hpp"
#include "bench/launch/settings.hpp"
#include "bench/runtime/signals.hpp"
#include "reporting/store/checkpoint_file.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::launching {
namespace {

constexpr std::chrono::seconds least_pause_between_fetches(5);

}  // namespace

std::map<std::string, std::string> input_files(const Words& words) {
  std::vector<std::string> flags = criteria_flags;
  flags.emplace_back("plan");
  std::map<std::string, std::string> files;
  for (const std::string& flag : flags) {
    const std::string name = words.value(flag).value_or("");
    if (std::error_code error; std::filesystem::is_regular_file(name, error)) files[flag] = name;
  }
  return files;
}

Staging::Staging(const RemoteShell& shell, const Step& step, std::filesystem::path folder,
                 std::filesystem::path scratch)
    : shell_(shell),
      step_(step),
      folder_(std::move(folder)),
      scratch_(std::move(scratch)),
      remote_words_(step.words),
      output_(step.words.value("output").value_or("")),
      stamp_before_(stamp_of(output_)) {
  if (!output_.empty()) {
    store::check_writable(output_, step.words.has("overwrite") || step.words.has("resume"));
    remote_words_.set("output", output_.filename());
  }
  if (step.supervised) remote_words_.take("json");  // only the launcher writes it then
  if (remote_words_.value("json").value_or("-") != "-") remote_words_.set("json", ".json");
  for (const char* flag : {"root", "storage"}) {
    if (const auto path = step.words.value(flag)) remote_words_.set(flag, std::filesystem::absolute(*path));
  }
  std::map<std::string, std::string> names;  // by flag. The results record the plan's name, so that one stays
  const std::map<std::string, std::string> inputs = input_files(step.words);
  for (const auto& [flag, file] : inputs) {
    const std::string name = std::filesystem::path(file).filename();
    names[flag] = flag == "plan" && name != output_.filename() ? name : "." + flag;
    remote_words_.set(flag, names[flag]);
  }
  side_by_side(step.hosts.size(), [&](std::size_t at) {
    shell_.run(step.hosts[at], {R"(mkdir "$1")", {folder_}});
    for (const auto& [flag, file] : inputs) {
      // Any host may have to take over from rank 0, and judge. Only rank 0 reads the plan.
      if (at == 0 || flag != "plan") send(step.hosts[at], file, names.at(flag));
    }
  });
  if (step.words.has("resume") && !stamp_before_.empty()) {
    const Host& first = step.hosts.front();
    for (const std::filesystem::path& file : {output_, store::journal_beside(output_)}) {
      if (std::filesystem::exists(file)) send(first, file, file.filename());
    }
    shell_.run(first, {R"(cd "$1" && ln "./$2" .given && ln "./$2" .fetched)", {folder_, output_.filename()}});
  }
  next_fetch_ = std::chrono::steady_clock::now() + least_pause_between_fetches;
}

// A host that has just died will end the step, and be found then.
void Staging::send(const Host& host, const std::filesystem::path& file, const std::string& name) const {
  const Answer answer = shell_.send(host, {R"(cat >"$1")", {folder_ / name}, copying_seconds}, file);
  if (!answer.succeeded()) say(fmt::format("cannot copy {} to {}: {}", file.string(), host.name, answer.complaint()));
}

std::string Staging::fetch_if_there(const std::filesystem::path& name, const std::filesystem::path& file) const {
  try {
    const Answer answer = shell_.fetch(step_.hosts.front(), folder_ / name, file);
    return answer.succeeded() || answer.exit_code == no_such_file ? "" : answer.complaint();
  } catch (const InputError& error) {
    return error.what();
  }
}

// A checkpoint is replaced whole and never changed, so a link to it tells whether there is a newer one. Its journal
// only grows, so one that is fetched after it has all of its steps.
std::string Staging::fetch_results(const std::string& known) const {
  const std::filesystem::path journal = store::journal_beside(output_);
  const Answer linked = shell_.run(
      step_.hosts.front(), {R"(cd "$1" && [ -e "./$2" ] && ! [ "./$2" -ef "$3" ] || exit $4; ln -f "./$2" .fetched)",
                            {folder_, output_.filename(), known, std::to_string(no_such_file)}});
  if (!linked.succeeded()) return linked.exit_code == no_such_file ? "" : linked.complaint();
  if (std::string problem = fetch_if_there(".fetched", output_); !problem.empty()) return problem;
  const std::string old_stamp = stamp_of(journal);
  std::string problem = fetch_if_there(journal.filename(), journal);
  const bool host_has_no_journal = problem.empty() && stamp_of(journal) == old_stamp;
  if (host_has_no_journal) std::filesystem::remove(journal);
  return problem;
}

void Staging::fetch_checkpoint_if_due() {
  const auto start = std::chrono::steady_clock::now();
  if (output_.empty() || start < next_fetch_) return;
  // The job has its own copy, and the link or this disk may recover.
  if (const std::string problem = fetch_results(".fetched"); !problem.empty())
    say(fmt::format("warning: cannot fetch a checkpoint from {}: {}", step_.hosts.front().name, problem));
  constexpr int pause_over_copying = 20;
  const auto end = std::chrono::steady_clock::now();
  next_fetch_ =
      end + std::max<std::chrono::nanoseconds>(least_pause_between_fetches, pause_over_copying * (end - start));
}

/// If rank 0 fails, a rank of another host writes why. It has no checkpoint, so its file holds little else.
void Staging::add_standbys_account() const {
  const auto copy_from = [&](std::size_t at) {
    return scratch_ / fmt::format("{}-{}.h5", folder_.filename().string(), at);
  };
  side_by_side(step_.hosts.size(), [&](std::size_t at) {
    if (at > 0) shell_.fetch(step_.hosts[at], folder_ / output_.filename(), copy_from(at));
  });
  for (std::size_t at = 1; at < step_.hosts.size(); ++at) {
    if (!std::filesystem::exists(copy_from(at))) continue;
    Attempt attempt(output_);
    for (const Event& event : store::read_results(copy_from(at)).results.events) attempt.add(event);
    return attempt.save();
  }
}

bool Staging::fetch_outputs(double patience_seconds) {
  constexpr int fewest_tries = 3;
  const auto fetch_all = [&] {
    std::string problem = output_.empty() ? "" : fetch_results(".given");
    if (!problem.empty() || remote_words_.value("json") != ".json") return problem;
    return fetch_if_there(".json", step_.words.value("json").value_or(""));
  };
  const std::string& first = step_.hosts.front().name;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(patience_seconds);
  std::string problem = fetch_all();
  for (int tries = 1; !problem.empty(); ++tries) {
    const bool is_patient = std::chrono::steady_clock::now() < deadline && runtime::stop_signal().empty();
    if (tries >= fewest_tries && !is_patient) break;
    if (tries == 1) say(fmt::format("cannot fetch the results from {}: {}. Trying again", first, problem));
    std::this_thread::sleep_for(std::chrono::seconds(1));
    problem = fetch_all();
  }
  if (!problem.empty())
    say(fmt::format("the latest results could not be fetched ({}), and are left in {}:{}", problem, first,
                    folder_.string()));
  const bool was_written = !output_.empty() && stamp_of(output_) != stamp_before_;
  if (step_.supervised && was_written && !store::read_job_status(output_).concluded) add_standbys_account();
  return problem.empty();
}

}  // namespace gpuaccept::launching
