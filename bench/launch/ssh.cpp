// Job steps on hosts that are reached with ssh: a site's own, or the workers of an MPIJob.
#include <fstream>
#include <mutex>
#include <thread>

#include <fmt/format.h>

#include "bench/launch/program.hpp"
#include "bench/launch/settings.hpp"
#include "bench/launch/staging.hpp"
#include "bench/runtime/signals.hpp"
#include "reporting/results/run_settings.hpp"
#include "reporting/store/pending_file.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::launching {
namespace {

namespace fs = std::filesystem;

// Each host gets a folder of the same name, for its node's name, the bundle, and any files that it cannot see here.
// Parameters: the folder, mkdir's option, and the files to look for. A host's name comes on standard input.
constexpr const char* greeting = R"(read -r name; umask 077; mkdir $2 "$1" && [ -O "$1" ] || exit 1; )"
                                 R"(name=${GPUACCEPT_NODE_NAME:-$name}; echo "$name" >"$1/node"; shift 2; )"
                                 R"(files=shared; for file; do [ -r "$file" ] || files=own; done; echo "$files $name")";

/// The words of the last line, since a shell's start-up files may print others.
std::vector<std::string> reply_in(const Answer& answer) {
  const std::vector<std::string> lines = split(answer.output, '\n');
  return answer.succeeded() && !lines.empty() ? split(lines.back(), ' ') : std::vector<std::string>{};
}

/// Those that NVIDIA's libraries and the network's obey. Which GPUs are visible is each host's own affair.
bool is_forwarded(const std::string& name) {
  if (name == "CUDA_VISIBLE_DEVICES" || name == "NCCL_HOSTID") return false;
  return is_library_variable(name) || name == "NVIDIA_LIBRARY_PATH" || name == "LD_LIBRARY_PATH";
}

class Ssh final : public Launcher {
 public:
  Ssh(const Request& request, Hosts hosts, bool of_pods)
      : request_(request),
        shell_(request.environment),
        program_(find_program(request.environment)),
        of_pods_(of_pods),
        start_seconds_(start_seconds(request.environment)),
        hosts_(std::move(hosts)) {
    const std::string parent = setting(request.environment, "GPUACCEPT_SCRATCH");
    folder_ = fs::absolute(parent.empty() ? "/var/tmp" : parent) / request.scratch.filename().string().substr(1);
    for (const auto& [name, value] : request.environment) {
      if (is_forwarded(name) && !value.empty()) forwarded_[name] = value;
    }
  }

  ~Ssh() override {
    constexpr double patience_seconds = 10;
    try {
      side_by_side(to_clear_.size(), [&](std::size_t at) {
        shell_.run({to_clear_[at]}, {R"(rm -rf "$1")", {folder_}, patience_seconds});
      });
      if (own_name_.empty()) fs::remove_all(folder_);
    } catch (const std::exception& error) {
      say(fmt::format("warning: {} was left on some hosts: {}", folder_.string(), error.what()));
    }
  }
  Ssh(const Ssh&) = delete;
  Ssh& operator=(const Ssh&) = delete;

  void prepare() {
    if (program_.mpirun.empty())
      throw InputError("mpirun is not on PATH; give it that of the MPI that gpuaccept was built with");
    greet_hosts();
    put_this_host_first();
    if (!program_.bundle.empty()) {
      fs::create_directory(folder_);
      fs::create_directory_symlink(program_.bundle, folder_ / "bundle");
    }
    install_and_count();
  }

  Hosts hosts() const override { return hosts_; }

  Hosts able_to_start(const Hosts& hosts) override {
    std::vector<Answer> answers(hosts.size());
    side_by_side(hosts.size(), [&](std::size_t at) {
      // Before the first step, each has only just been asked.
      answers[at] = steps_ == 0 ? first_answers_.at(hosts[at].address) : ask_again(hosts[at]);
    });
    Hosts able;
    for (std::size_t at = 0; at < hosts.size(); ++at) {
      if (answers[at].succeeded()) able.push_back(hosts[at]);
      if (!answers[at].succeeded()) say(hosts[at].name + " cannot start the program: " + answers[at].complaint());
    }
    return able;
  }

