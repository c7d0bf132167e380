// `nvidia-smi -L`, and `nvidia-smi nvlink -s`, which lists each GPU's links under the same line.
#include <fmt/format.h>

#include "reporting/diagnosis/block_reader.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::string_view gpu_list_phrases[] = {" (UUID: GPU-"};
constexpr std::size_t most_listed_gpus = 131'072;

/// "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-f7ad61ff-...)"
bool lists_a_gpu(std::string_view text) { return starts_like(text, "GPU 9") && contains(text, gpu_list_phrases[0]); }

class GpuListReader : public BlockReader {
 public:
  GpuListReader(Learnt& input, const Line& first) : BlockReader(input, first) { input.note_kind("telemetry"); }

  bool read(const Line& line) override {
    const std::string_view text = trim(line.text);
    std::vector<ListedGpu>& gpus = learnt().summary.listed_gpus;
    if (lists_a_gpu(text)) {
      if (learnt().job.listed_gpus == most_listed_gpus)
        throw InputError(fmt::format("the files list over {} GPUs", most_listed_gpus));
      ++learnt().job.listed_gpus;
      place_ = gpus.size();
      gpus.push_back({printable(line.label.host, 128), leading_integer(text.substr(4)).value_or(0),
                      printable(before(after(text, ": "), gpu_list_phrases[0]), 96)});
      return true;
    }
    if (!starts_like(text, "Link 9")) {
      // A GPU's MIG instances are listed under it.
      if (!begins(text, "MIG ")) close();
      return false;
    }
    // With -c and -e the same lines give capabilities and counters.
    const std::string_view state = after(text, ": ");
    if (state == "<inactive>") ++gpus[place_].links_down;
    if (state.ends_with(" GB/s") && is_digit(state.front())) ++gpus[place_].links_up;
    return true;
  }

 private:
  std::size_t place_ = 0;  ///< of this source's latest GPU
};

}  // namespace

const BlockKind blocks::gpu_list{gpu_list_phrases, lists_a_gpu, make_reader<GpuListReader>};

}  // namespace gpuaccept::logs
