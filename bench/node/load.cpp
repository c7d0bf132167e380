#include <cstdlib>

#include "bench/node/node_check.hpp"
#include "bench/probes/gpu_probes.hpp"
#include "bench/runtime/exit_codes.hpp"
#include "bench/runtime/progress.hpp"
#include "bench/session/session.hpp"
#include "bench/stages/stages.hpp"
#include "collectives/local/local_world.hpp"

namespace gpuaccept::node {
namespace {

/// What of the results the ranks send to their parent.
auto measured_in(auto& results) {
  return std::tie(results.ranks, results.probes, results.fabric, results.paths, results.telemetry, results.findings,
                  results.events, results.phases, results.complete);
}
using Measured =
    std::tuple<std::vector<Rank>, Probes, std::vector<FabricTest>, std::vector<GpuPath>, std::vector<RankTelemetry>,
               std::vector<Finding>, std::vector<Event>, std::vector<Phase>, bool>;

/// The LSTM's fingerprint checks products, reductions and the optimiser, and needs none of cuDNN's slow planning.
session::Stage checked_probes(const training::Capabilities& capabilities, bool tiny, bool all_idle) {
  const auto run = [=](session::Session& session) {
    const models::Index allowed_bytes = session.memory_budget().allowed_bytes;
    probes::Fingerprinter fingerprinter(session.job(), session.device(),
                                        training::resolve({.model = models::lstm(), .tiny = tiny}, capabilities),
                                        allowed_bytes);
    session.job().before_unwinding([&] {
      fingerprinter.take(session.results());
      probes::probe_gpus(session.job(), session.device(), {capabilities, tiny, allowed_bytes, all_idle},
                         session.recorder().criteria(), session.results());
      fingerprinter.take(session.results());
    });
  };
  return {.name = "per-GPU probes", .run = run};
}

session::Stage brief_burn(bool tiny, bool all_idle) {
  const double seconds = tiny ? 0 : 3;
  return stages::burn_turn({.turns = 1, .seconds = seconds, .tiny = tiny, .host_copies = all_idle}, seconds);
}

/// Whatever the stage does outside its own phases is recorded under its name.
session::Stage as_phase(session::Stage stage) {
  stage.run = [name = stage.name, run = stage.run](session::Session& session) {
    const runtime::Progress progress(session.job(), name);
    run(session);
  };
  return stage;
}

fabric::FabricSpec own_all_reduce(const NodeSpec& node) {
  fabric::FabricSpec spec = fabric::default_fabric_spec(true);
  spec.collectives = {Collective::all_reduce};
  spec.most_bytes = std::int64_t{1} << (node.tiny ? 20U : 30U);
  spec.least_bytes = spec.most_bytes / 2;
  spec.root = node.root;
  return spec;
}

void prepare_environment(const std::vector<std::string>& uuids) {
  ::setenv("CUDA_VISIBLE_DEVICES", joined(uuids, ",").c_str(), 1);
  // Under srun or mpirun, each node checks itself.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) ::unsetenv(name);
  // Nothing leaves the host, so a network that NCCL cannot use without the site's settings must not matter.
  for (const auto& [name, value] :
       {std::pair{"NCCL_SOCKET_IFNAME", "lo"}, {"NCCL_NET", "Socket"}, {"NCCL_MNNVL_ENABLE", "0"}})
    ::setenv(name, value, 0);
}

}  // namespace

std::optional<Results> load_idle_gpus(const NodeSpec& spec, const Survey& survey, const acceptance::Criteria& criteria,
                                      const std::function<session::Assignment(runtime::Job&)>& assign_devices,
                                      const std::function<bool()>& must_give_way) {
  const std::vector<Rank>& surveyed = survey.results.ranks;
  const auto count = static_cast<int>(survey.idle_ranks.size());
  const collectives::LocalRanks world(count);
  const auto be_rank = [&](int rank, const Reply& reply) {
    prepare_environment(transformed(survey.idle_ranks, [&](int idle) { return surveyed[idle].gpu_uuid; }));
    // A rank that hangs must be named while there is still time.
    constexpr double share_without_progress = 0.4;
    const double seconds_left = std::chrono::duration<double>(spec.deadline - Clock::now()).count();
    runtime::Job job([&] { return world.join(rank); }, share_without_progress * seconds_left, runtime::host_name());
    job.count_seconds_from(spec.start);
    session::Spec job_spec{.provenance = spec.provenance};
    job_spec.open_reporter = [&](const auto& /*path*/, const auto& /*inherited*/) {
      return session::Reporter{criteria, [&](Results results) {
                                 results.phases = job.activity().phases_until(job.seconds());
                                 reply(to_wire(Measured(measured_in(results))));
                                 return exit_ok;
                               }};
    };
    job_spec.assign_devices = [&](runtime::Job& /*job*/) {
      const runtime::Progress progress(job, "starting CUDA");
      session::Assignment assignment = assign_devices(job);
      for (Rank& own : assignment.ranks) {
        // The rechecks hold a GPU to its own figures, and so need its serial before the telemetry brings it.
        const auto seen = std::ranges::find(surveyed, own.gpu_uuid, &Rank::gpu_uuid);
        if (seen != surveyed.end()) own.serial = seen->serial;
      }
      return assignment;
    };
    job_spec.schedule = [&](const session::Allocation& allocation, const auto& /*plan*/) {
      session::Schedule schedule{
          {as_phase(stages::start_up(spec.root)),
           as_phase(checked_probes(allocation.capabilities, spec.tiny, count == std::ssize(surveyed))),
           as_phase(stages::fabric_tests(allocation, own_all_reduce(spec))),
           brief_burn(spec.tiny, count == std::ssize(surveyed))}};
      // They take the whole host, so a job on another GPU rules them out.
      if (count == std::ssize(surveyed)) schedule.stages.push_back(stages::host_probes(spec.root, spec.tiny));
      return schedule;
    };
    session::Session session(job, job_spec);
    session.run();
  };
  const Answer answer = ask_children(count, spec.deadline, spec.verbose, be_rank, must_give_way);
  if (answer.kind == Answer::Kind::called_off) return std::nullopt;
  Results results = survey.results;
  if (answer.kind != Answer::Kind::given) {
    give_up(results, answer.kind == Answer::Kind::none ? answer.bytes : "the probes had not finished by --timeout");
    end_phase(spec, results, "load, unfinished");
    return results;
  }
  measured_in(results) = from_wire<Measured>(answer.bytes);
  results.phases.insert(results.phases.begin(), survey.results.phases.begin(), survey.results.phases.end());
  end_phase(spec, results, "releasing the GPUs");
  // A GPU keeps its number, whichever of its neighbours are busy.
  for (int rank = 0; rank < count; ++rank) results.ranks[rank].local_rank = survey.idle_ranks[rank];
  return results;
}

}  // namespace gpuaccept::node
