/* Pushes ranges through NVIDIA's own NVTX header, and prints what it returns. */
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

#include "test/standin/cuda.h"

int main(void)
{
    void *context = NULL;
    void *kernel = NULL;
    nvtxDomainHandle_t library = nvtxDomainCreateA("library");
    nvtxEventAttributes_t registered = {.version = NVTX_VERSION,
                                        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                        .messageType = NVTX_MESSAGE_TYPE_REGISTERED};
    registered.message.registered = nvtxDomainRegisterStringA(NULL, "registered");
    printf("%d", nvtxRangePushA("before recording"));
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuModuleGetFunction(&kernel, NULL, "work");
    nvtxRangePushA("plain");
    nvtxDomainRangePushEx(library, &registered);
    nvtxDomainRangePushEx(NULL, &registered);
    cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL);
    nvtxDomainRangePop(NULL);
    nvtxDomainRangePop(library);
    for (int extra = 0; extra < 3; extra++)
        printf(" %d", nvtxRangePop());
}
