#include "bench/probes/gpu_probes.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "bench/probes/plain_work.hpp"
#include "collectives/packing.hpp"

namespace gpuaccept::probes {
namespace {

using models::Index;
using models::Memory;

constexpr Index mebibyte = Index{1} << 20;
constexpr Index word_bytes = sizeof(std::uint32_t);

struct ProbeSizes {
  std::string_view name;
  Index gemm_side;  ///< half of it in fp32, which has no tensor cores
  Sampling gemm;
  Index workspace_bytes;
  Index memory_bytes;  ///< far more than any L2 cache
  Sampling memory;
  Index copy_bytes;
  Sampling copy;
};

// The GEMMs' long warm-up lets the clock settle under the power limit.
constexpr ProbeSizes full_probes{.name = "full",
                                 .gemm_side = 8192,
                                 .gemm = {50, 50, 3},
                                 .workspace_bytes = 32 * mebibyte,
                                 .memory_bytes = 1024 * mebibyte,
                                 .memory = {5, 50, 4},
                                 .copy_bytes = 256 * mebibyte,
                                 .copy = {3, 25, 1}};
constexpr ProbeSizes tiny_gpu_probes{.name = "tiny",
                                     .gemm_side = 32,
                                     .gemm = {1, 5, 16},
                                     .workspace_bytes = mebibyte,
                                     .memory_bytes = mebibyte / 16,
                                     .memory = {1, 5, 1},
                                     .copy_bytes = mebibyte / 16,
                                     .copy = {1, 5, 1}};
constexpr ProbeSizes cpu_probes{.name = "tiny",
                                .gemm_side = 256,
                                .gemm = {3, 15, 1},
                                .workspace_bytes = 256,
                                .memory_bytes = mebibyte / 4,
                                .memory = {3, 15, 4},
                                .copy_bytes = mebibyte / 4,
                                .copy = {3, 15, 4}};
constexpr Index full_probes_bytes = 2560 * mebibyte;

const ProbeSizes& sizes_for(const ProbeSpec& spec) {
  if (!spec.capabilities.gpu) return cpu_probes;
  return spec.tiny || spec.allowed_bytes < full_probes_bytes ? tiny_gpu_probes : full_probes;
}

class Prober {
 public:
  Prober(runtime::Job& job, const runtime::Device& device, const ProbeSpec& spec, runtime::SharedResults& results)
      : job_(job),
        device_(device),
        backend_(*device.backend),
        spec_(spec),
        sizes_(sizes_for(spec)),
        results_(results) {}

  /// `request.number` is 0 for the first round.
  void measure(const acceptance::Retest& request) {
    const auto range = backend_.mark_range(request.probe);
    for (const models::Precision precision : models::all_precisions) {
      if (request.probe == gemm_name(precision)) return time_gemm(request, precision);
    }
    if (request.probe == probe::memory) return time_memory(request);
    if (request.probe == probe::peer_copy) return time_peer_copies(request);
    time_host_copies(request);
  }

  std::vector<std::string> probe_names() const {
    std::vector<std::string> names;
    for (const models::Precision precision : models::all_precisions) {
      if (spec_.capabilities.offers(precision)) names.push_back(gemm_name(precision));
    }
    for (const std::string_view name : {probe::memory, probe::host_to_device, probe::device_to_host}) {
      names.emplace_back(name);
    }
    if (spec_.capabilities.gpu) names.emplace_back(probe::peer_copy);
    return names;
  }

 private:
  static std::string gemm_name(models::Precision precision) {
    return fmt::format("{}{}", probe::gemm_prefix, name_of(precision));
  }

  ProbeRound round_for(const acceptance::Retest& request, const Sampling& sampling, Index work_per_launch) const {
    return {.probe = request.probe,
            .size = std::string(sizes_.name),
            .retest = request.number,
            .work = static_cast<double>(work_per_launch) * sampling.launches};
  }

  Turns all_at_once() const {
    Turns turns(job_.size(), 0);
    return turns;
  }

  /// Each rank sends other words, so that a copy which lands in the wrong place is seen.
  static models::Pattern pattern_of(int sender) { return {.key = static_cast<std::uint64_t>(sender)}; }

  Memory patterned_memory(Index bytes) {
    Memory memory = backend_.allocate(bytes);
    backend_.instruments().write_pattern(memory.get(), bytes / word_bytes, pattern_of(job_.rank()));
    return memory;
  }

  /// Makes every bit wrong, so that a copy which delivers nothing is seen. It is done on return.
  void clear_for(int sender, const Memory& inbox, Index words) {
    backend_.instruments().write_pattern(inbox.get(), words, {pattern_of(sender).key, true});
    std::uint32_t first_word = 0;
    backend_.download(&first_word, inbox.get(), word_bytes);
  }

  std::int64_t wrong_words_from(int sender, const Memory& inbox, Index words) {
    return static_cast<std::int64_t>(backend_.instruments().count_wrong_words(inbox.get(), words, pattern_of(sender)));
  }

