/* PyTorch's process-wide switches that can slow a job down, and its import. */
#include "injector/settings/environment.h"
#include "injector/torch/anomaly_mode.h"
#include "injector/torch/interpose.h"
#include "injector/torch/windows/python_calls.h"
#include "libkernalin/host.h"
#include "libkernalin/session.h"

#define LIBRARY "libtorch_cpu.so"

KL_INTERPOSE(LIBRARY, "_ZN2at7Context17setBenchmarkCuDNNEb", void, set_benchmark,
             (void *context, bool is_on))
{
    KL_ORIGINAL(set_benchmark)(context, is_on);
    kl_slow_setting_set_here(KL_SLOW_CUDNN_BENCHMARK, is_on ? "1" : NULL);
}

KL_INTERPOSE(LIBRARY, "_ZN2at7Context26setDeterministicAlgorithmsEbb", void, set_deterministic,
             (void *context, bool is_on, bool only_warns))
{
    KL_ORIGINAL(set_deterministic)(context, is_on, only_warns);
    kl_slow_setting_set_here(KL_SLOW_DETERMINISTIC_ALGORITHMS, is_on ? "1" : NULL);
}

static void note_import(void)
{
    KL_DEFER_CANCELLATION();
    int saved_errno = errno;
    kl_variables_read(KL_READ_AT_TORCH_IMPORT);
    kl_anomaly_mode_locate();
    kl_anomaly_mode_wrap_setter();
    kl_wrap_module_calls();
    errno = saved_errno;
}

/* `import torch` calls this once, with the GIL, as soon as torch._C exists. */
KL_INTERPOSE("libshm.so", "_Z11libshm_initPKc", void, set_up_shared_memory, (const char *manager))
{
    KL_ORIGINAL(set_up_shared_memory)(manager);
    if (kl_session() != KL_SESSION_OVER)
        note_import();
}
