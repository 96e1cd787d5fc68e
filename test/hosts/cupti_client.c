/* Another tool that is linked with CUPTI. Like newer torch.profiler, it need not subscribe. */
#include <stdlib.h>

#include "libkernalin/sampling/cupti_abi.h"

int cuptiSubscribe(void **handle, kl_cupti_callback *callback, void *user);
int cuptiActivityRegisterCallbacks(kl_cupti_request *request, kl_cupti_complete *complete);
int cuptiActivityEnable(int kind);
int cuptiActivityFlushAll(uint32_t flags);
int cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid_bytes, void **record);
int start_profiling(int subscribes);
int stop_profiling(void);

static uint8_t own[1 << 20];
static int kernels;

static void ignore(void *user, int domain, uint32_t id, const void *call)
{
}

static void request(uint8_t **buffer, size_t *bytes, size_t *most_records)
{
    *buffer = own;
    *bytes = sizeof own;
    *most_records = 0;
}

static void complete(void *context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t valid)
{
    if (buffer != own)
        abort();
    for (void *record = NULL; cuptiActivityGetNextRecord(buffer, valid, &record) == 0;)
        kernels++;
}

int start_profiling(int subscribes)
{
    void *handle = NULL;
    return (subscribes ? cuptiSubscribe(&handle, ignore, NULL) : 0) |
           cuptiActivityRegisterCallbacks(request, complete) | cuptiActivityEnable(KL_CUPTI_KERNEL);
}

int stop_profiling(void)
{
    cuptiActivityFlushAll(1);
    return kernels;
}
