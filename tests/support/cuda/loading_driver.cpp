// Just enough of libcuda.so.1 for the real cuDNN to finish compiling a plan. Nothing that it loads can run.
#include <cuda.h>

namespace {

int something;

}  // namespace

CUresult cuLibraryLoadData(CUlibrary* library, const void*, CUjit_option*, void**, unsigned, CUlibraryOption*, void**,
                           unsigned) {
  *library = reinterpret_cast<CUlibrary>(&something);
  return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary, const char*) {
  *kernel = reinterpret_cast<CUkernel>(&something);
  return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary) { return CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "there is no GPU behind this driver";
  return CUDA_SUCCESS;
}
