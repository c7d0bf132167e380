#include "bench/session/session.hpp"
#include "bench/stages/stages.hpp"

namespace gpuaccept::stages {

Stage start_up(const std::filesystem::path& root) {
  const auto run = [=](Session& session) {
    session.recorder().start_monitor(session.own(), root);
    session.open_device(false);
    session.connect();
  };
  return {.name = "start-up", .allowance_seconds = 10, .run = run};
}

}  // namespace gpuaccept::stages