  bool needs_network_to_reach(const Host& host) const override { return host.name != own_name_; }

  StepEnd run(const Step& step) override {
    const fs::path folder = folder_ / fmt::format("step-{}", ++steps_);
    if (files_are_shared_) return run_to_its_end(mpirun_for(step, step.words, fs::current_path()), step);
    Staging staging(shell_, step, folder, request_.scratch);
    StepEnd end =
        run_to_its_end(mpirun_for(step, staging.words(), folder), step, [&] { staging.fetch_checkpoint_if_due(); });
    // After any other ending the first host may be dead, and the next step should not wait for it.
    const bool ran_to_its_end = end.exit_code == 0;
    if (!staging.fetch_outputs(ran_to_its_end ? seconds_in(step.words, "timeout", usual_timeout_seconds) : 0))
      std::erase(to_clear_, step.hosts.front().address);
    return end;
  }

 private:
  fs::path program_on_hosts() const {
    return program_.bundle.empty() ? program_.path : folder_ / "bundle/bin/gpuaccept";
  }

  Answer greet(const Host& host, bool again) const {
    std::vector<std::string> parameters{folder_, again ? "-p" : "--", fs::current_path(), request_.scratch};
    for (const auto& [flag, file] : input_files(request_.words)) parameters.push_back(fs::absolute(file));
    return shell_.run(host, {greeting, parameters}, host.name + "\n");
  }

  /// A pod's name takes a while to be known, and its sshd to start.
  Answer greet_when_up(const Host& host) const {
    constexpr int ssh_failed = 255;
    const auto deadline =
        std::chrono::steady_clock::now() + std::chrono::duration<double>(of_pods_ ? start_seconds_ : 0);
    for (;; std::this_thread::sleep_for(std::chrono::seconds(1))) {
      Answer answer = greet(host, false);
      const bool may_come_up = answer.exit_code == ssh_failed && answer.errors.find("ssh: ") != std::string::npos;
      if (!may_come_up || std::chrono::steady_clock::now() > deadline || !runtime::stop_signal().empty()) return answer;
    }
  }

  void greet_hosts() {
    std::vector<Answer> answers(hosts_.size());
    side_by_side(hosts_.size(), [&](std::size_t at) { answers[at] = greet_when_up(hosts_[at]); });
    std::vector<std::string> unreached;
    std::string first_complaint;
    for (std::size_t at = 0; at < hosts_.size(); ++at) {
      const std::vector<std::string> reply = reply_in(answers[at]);
      if (reply.size() < 2) {
        if (unreached.empty()) first_complaint = answers[at].complaint();
        unreached.push_back(hosts_[at].address);
        continue;
      }
      files_are_shared_ = files_are_shared_ && reply[0] == "shared";
      hosts_[at].name = joined(std::span(reply).subspan(1), " ");
      to_clear_.push_back(hosts_[at].address);
    }
    if (!unreached.empty()) {
      throw InputError(fmt::format("cannot use {}: {}\n{}", slurm_host_list(unreached), first_complaint,
                                   advice_on(first_complaint)));
    }
    check_names();
  }

  void check_names() const {
    std::map<std::string, std::string> addresses;  // by name
    for (const Host& host : hosts_) {
      if (!is_plain_host_name(host.name))
        throw InputError(
            fmt::format("GPUACCEPT_NODE_NAME on {} is '{:.60}', which is no name", host.address, host.name));
      if (const auto [other, is_new] = addresses.emplace(host.name, host.address); !is_new)
        throw InputError(fmt::format("{} and {} are both on the node {}", other->second, host.address, host.name));
      if (of_pods_ && host.name == host.address) {
        throw InputError(
            fmt::format("the sshd of {} does not set GPUACCEPT_NODE_NAME, so faults would name pods. "
                        "mpijob.yaml shows how to set it",
                        host.address));
      }
    }
  }

  /// mpirun gives rank 0 to its own host, wherever that is listed.
  void put_this_host_first() {
    std::ifstream(folder_ / "node") >> own_name_;
    std::ranges::stable_partition(hosts_, [&](const Host& host) { return host.name == own_name_; });
  }