  std::function<void()> copier(const Sampling& sampling, const Memory& to, const Memory& from, Index bytes) {
    return repeated(sampling, [=, this] { backend_.instruments().copy_later(to.get(), from.get(), bytes); });
  }

  void time_gemm(const acceptance::Retest& request, models::Precision precision) {
    const Index side = precision == models::Precision::fp32 ? sizes_.gemm_side / 2 : sizes_.gemm_side;
    const SquareProduct product(job_, backend_, spec_.kind, precision, side, sizes_.workspace_bytes);
    const auto sample = device_.faults.on_compute(backend_, repeated(sizes_.gemm, [&] { product.launch(); }));
    time_in_turns(job_, results_, round_for(request, sizes_.gemm, product.flops()), turns_for(request, all_at_once()),
                  [&] { return time_samples(job_, device_, sizes_.gemm, sample); });
  }

  void time_memory(const acceptance::Retest& request) {
    const Index bytes = sizes_.memory_bytes;
    const auto sample = copier(sizes_.memory, backend_.allocate(bytes), patterned_memory(bytes), bytes);
    // Each byte is read once and written once.
    time_in_turns(job_, results_, round_for(request, sizes_.memory, 2 * bytes), turns_for(request, all_at_once()),
                  [&] { return time_samples(job_, device_, sizes_.memory, sample); });
  }

  /// A host's GPUs take turns, since those behind one PCIe switch would share its link, and look half as fast.
  void time_host_copies(const acceptance::Retest& request) {
    Turns turns = all_at_once();
    std::map<std::string, int> taken;
    for (int rank = 0; spec_.capabilities.gpu && rank < job_.size(); ++rank) turns[rank] = taken[job_.hosts()[rank]]++;
    const Index bytes = sizes_.copy_bytes;
    const Memory on_device = patterned_memory(bytes);
    const Memory on_host = backend_.allocate_staging(bytes);
    const bool inward = request.probe == probe::host_to_device;
    const Index words = bytes / word_bytes;
    auto* const host_words = reinterpret_cast<std::uint32_t*>(on_host.get());
    const models::Pattern sent = pattern_of(job_.rank());
    for (Index at = 0; at < words; ++at) host_words[at] = inward ? sent.word(at) : ~sent.word(at);
    if (inward) clear_for(job_.rank(), on_device, words);

    const auto sample = copier(sizes_.copy, inward ? on_device : on_host, inward ? on_host : on_device, bytes);
    turns = turns_for(request, turns);
    time_in_turns(job_, results_, round_for(request, sizes_.copy, bytes), turns,
                  [&] { return time_samples(job_, device_, sizes_.copy, sample); });

    std::optional<CopyTest> delivered;
    if (turns[job_.rank()] >= 0) {
      delivered = {.bytes = bytes, .wrong_words = inward ? wrong_words_from(job_.rank(), on_device, words) : 0};
      for (Index at = 0; !inward && at < words; ++at) delivered->wrong_words += host_words[at] == sent.word(at) ? 0 : 1;
    }
    record_copies(job_, results_, request.probe, delivered);
  }

  /// In each round every GPU copies to the one that is `shift` places on in its host, so each sends and receives once.
  void time_peer_copies(const acceptance::Retest& request) {
    const int most_on_a_host = static_cast<int>(job_.control().largest(job_.local_size()));
    if (most_on_a_host == 1) return;
    std::vector<int> neighbours;
    for (int rank = 0; rank < job_.size(); ++rank) {
      if (job_.hosts()[rank] == job_.hosts()[job_.rank()]) neighbours.push_back(rank);
    }
    const Index bytes = sizes_.copy_bytes;
    const Memory source = patterned_memory(bytes);
    const Memory inbox = backend_.allocate(bytes);
    std::string ticket, obstacle;
    const auto unless_unsupported = [&](const std::function<void()>& attempt) {
      try {
        attempt();
      } catch (const models::Unsupported& error) {
        if (obstacle.empty()) obstacle = error.what();
      }
    };
    unless_unsupported([&] { ticket = backend_.instruments().share(inbox); });
    const std::vector<std::string> tickets = job_.gather_on_host(ticket);

    for (int shift = 1; shift < most_on_a_host; ++shift) {
      const int place = (job_.local_rank() + shift) % job_.local_size();
      Memory target;
      if (shift < job_.local_size()) {
        unless_unsupported([&] { target = backend_.instruments().open_shared(tickets[place]); });
      }
      const auto copy = [&] {
        return target ? time_samples(job_, device_, sizes_.copy, copier(sizes_.copy, target, source, bytes))
                      : std::vector<float>{};
      };
      const int senders_place = (job_.local_rank() + job_.local_size() - shift % job_.local_size()) % job_.local_size();
      const int sender = neighbours[senders_place];
      clear_for(sender, inbox, bytes / word_bytes);
      time_in_turns(job_, results_, round_for(request, sizes_.copy, bytes), all_at_once(), copy, neighbours[place]);

      // This also waits until every sender is done.
      const bool sent = !job_.gather_on_host(target ? "sent" : "")[senders_place].empty();
      std::optional<CopyTest> delivered;
      if (sent)
        delivered = {
            .sender = sender, .bytes = bytes, .wrong_words = wrong_words_from(sender, inbox, bytes / word_bytes)};
      record_copies(job_, results_, request.probe, delivered);
    }
    if (request.number == 0) record_omissions(job_, results_, probe::peer_copy, obstacle);
    job_.control().barrier();  // no inbox is freed while a peer has it open
  }

