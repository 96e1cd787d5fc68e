#include "libkernalin/sampling/driver_state.h"

#include "libkernalin/hot.h"

_Atomic uint32_t kl_context_epoch = 1;
KL_HOT_DATA _Atomic int kl_open_captures;
_Atomic uint32_t kl_capture_edges;
