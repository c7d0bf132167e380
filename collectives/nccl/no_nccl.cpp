#include "collectives/nccl/nccl_communicator.hpp"

namespace gpuaccept::collectives {

std::unique_ptr<Communicator> make_nccl_communicator(ControlPlane& /*control*/, const Group& /*group*/) {
  throw std::runtime_error("this gpuaccept was built without NCCL");
}

std::string nccl_version() { return ""; }

}  // namespace gpuaccept::collectives
