// cudnn-frontend refers to a few functions of the CUDA driver. Linking the driver for them would stop the program from
// starting on a machine that has none, so these stand in, and look the driver up when they are called.
#include <cuda.h>
#include <dlfcn.h>

namespace {

template <typename... Parameters>
CUresult call_driver(const char* name, Parameters... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = driver == nullptr ? nullptr : dlsym(driver, name);
  if (function == nullptr) return CUDA_ERROR_NOT_FOUND;
  return reinterpret_cast<CUresult (*)(Parameters...)>(function)(arguments...);
}

}  // namespace

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = "the CUDA driver is not loaded";
  return call_driver(__func__, error, text);
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* code, CUjit_option* jit_options, void** jit_values,
                           unsigned jit_count, CUlibraryOption* options, void** values, unsigned count) {
  return call_driver(__func__, library, code, jit_options, jit_values, jit_count, options, values, count);
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  return call_driver(__func__, kernel, library, name);
}

CUresult cuLibraryUnload(CUlibrary library) { return call_driver(__func__, library); }

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice device) {
  return call_driver(__func__, attribute, value, kernel, device);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  return call_driver(__func__, function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream,
                     parameters, extra);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* element_strides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill) {
  return call_driver(__func__, map, type, rank, address, sizes, strides, box, element_strides, interleave, swizzle,
                     promotion, fill);
}
