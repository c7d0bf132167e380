/* cudnn-frontend refers to these for engines and options that the program does not use. They are in C, and without
 * their parameters, since those differ between CUDA's versions. */
#include <stdio.h>
#include <stdlib.h>

#define UNUSED(name)                                       \
  int name(void) {                                         \
    fputs("the double does not know " #name "\n", stderr); \
    abort();                                               \
  }

/* There is no driver, so these give cudaErrorNotSupported, and the frontend does without. */
int cudaGetDriverEntryPoint(void) { return 801; }
int cudaGetDriverEntryPointByVersion(void) { return 801; }

UNUSED(cudaGraphRetainUserObject)
UNUSED(cudaKernelSetAttributeForDevice)
UNUSED(cudaLaunchKernel)
UNUSED(cudaLibraryGetKernel)
UNUSED(cudaLibraryLoadData)
UNUSED(cudaLibraryUnload)
UNUSED(cudaStreamGetCaptureInfo)
UNUSED(cudaStreamGetCaptureInfo_v2)
UNUSED(cudaStreamGetCaptureInfo_v3)
UNUSED(cudaThreadExchangeStreamCaptureMode)
UNUSED(cudaUserObjectCreate)
UNUSED(cudaUserObjectRelease)