  /// Its reply is the number of GPUs, and the program's version.
  Answer count_gpus(const Host& host) const {
    std::vector<std::string> words;
    for (const auto& [name, value] : forwarded_) words.push_back(fmt::format("{}={}", name, value));
    words.push_back(program_on_hosts());
    return shell_.run(host, {R"(exec env "$@" count-gpus)", words, start_seconds_});
  }

  static bool is_this_version(const Answer& count) {
    const std::vector<std::string> reply = reply_in(count);
    return reply.size() == 2 && reply[1] == GPUACCEPT_VERSION;
  }

  const fs::path& packed_bundle() {
    const std::lock_guard lock(packing_);
    if (!archive_.empty()) return archive_;
    const fs::path archive = folder_ / "bundle.tar";
    const Answer packed = ask({.words = {"tar", "-cf", archive, "-C", program_.bundle, "."}}, start_seconds_);
    if (!packed.succeeded()) throw InputError("cannot pack the bundle: " + packed.complaint());
    say("copying the bundle to the hosts that lack it");
    return archive_ = archive;
  }

  /// A host that has this bundle in the same place links to it, and any other gets a copy.
  Answer install_and_count(const Host& host) {
    if (program_.bundle.empty()) return count_gpus(host);
    const Script link{R"([ -e "$2/bin/gpuaccept" ] || { [ -x "$1/bin/gpuaccept" ] && ln -s "$1" "$2"; })",
                      {program_.bundle, folder_ / "bundle"}};
    if (shell_.run(host, link).succeeded()) {
      Answer count = count_gpus(host);
      const bool is_another_version =
          count.exit_code == exit_bad_input || (count.succeeded() && !is_this_version(count));
      if (!is_another_version) return count;
    }
    const Script unpack{R"(rm -rf "$1" && mkdir "$1" && tar -xf - -C "$1")", {folder_ / "bundle"}, start_seconds_};
    const Answer copied = shell_.send(host, unpack, packed_bundle());
    return copied.succeeded() ? count_gpus(host) : copied;
  }

  /// A host that has rebooted may have lost its folder.
  Answer ask_again(const Host& host) {
    const Answer greeted = greet(host, true);
    return greeted.succeeded() ? install_and_count(host) : greeted;
  }

  /// A host file's slots often count CPUs. The ranks that found no GPU would have their hosts rejected.
  void refuse_more_ranks_than(int most_gpus) const {
    const Words& words = request_.words;
    if (most_gpus == 0 || lower_case(words.value("device").value_or("")) != "cuda" || words.has("share-gpu")) return;
    const Host& host = *std::ranges::max_element(hosts_, {}, &Host::ranks);
    if (host.ranks <= most_gpus) return;
    throw InputError(
        fmt::format("{} is given {} ranks, but no host has more than {}. 'slots=N' and 'HOST:N' count GPUs, and may be "
                    "left out; for a port, set GPUACCEPT_SSH_OPTIONS='-p PORT'",
                    host.name, host.ranks, counted(most_gpus, "GPU")));
  }

  void install_and_count() {
    std::vector<Answer> answers(hosts_.size());
    side_by_side(hosts_.size(), [&](std::size_t at) { answers[at] = install_and_count(hosts_[at]); });
    const std::optional<int> stated_ranks = number_in(request_.environment, "GPUACCEPT_RANKS_PER_NODE", 1);
    std::vector<std::string> lacking;
    int most_gpus = 0;
    for (std::size_t at = 0; at < hosts_.size(); ++at) {
      const Answer& count = first_answers_[hosts_[at].address] = answers[at];
      const bool is_missing = count.errors.starts_with("env: ") || count.errors.find("\nenv: ") != std::string::npos;
      if (is_missing || (count.succeeded() && !is_this_version(count))) lacking.push_back(hosts_[at].address);
      const int gpus = is_this_version(count) ? whole_number(reply_in(count)[0], 0).value_or(0) : 0;
      most_gpus = std::max(most_gpus, gpus);
      // A host with no GPU still gets a rank, which finds out why.
      hosts_[at].ranks = stated_ranks.value_or(hosts_[at].ranks > 0 ? hosts_[at].ranks : std::max(gpus, 1));
    }
    if (lacking.empty()) return refuse_more_ranks_than(most_gpus);
    const char* remedy = program_.bundle.empty()
                             ? "Install it there, or launch from the bundle, which copies itself"
                             : "Set GPUACCEPT_SCRATCH to a folder from which those hosts may run programs";
    throw InputError(fmt::format("{} cannot run version {} of {}. {}", slurm_host_list(lacking), GPUACCEPT_VERSION,
                                 program_on_hosts().string(), remedy));
  }

