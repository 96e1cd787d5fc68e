#include "libkernalin/sampling/other_tools.h"

#include <stdlib.h>

#include "libkernalin/symbols.h"

/* These two preload a library, and do not use the driver's variable. */
const char *kl_intrusive_tool(void)
{
    if (kl_module_is_loaded("libcuda-injection.so"))
        return "Nsight Compute";
    return kl_module_is_loaded("libsanitizer-collection.so") ? "Compute Sanitizer" : NULL;
}

bool kl_has_injected_tool(void)
{
    const char *path = getenv("CUDA_INJECTION64_PATH");
    return (path && *path) || kl_intrusive_tool();
}