  runtime::Job& job_;
  const runtime::Device& device_;
  models::Backend& backend_;
  const ProbeSpec& spec_;
  const ProbeSizes& sizes_;
  runtime::SharedResults& results_;
};

}  // namespace

void probe_gpus(runtime::Job& job, const runtime::Device& device, const ProbeSpec& spec,
                const acceptance::Criteria& criteria, runtime::SharedResults& results) {
  Prober prober(job, device, spec, results);
  {
    const std::vector<std::string> names = prober.probe_names();
    runtime::Progress progress(job, "probes", std::ssize(names));
    for (const std::string& name : names) {
      prober.measure({.probe = name, .number = 0});
      progress.advance();
    }
  }
  retest_suspects(job, results, criteria, "", [&](const acceptance::Retest& retest) { prober.measure(retest); });

  const bool whole = spec.capabilities.gpu && !spec.tiny;
  test_memory(job, device, whole ? spec.allowed_bytes : std::min(spec.allowed_bytes, sizes_for(spec).memory_bytes),
              results);
}

void test_memory(runtime::Job& job, const runtime::Device& device, Index most_bytes, runtime::SharedResults& results) {
  runtime::Progress progress(job, "memory pattern");
  models::Backend& backend = *device.backend;
  models::Instruments& instruments = backend.instruments();
  {
    // CUDA loads a kernel at its first launch, and the check allocates its totals then. Both need free memory.
    const Memory word = backend.allocate(word_bytes);
    instruments.write_pattern(word.get(), 1, {});
    instruments.count_wrong_words(word.get(), 1, {});
  }
  // Read now, since the other probes' libraries have taken some. The driver needs a little of it for itself.
  const Index free_bytes = device.own_free_bytes(job);
  const Index bytes = std::min(most_bytes, free_bytes - std::min(free_bytes / 16, 256 * mebibyte));
  constexpr Index largest_block_bytes = 1024 * mebibyte;
  constexpr Index least_block_bytes = 16 * mebibyte;
  std::vector<std::pair<Memory, Index>> blocks;  // each with its words
  MemoryTest own{.rank = job.rank()};
  for (Index block_bytes = largest_block_bytes; block_bytes >= least_block_bytes && bytes - own.bytes >= word_bytes;) {
    const Index words = std::min(block_bytes, bytes - own.bytes) / word_bytes;
    try {
      blocks.emplace_back(backend.allocate(words * word_bytes), words);
      own.bytes += words * word_bytes;
    } catch (const models::OutOfMemory&) {
      block_bytes /= 2;  // what is free need not lie together
    }
  }
  // All is written before any is read, so that the words come from memory and not from a cache.
  for (const bool inverted : {false, true}) {
    for (std::size_t block = 0; block < blocks.size(); ++block) {
      instruments.write_pattern(blocks[block].first.get(), blocks[block].second, {block, inverted});
    }
    for (std::size_t block = 0; block < blocks.size(); ++block) {
      own.wrong_words += static_cast<std::int64_t>(
          instruments.count_wrong_words(blocks[block].first.get(), blocks[block].second, {block, inverted}));
      progress.advance();
    }
  }
  const std::vector<std::string> by_rank = job.control().gather(collectives::to_bytes<MemoryTest>({&own, 1}));
  results.with([&](Results& all) {
    for (const std::string& packed : by_rank) {
      all.probes.memory_tests.push_back(collectives::from_bytes<MemoryTest>(packed).at(0));
    }
  });
}

void retest_solo_steps(runtime::Job& job, training::Trainer& trainer, const acceptance::Criteria& criteria,
                       runtime::SharedResults& results) {
  const Workload& workload = trainer.workload();
  retest_suspects(job, results, criteria, trainer.test_name(), [&](const acceptance::Retest& retest) {
    const std::int64_t steps = workload.size == "full" && retest.alone.empty() ? 50 : 5;
    const ProbeRound round{.probe = retest.probe,
                           .test = trainer.test_name(),
                           .size = workload.size,
                           .retest = retest.number,
                           .work = static_cast<double>(workload.batch_size_per_gpu)};
    time_in_turns(job, results, round, turns_for(retest, Turns(job.size(), 0)),
                  [&] { return trainer.time_solo_steps(steps); });
  });
}

}  // namespace gpuaccept::probes
