// The progress and the result of gpu-burn.
#include "reporting/diagnosis/block_reader.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::string_view burn_phrases[] = {"%  proc'd: ", "Tested ", ": FAULTY"};

bool is_burn_result(std::string_view text) {
  return starts_like(text, "GPU 9") && (after(text, ": ") == "OK" || after(text, ": ") == "FAULTY");
}

bool starts_burn_results(std::string_view text) { return starts_like(text, "Tested 9") && text.ends_with(" GPUs:"); }

bool opens_gpu_burn(std::string_view text) {
  return contains(text, burn_phrases[0]) || starts_burn_results(text) || is_burn_result(text);
}

class GpuBurnReader : public BlockReader {
 public:
  GpuBurnReader(Learnt& input, const Line& first) : BlockReader(input, first) { input.note_kind("gpu-burn"); }

  bool read(const Line& line) override {
    const std::string_view text = trim(line.text);
    Ledger& ledger = learnt().job.ledger;
    if (starts_burn_results(text)) {
      results_due_ = leading_integer(after(text, " ")).value_or(0);
    } else if (is_burn_result(text)) {
      if (text.ends_with("FAULTY")) ledger.add({{"gpu.wrong_results"}, origin(), no_name, before(text, ":")}, line);
      learnt().summary.passed_diagnostics |= text.ends_with("OK");
      if (--results_due_ <= 0) close();
    } else if (contains(text, burn_phrases[0])) {
      if (contains(text, "(WARNING!)")) ledger.add({{"gpu.wrong_results", Weight::echo}, origin()}, line);
      // gpu-burn still ends with "OK" for a GPU whose process has died.
      if (contains(text, "(DIED!)")) ledger.add({{"cuda.error", Weight::echo}, origin()}, line);
    } else {
      return false;
    }
    return true;
  }

  void cut_off() override { learnt().note_unfinished("gpu-burn stops before it has given each GPU's result"); }

 private:
  int results_due_ = 0;
};

}  // namespace

const BlockKind blocks::gpu_burn{burn_phrases, opens_gpu_burn, make_reader<GpuBurnReader>};

}  // namespace gpuaccept::logs
