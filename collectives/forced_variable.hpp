#pragma once

#include <optional>
#include <string>

namespace gpuaccept::collectives {

/// Gives an environment variable a value, or with null takes it away, for as long as this lives. Other threads may be
/// reading the environment meanwhile, as NCCL's and MPI's do; none may be changing it.
class ForcedVariable {
 public:
  ForcedVariable(std::string name, const char* value);
  ~ForcedVariable();
  ForcedVariable(const ForcedVariable&) = delete;
  ForcedVariable& operator=(const ForcedVariable&) = delete;

 private:
  std::string name_;
  std::optional<std::string> before_;
};

}  // namespace gpuaccept::collectives