  /// Open MPI 4 and 5 have other names for the same settings, and each ignores the other's.
  std::vector<std::string> mpirun_variables() const {
    std::vector<std::string> variables{"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                                       "OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"};
    const std::string options = joined(shell_.ssh_options(), " ");
    // The hosts may have no keys to each other, so this one starts them all.
    for (const char* prefix : {"OMPI_MCA_plm_rsh_", "PRTE_MCA_plm_ssh_"})
      append(variables,
             std::array{fmt::format("{}args={}", prefix, options), fmt::format("{}no_tree_spawn=1", prefix)});
    append(variables, std::array{"OMPI_MCA_orte_keep_fqdn_hostnames=1", "PRTE_MCA_prte_keep_fqdn_hostnames=1"});
    // Inside an allocation, mpirun would take Slurm's nodes for the hosts.
    for (const auto& [name, value] : request_.environment) {
      if (name.starts_with("SLURM_")) variables.push_back(name);
    }
    return variables;
  }

  runtime::ChildProcess::Launch mpirun_for(const Step& step, const Words& words, const fs::path& working_folder) const {
    std::string host_file;
    int ranks = 0;
    for (const Host& host : step.hosts) {
      host_file += fmt::format("{} slots={}\n", host.address, host.ranks);
      ranks += host.ranks;
    }
    store::write_file(request_.scratch / "hosts", host_file, true);
    // Each rank binds itself to the CPUs near its GPU.
    runtime::ChildProcess::Launch mpirun{
        .words = {program_.mpirun, "--hostfile", request_.scratch / "hosts", "-np", std::to_string(ranks), "--map-by",
                  "slot", "--bind-to", "none", "--wdir", working_folder},
        .variables = mpirun_variables()};
    if (const fs::path bundle = folder_ / "bundle"; !program_.bundle.empty()) {
      // mpirun would have the other hosts look for these where this one has them.
      append(mpirun.words, std::array<std::string, 7>{"--noprefix", "--mca", "orte_launch_agent", bundle / "bin/orted",
                                                      "--mca", "mca_base_component_path", bundle / "lib/openmpi"});
    }
    runtime::Environment for_ranks = variables_of(step, of_pods_ ? LauncherKind::kubernetes : LauncherKind::ssh);
    for_ranks.insert(forwarded_.begin(), forwarded_.end());
    for (const auto& [name, value] : for_ranks)
      append(mpirun.words, std::array<std::string, 2>{"-x", fmt::format("{}={}", name, value)});
    append(mpirun.words, in_watching_shell({program_on_hosts()}, folder_ / "node"));
    append(mpirun.words, words.all());
    return mpirun;
  }

  Request request_;
  RemoteShell shell_;
  Program program_;
  bool of_pods_;
  double start_seconds_;
  Hosts hosts_;
  std::vector<std::string> to_clear_;  ///< the addresses of those with a folder that holds no only copy of results
  std::string own_name_;               ///< empty unless this host is one of them
  fs::path folder_;
  runtime::Environment forwarded_;
  bool files_are_shared_ = true;
  std::map<std::string, Answer> first_answers_;  ///< by address
  std::mutex packing_;
  fs::path archive_;
  int steps_ = 0;
};

}  // namespace

std::unique_ptr<Launcher> ssh_launcher(const Request& request, Hosts hosts, bool of_pods) {
  auto launcher = std::make_unique<Ssh>(request, std::move(hosts), of_pods);
  launcher->prepare();  // not in the constructor, so that its folders are cleared away if it throws
  return launcher;
}

}  // namespace gpuaccept::launching
