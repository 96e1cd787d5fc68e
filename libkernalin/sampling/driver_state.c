#include "libkernalin/sampling/driver_state.h"

_Atomic uint32_t kl_context_epoch = 1;
_Atomic int kl_open_captures;
_Atomic uint32_t kl_capture_edges;
