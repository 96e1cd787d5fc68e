#include "libkernalin/sampling/driver_state.h"

#include "libkernalin/symbols.h"

_Atomic uint32_t kl_context_epoch = 1;
_Atomic int kl_open_captures;
_Atomic uint32_t kl_capture_edges;

void kl_relax_capture_mode(void)
{
    int (*exchange)(int *) =
        kl_symbol_behind(KL_DRIVER_LIBRARY, "cuThreadExchangeStreamCaptureMode");
    int mode = KL_CU_CAPTURE_RELAXED;
    if (exchange)
        exchange(&mode);
}
