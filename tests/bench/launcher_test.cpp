// What `launch` reads: host files, Slurm's allocation and the ranks' last words; and the advice for each launcher.
#include <random>

#include "bench/launch/host_file.hpp"
#include "bench/launch/processes.hpp"
#include "bench/launch/settings.hpp"
#include "bench/launch/slurm_allocation.hpp"
#include "bench/launch/staging.hpp"
#include "reporting/store/pending_file.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/same_node.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/judge.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scratch_folder.hpp"
#include "tests/support/simulated_site.hpp"

namespace gpuaccept::launching {
namespace {

std::string ranks_by_host(const Hosts& hosts) {
  return joined(transformed(hosts, [](const Host& host) { return fmt::format("{}:{}", host.address, host.ranks); }),
                " ");
}

TEST_CASE("the last fetch of the results is tried again, and never stores a part of them") {
  const testing::ScratchFolder folder;
  const auto write = [&](const char* name, const std::string& text) {
    store::write_file(folder.path / name, text, true);
  };
  // This ssh runs its command here. While the file `link` has lines, each call takes one, and runs that in its place.
  write("ssh", R"(#!/bin/sh
    for command; do :; done
    link=${0%/*}/link; fault=$(head -n 1 "$link"); sed -i 1d "$link"
    eval "${fault:-$command}")");
  std::filesystem::permissions(folder.path / "ssh", std::filesystem::perms::owner_all);
  write("link", "");
  const std::string path = setting(runtime::current_environment(), "PATH");
  const std::shared_ptr<void> restore(nullptr, [&](void* /*nothing*/) { setenv("PATH", path.c_str(), 1); });
  setenv("PATH", (folder.path.string() + ":" + path).c_str(), 1);

  const RemoteShell shell({});
  const std::filesystem::path output = folder.path / "r.h5";
  const Step step{{{"far", "far", 1}}, std::vector<std::string>{"run", "--output", output}};
  Staging staging(shell, step, folder.path / "far", folder.path);
  write("far/r.h5", "the results");
  bool arrives = true;
  SECTION("ssh fails twice") { write("link", "exit 255\n\nexit 255\n"); }
  SECTION("it succeeds with a part") { write("link", "\neval \"$command\" | head -c 3\n"); }
  SECTION("it fails for good") {
    write("link", "exit 255\nexit 255\nexit 255\n");
    arrives = false;
  }
  CHECK(staging.fetch_outputs(0) == arrives);
  std::error_code missing;
  CHECK((std::filesystem::file_size(output, missing) == std::string("the results").size()) == arrives);
}

TEST_CASE("a host file reads alike however it was saved") {
  const std::string expected = "a.hall2:8 10.0.0.7:4 g01:0 g02:0";
  for (const char* text :
       {"a.hall2 slots=8\n10.0.0.7:4\ng01\ng02", "a.hall2 slots=8\r10.0.0.7:4\rg01\rg02\r",
        "\uFEFF# rack 1\r\n a.hall2\tSLOTS = 8 max_slots=8\r\n\r\n10.0.0.7:4 # spare\r\ng[01-02]\r\n"})
    CHECK(ranks_by_host(parse_host_file(text, "hosts")) == expected);
  CHECK(ranks_by_host(parse_host_list("a.hall2:8, 10.0.0.7:4 g[01-02]")) == expected);
}

TEST_CASE("a bad host file is refused with its line") {
  for (const auto& [text, words] : {std::pair{"a\nb c\n", "hosts, line 2: 'b c' is not of the form"},
                                    {"a\n\nA\n", "line 3: A is listed twice"},
                                    {"a slots=0", "'0' is not a number of ranks"},
                                    {"a:", "'' is not a number of ranks"},
                                    {"me@a", "-l USER"},
                                    {"-oProxyCommand=x", "is not a host's name"},
                                    {"$(reboot)", "is not a host's name"},
                                    {"n[1-", "brackets"},
                                    {"# none\n", "hosts names no host"}})
    CHECK_THROWS_WITH(parse_host_file(text, "hosts"), contains_text(words));
}

TEST_CASE("no text gives a host's name that a shell or ssh could take for anything else") {
  constexpr std::string_view letters = "ab1-._,:[] \n#=;$`'\"\\@|&(";
  std::mt19937 random(7);
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string text;
    for (auto length = 1 + random() % 6; length > 0; --length) text += letters[random() % letters.size()];
    try {
      for (const Host& host : round % 2 == 0 ? parse_host_list(text) : parse_host_file(text, "f")) {
        REQUIRE((shell_quoted(host.address) == host.address && !host.address.starts_with('-')));
        ++accepted;
      }
    } catch (const InputError&) {
      continue;
    }
  }
  CHECK(accepted > 100);
}

TEST_CASE("flags are found in either form, and others are left as they are") {
  Words words({"accept", "--output", "r.h5", "--outputs=x", "--retest=a=b", "-b", "--retest", "c"});
  CHECK(words.value("output") == "r.h5");
  CHECK(words.take("retest") == std::vector<std::string>{"a=b", "c"});
  words.set("output", "-x");
  CHECK(joined(words.all(), " ") == "accept --outputs=x -b --output=-x");
  CHECK_THROWS_WITH(Words({"--output", "--strict"}).value("output"), contains_text("--output needs a value"));
}

TEST_CASE("Slurm's allocation gets a rank for each GPU, and an equal share of the CPUs") {
  runtime::Environment job{
      {"SLURM_JOB_NODELIST", "n[1-3]"}, {"SLURM_JOB_CPUS_PER_NODE", "64(x2),30"}, {"SLURM_TASKS_PER_NODE", "2,1(x2)"}};
  const std::string details =
      "   JOB_GRES=gpu:22\n     Nodes=n[1-2] CPU_IDs=0-63 Mem=0 GRES=gpu:h100:8(IDX:0-7),nic:4\n"
      "     Nodes=n3 CPU_IDs=0-29 Mem=0 GRES=gpu:4(IDX:0,2-4),gpu:1g.10gb:2(IDX:5-6)\n";
  const SlurmAllocation allocation = read_allocation(job, details, false);
  CHECK(ranks_by_host(allocation.hosts) == "n1:8 n2:8 n3:6");
  CHECK(joined(place(allocation, {allocation.hosts[0], allocation.hosts[1]}).options, " ") ==
        "--ntasks=16 --cpus-per-task=5 --nodes=2 --nodelist=n[1-2] --ntasks-per-node=8 --gpus-per-node=8");
  const Placement uneven = place(allocation, allocation.hosts);
  CHECK(uneven.options.back() == "--distribution=arbitrary");
  CHECK(split(uneven.host_file, '\n').size() == 22);

  CHECK_THROWS_WITH(read_allocation(job, "", false), contains_text("no GPU on n1"));
  CHECK(ranks_by_host(read_allocation(job, "", true).hosts) == "n1:2 n2:1 n3:1");
  job["SLURM_NTASKS"] = "4";
  CHECK(ranks_by_host(read_allocation(job, details, true).hosts) == "n1:2 n2:1 n3:1");
  job["GPUACCEPT_RANKS_PER_NODE"] = "32";
  CHECK_THROWS_WITH(read_allocation(job, details, false), contains_text("n3 has 30 CPUs for 32 ranks"));
  job["GPUACCEPT_RANKS_PER_NODE"] = "two";
  CHECK_THROWS_WITH(read_allocation(job, details, false), contains_text("must be a whole number from 1"));
}

TEST_CASE("a rank's shell tells of its death, unless the job had ended already") {
  const Answer answer = ask({.words = in_watching_shell({"sh", "-c", "kill -SEGV $$"}, ""),
                             .variables = {"SLURM_PROCID=5", "GPUACCEPT_NODE_NAME=n2"}},
                            60);
  CHECK(answer.exit_code == 139);
  StepListener listener;
  listener.hear("gpuaccept: rank 1 on n0 was ended by signal 15\n");
  listener.hear(" 5: " + answer.complaint() + "\n");
  CHECK_FALSE(listener.hear(std::string(runtime::concluded_line)));
  listener.hear("gpuaccept: rank 3 on n1 was ended by signal 6\n");
  const std::vector<Death> deaths = listener.deaths();
  REQUIRE(deaths.size() == 1);
  CHECK(std::tuple(deaths[0].host, deaths[0].rank, deaths[0].signal) == std::tuple("n2", 5, 11));
}

TEST_CASE("a rank that the launcher kills just before its shell is no death, and one that is killed alone is") {
  const auto reports_of = [](const std::string& rank, const std::string& first_on_path) {
    const Answer answer = ask({.words = in_watching_shell({"sh", "-c", "kill -KILL $$"}, ""),
                               .variables = {"SLURM_PROCID=" + rank, "GPUACCEPT_NODE_NAME=n" + rank,
                                             "PATH=" + first_on_path + ":/usr/bin:/bin"}},
                              60);
    std::vector<std::string> lines = split(answer.errors, '\n');
    std::erase_if(lines, [](const std::string& line) { return !line.starts_with("gpuaccept:"); });
    return lines;
  };
  // The launcher reaches this shell as soon as it pauses.
  const testing::ScratchFolder folder;
  store::write_file(folder.path / "sleep", "#!/bin/sh\nkill -KILL $PPID\n", true);
  std::filesystem::permissions(folder.path / "sleep", std::filesystem::perms::owner_all);
  const std::vector<std::string> cleared_away = reports_of("1", folder.path);
  const std::vector<std::string> killed_alone = reports_of("2", "/bin");
  REQUIRE((cleared_away.size() == 1 && killed_alone.size() == 2));

  StepListener listener;
  CHECK_FALSE(listener.hear(cleared_away[0]));
  CHECK_FALSE(listener.hear(killed_alone[0]));
  CHECK(listener.hear("gpuaccept: rank 3 on n3 was ended by signal 6\n"));  // for the loss of its peer
  listener.hear(std::string(runtime::concluded_line));
  CHECK(listener.hear(killed_alone[1]));
  CHECK(transformed(listener.deaths(), &Death::host) == std::vector<std::string>{"n2", "n3"});
}

TEST_CASE("the advice is in the words of the launcher that ran the job") {
  testing::Site site(3);
  Results& results = site.submit(site.hosts());
  testing::Site::rename_hosts(results, [](const std::string& host) { return host + ".hall2"; });
  results.probes.memory_tests[testing::Site::gpus].wrong_words = 1;
  const auto advice_under = [&](LauncherKind launcher) {
    results.provenance.launcher = launcher;
    const Verdict verdict = acceptance::judge(site.evidence, {});
    CHECK(verdict.retests.at(0).files == std::vector<std::string>{"0.h5"});
    const DrainAdvice drain = drain_advice(verdict);
    return fmt::format("{}|{}|{}", drain.option, joined(drain.commands, ";"), verdict.retest_commands.at(0));
  };
  CHECK(advice_under(LauncherKind::slurm).starts_with("--exclude=n1|scontrol update nodename=n1 state=drain"));
  CHECK(advice_under(LauncherKind::unknown) == advice_under(LauncherKind::slurm));
  CHECK(advice_under(LauncherKind::ssh) ==
        "--hosts n0.hall2,n2.hall2||gpuaccept launch --hosts n1.hall2 accept --retest=0.h5");
  CHECK(advice_under(LauncherKind::kubernetes).starts_with("|kubectl cordon n1.hall2|kubectl patch --local"));
}

TEST_CASE("a node is not accepted while the scheduler keeps GPUs from the job, unless the buyer has counted them") {
  testing::Site site(1);
  Results& results = site.submit(site.hosts());
  results.inventory.expected_gpus.reset();
  for (HostInventory& host : results.inventory.hosts)
    host.gpus.push_back({.access = GpuAccess::withheld, .pci_address = "0000:f0:00.0"});
  CHECK(summary_of(acceptance::judge(site.evidence, {})) == "0 of 1 node accepted; 1 untested (n0)");
  acceptance::Criteria criteria;
  SECTION("with --expect-gpus") { results.inventory.expected_gpus = testing::Site::gpus; }
  SECTION("in the order") { criteria.order.gpus_per_host = testing::Site::gpus; }
  CHECK(summary_of(acceptance::judge(site.evidence, criteria)) == "1 of 1 node accepted");
}

TEST_CASE("a node's name may lack its domain, but another domain is another node") {
  CHECK((is_same_node("n1", "N1.hall2") && is_same_node("n1.hall2", "n1")));
  CHECK_FALSE((is_same_node("n1.hall1", "n1.hall2") || is_same_node("n1", "n10") || is_same_node("", "n1")));
  CHECK_FALSE(is_same_node("10.0.0.1", "10.0.0.11"));
}

TEST_CASE("slots that count CPUs, or a port after a host's name, are refused before they reject the host") {
  const testing::ScratchFolder folder;
  const std::filesystem::path program = folder.path / "program";
  store::write_file(program, "#!/bin/sh\necho 8 " GPUACCEPT_VERSION "\n", true);
  std::filesystem::permissions(program, std::filesystem::perms::owner_all);
  runtime::Environment environment = runtime::current_environment();
  environment["GPUACCEPT"] = program;
  environment["GPUACCEPT_SCRATCH"] = folder.path;
  const auto ranks_for = [&](const std::string& list, const Words& words) {
    return ranks_by_host(
        ssh_launcher({environment, words, folder.path / ".own"}, parse_host_list(list), false)->hosts());
  };
  const Words on_gpus({"accept", "--device=cuda"});
  CHECK_THROWS_WITH(ranks_for("localhost:22", on_gpus), contains_text("22 ranks, but no host has more than 8 GPUs"));
  CHECK(ranks_for("localhost:8", on_gpus) == "localhost:8");
  CHECK(ranks_for("localhost:22", Words({"accept", "--device=cpu"})) == "localhost:22");
}

TEST_CASE("a host whose NCCL settings differ from the others' gets a warning") {
  testing::Site site(3);
  Results& results = site.submit(site.hosts());
  const auto set_on = [&](int host, const std::string& lines) {
    for (int gpu = 0; gpu < testing::Site::gpus; ++gpu)
      results.telemetry[host * testing::Site::gpus + gpu].nccl_variables += lines;
  };
  set_on(1, "NCCL_DEBUG=INFO\nNCCL_HOSTID=b\n");
  for (int host = 0; host < 3; ++host) set_on(host, "NCCL_IB_TIMEOUT=22\n");
  CHECK(acceptance::judge(site.evidence, {}).outcome == Outcome::pass);
  set_on(0, "NCCL_ALGO=Tree\n");
  const Verdict verdict = acceptance::judge(site.evidence, {});
  const auto warning = std::ranges::find(verdict.checks, Status::warn, &Check::status);
  REQUIRE(warning != verdict.checks.end());
  CHECK(warning->detail == "NCCL's settings differ: NCCL_ALGO=Tree on n0, against nothing on n[1-2]");
  CHECK(warning->hosts() == std::vector<std::string>{"n0"});
}

}  // namespace
}  // namespace gpuaccept::launching
