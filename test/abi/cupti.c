/* Compiles only if our declarations of CUPTI agree with the headers of the release at hand. */
#include <cupti_activity.h>
#include <cupti_version.h>

#include "libkernalin/sampling/cupti_abi.h"
#include "test/abi/same.h"

#if CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityKernel10 kernel;
#else
typedef CUpti_ActivityKernel9 kernel;
#endif

SAME(KL_CUPTI_HAS_SUBSCRIBER, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
SAME(KL_CUPTI_DRIVER_DOMAIN, CUPTI_CB_DOMAIN_DRIVER_API);
SAME(KL_CUPTI_FLUSH_FORCED, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
SAME(KL_CUPTI_COPY, CUPTI_ACTIVITY_KIND_MEMCPY);
SAME(KL_CUPTI_MEMSET, CUPTI_ACTIVITY_KIND_MEMSET);
SAME(KL_CUPTI_KERNEL, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
SAME(KL_CUPTI_PEER_COPY, CUPTI_ACTIVITY_KIND_MEMCPY2);
SAME(KL_CUPTI_TO_DEVICE, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD);
SAME(KL_CUPTI_TO_HOST, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH);
SAME(KL_CUPTI_TO_ARRAY, CUPTI_ACTIVITY_MEMCPY_KIND_HTOA);
SAME(KL_CUPTI_FROM_ARRAY, CUPTI_ACTIVITY_MEMCPY_KIND_ATOH);
SAME(KL_CUPTI_ON_HOST, CUPTI_ACTIVITY_MEMCPY_KIND_HTOH);
SAME(KL_CUPTI_PEER, CUPTI_ACTIVITY_MEMCPY_KIND_PTOP);
SAME(KL_CUPTI_PAGEABLE, CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE);

PLACE(kl_cupti_kernel, registers, kernel, registersPerThread);
PLACE(kl_cupti_kernel, start, kernel, start);
PLACE(kl_cupti_kernel, end, kernel, end);
PLACE(kl_cupti_kernel, device, kernel, deviceId);
PLACE(kl_cupti_kernel, stream, kernel, streamId);
PLACE(kl_cupti_kernel, grid, kernel, gridX);
PLACE(kl_cupti_kernel, block, kernel, blockX);
PLACE(kl_cupti_kernel, static_shared_bytes, kernel, staticSharedMemory);
PLACE(kl_cupti_kernel, dynamic_shared_bytes, kernel, dynamicSharedMemory);
PLACE(kl_cupti_kernel, local_bytes, kernel, localMemoryPerThread);
PLACE(kl_cupti_kernel, correlation, kernel, correlationId);
PLACE(kl_cupti_kernel, name, kernel, name);
PLACE(kl_cupti_transfer, start, kernel, start);
PLACE(kl_cupti_transfer, end, kernel, end);

#define TRANSFER(theirs, our_correlation)               \
    PLACE(kl_cupti_transfer, bytes, theirs, bytes);     \
    PLACE(kl_cupti_transfer, start, theirs, start);     \
    PLACE(kl_cupti_transfer, end, theirs, end);         \
    PLACE(kl_cupti_transfer, device, theirs, deviceId); \
    PLACE(kl_cupti_transfer, stream, theirs, streamId); \
    PLACE(kl_cupti_transfer, our_correlation, theirs, correlationId)

TRANSFER(CUpti_ActivityMemcpy5, correlation);
TRANSFER(CUpti_ActivityMemcpy6, correlation);
TRANSFER(CUpti_ActivityMemset4, correlation);
TRANSFER(CUpti_ActivityMemcpyPtoP4, peer_correlation);
PLACE(kl_cupti_transfer, direction, CUpti_ActivityMemcpy6, copyKind);
PLACE(kl_cupti_transfer, source_kind, CUpti_ActivityMemcpy6, srcKind);
PLACE(kl_cupti_transfer, target_kind, CUpti_ActivityMemcpy6, dstKind);
PLACE(kl_cupti_call, correlation, CUpti_CallbackData, correlationId);
SAME(KL_CUPTI_RESOURCE_DOMAIN, CUPTI_CB_DOMAIN_RESOURCE);
SAME(KL_CUPTI_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_LOADED);
PLACE(kl_cupti_resource, module, CUpti_ResourceData, resourceDescriptor);
PLACE(kl_cupti_module, cubin, CUpti_ModuleResourceData, pCubin);
