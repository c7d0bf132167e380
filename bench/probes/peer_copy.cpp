#include "bench/probes/copies.hpp"

namespace gpuaccept::probes {
namespace {

constexpr BySize<CopySizes> peer_copy_sizes{.full = {256 * mebibyte, {.warm_up = 3, .samples = 25}},
                                            .tiny = {mebibyte / 16, {.warm_up = 1, .samples = 5}}};

/// In each round every GPU copies to the one that is `shift` places on in its host, so each sends and receives once.
void time_peer_copies(const Measurement& run) {
  runtime::Job& job = run.job;
  const int most_on_a_host = static_cast<int>(job.control().largest(job.local_size()));
  if (most_on_a_host == 1) return;
  const std::vector<int> neighbours = job.neighbours();
  const auto [bytes, sampling] = run.choose(peer_copy_sizes);
  const CopyBuffer source(run, bytes);
  const CopyBuffer inbox(run, bytes);
  std::string ticket, obstacle;
  const auto unless_unsupported = [&](const std::function<void()>& attempt) {
    try {
      attempt();
    } catch (const models::Unsupported& error) {
      if (obstacle.empty()) obstacle = error.what();
    }
  };
  unless_unsupported([&] { ticket = run.backend.instruments().share(inbox.memory()); });
  const std::vector<std::string> tickets = job.host_control().all_gather(ticket);

  for (int shift = 1; shift < most_on_a_host; ++shift) {
    const int place = (job.local_rank() + shift) % job.local_size();
    const int senders_place = (job.local_rank() + job.local_size() - shift % job.local_size()) % job.local_size();
    const int sender = neighbours[senders_place];
    models::Memory target;
    if (shift < job.local_size())
      unless_unsupported([&] { target = run.backend.instruments().open_shared(tickets[place]); });
    inbox.clear_for(sender);
    const bool sent = run.time({.sampling = sampling,
                                .work_per_launch = bytes,
                                .launch = target ? copier(run.backend, target, source.memory(), bytes) : nullptr,
                                .peer = neighbours[place]});

    // This also waits until every sender is done.
    const bool received = !job.host_control().all_gather(sent ? "sent" : "")[senders_place].empty();
    std::optional<CopyTest> delivered;
    if (received) delivered = {run.kind.name, job.rank(), sender, bytes, inbox.wrong_words_from(sender)};
    run.record_copy(delivered);
  }
  if (run.request.number == 0) record_omissions(job, run.results, run.kind.name, obstacle);
  job.control().barrier();  // no inbox is freed while a peer has it open
}

}  // namespace

std::vector<Probe> peer_copy_probes(const training::Capabilities& capabilities) {
  if (!capabilities.gpu) return {};
  return {{bandwidth("peer_copy", "peer copies", GpuPart::peer_link, Peers::same_model_with_nvlink), time_peer_copies}};
}

}  // namespace gpuaccept::probes
