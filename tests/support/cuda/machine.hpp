#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include <cuda_runtime_api.h>

// The imaginary GPU host behind the doubles of CUDA, cuBLASLt, cuDNN and NCCL. The environment describes it:
//   FAKE_GPUS (2), FAKE_GPU_NAME, FAKE_GPU_CAPABILITY (90), FAKE_GPU_MIB (81,000), FAKE_GPU_SMS (1),
//   FAKE_CUDNN_VERSION, CUDA_VISIBLE_DEVICES, and FAKE_FAULT, a list with commas, which FAKE_FAULT_GPU limits to one
//   GPU and FAKE_FAULT_AFTER delays by a number of recorded steps. docs/testing.md lists the faults.
// FAKE_GPU_MEMORY_MHZ (2,619) and FAKE_GPU_BUS_BITS (5,120) describe the memory.
// FAKE_SLOW_PERCENT (50) is how much longer kernels take under the fault `slow`.
// FAKE_FAULT_PRODUCT limits a fault of one format, such as `wrong_fp64`, to the product of that number, from 1.
// FAKE_HOST, a number, gives its GPUs UUIDs and serials of their own.
// FAKE_GRAPH_WALL_MS makes each recorded step take real time too, for what samples by the host's clock.
namespace gpuaccept::fake {

long setting(const char* variable, long otherwise);
/// Of the current GPU, or of the one with this number on the host.
bool has_fault(const std::string& name);
bool has_fault(const std::string& name, int gpu);
/// For a rare fault: true once in every FAKE_FAULT_PERIOD (1,000) times that it is asked, while the GPU has the fault.
bool strikes_now(const std::string& name);
int compute_capability();
/// The current GPU's number on the host, whatever CUDA_VISIBLE_DEVICES calls it.
int physical_gpu();
void count_graph_launch();

/// For what a real library would not report, and would simply get wrong. It ends the test.
[[noreturn]] void violation(const std::string& what);

/// A violation unless all of the range lies inside one live allocation on the device, aligned as stated.
void require_device_range(const void* first, std::size_t bytes, std::size_t alignment, const std::string& what);
bool on_device(const void* address);
/// A violation unless an allocation on the device starts here.
std::size_t allocation_bytes(const void* address);
double copy_bytes_per_second(const void* to, const void* from);
/// Whether a copy goes between two GPUs, of which either has this fault.
bool peer_copy_has_fault(const std::string& name, const void* to, const void* from);
/// Makes an allocation this process's alone again, if IPC has shared it.
void stop_sharing(void* address);
inline constexpr std::size_t page_bytes = 64 << 10;  ///< the largest that Linux uses
/// Under the fault `late_loading`, the first use of `code` takes device memory for good, or fails if too little is
/// free.
cudaError_t load_code(const void* code, std::size_t mebibytes);
/// The imaginary time inside the running kernel, which moves only as the kernel sleeps.
double& kernel_seconds();
/// The most blocks that any one kernel was launched or captured with. A test may set it back to zero.
inline std::size_t most_blocks_launched = 0;
/// Under the fault `stuck_bit`, sets a bit in the middle of every 64 KiB allocation, which is what tiny probes take.
void apply_stuck_bit();

/// Queued work. It may move `seconds`, the imaginary time at which it starts, and returns false if it must be tried
/// again.
using Work = std::function<bool(double& seconds)>;

/// Work runs only when the host waits for something that depends on it, and other streams' work goes first. So a
/// missing wait makes it run too early, or not at all. While the stream is capturing, it is kept for replay instead.
cudaError_t enqueue(cudaStream_t stream, Work work);
/// For work that always finishes, and takes this long on the imaginary clock.
cudaError_t enqueue(cudaStream_t stream, double duration_seconds, std::function<void()> run);

bool capturing(cudaStream_t stream);
/// Calls that allocate or wait are illegal during a capture, and spoil it.
cudaError_t outside_capture();
/// Runs all queued work, as cudaFree does.
cudaError_t finish_all_streams();
/// As the runtime calls cuInit inside any call that needs the driver. It fails in a fork of a process that has started.
cudaError_t start_cuda();
/// Starts CUDA, and tells whether the device answers.
cudaError_t device_status();
/// Keeps an error for cudaGetLastError.
cudaError_t remember(cudaError_t status);

}  // namespace gpuaccept::fake
