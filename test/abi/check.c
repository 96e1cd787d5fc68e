/* Compiles only if our declarations of NVIDIA's interfaces agree with NVIDIA's headers. */
#include <cuda.h>
#include <nvml.h>
#include <nvtx3/nvToolsExt.h>

#include "injector/cuda/abi.h"
#include "injector/nvtx/abi.h"
#include "libkernalin/sampling/nvml_abi.h"
#include "test/abi/same.h"

SAME(KL_CU_NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED);
SAME(KL_CU_DEINITIALIZED, CUDA_ERROR_DEINITIALIZED);
SAME(KL_CU_STUB_LIBRARY, CUDA_ERROR_STUB_LIBRARY);
SAME(KL_CU_NO_DEVICE, CUDA_ERROR_NO_DEVICE);
SAME(KL_CU_NOT_FOUND, CUDA_ERROR_NOT_FOUND);
SAME(KL_CU_OUT_OF_RESOURCES, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
#ifndef __clang__ /* which folds no pointer into a constant */
SAME(KL_CU_STREAM_LEGACY, CU_STREAM_LEGACY);
SAME(KL_CU_STREAM_PER_THREAD, CU_STREAM_PER_THREAD);
#endif
SAME(KL_CU_PROC_PER_THREAD, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
SAME(KL_CU_FUNC_SHARED_BYTES, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
SAME(KL_CU_FUNC_LOCAL_BYTES, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
SAME(KL_CU_FUNC_REGISTERS, CU_FUNC_ATTRIBUTE_NUM_REGS);
SAME(KL_CU_DEVICE_MULTIPROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME(KL_CU_MEMORY_HOST, CU_MEMORYTYPE_HOST);
SAME(KL_CU_MEMORY_UNIFIED, CU_MEMORYTYPE_UNIFIED);
SAME(KL_CU_LOCATION_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE);

PLACE(kl_cu_launch_config, block, CUlaunchConfig, blockDimX);
PLACE(kl_cu_launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes);
PLACE(kl_cu_launch_config, stream, CUlaunchConfig, hStream);
PLACE(kl_cu_launch_params, config.stream, CUDA_LAUNCH_PARAMS, hStream);
SAME(sizeof(struct kl_cu_launch_params), sizeof(CUDA_LAUNCH_PARAMS));
PLACE(kl_cu_copy_2d, source.place.memory_type, CUDA_MEMCPY2D, srcMemoryType);
PLACE(kl_cu_copy_2d, target.place.device, CUDA_MEMCPY2D, dstDevice);
PLACE(kl_cu_copy_2d, height, CUDA_MEMCPY2D, Height);
PLACE(kl_cu_copy_3d, source.place.host, CUDA_MEMCPY3D, srcHost);
PLACE(kl_cu_copy_3d, target.place.memory_type, CUDA_MEMCPY3D, dstMemoryType);
PLACE(kl_cu_copy_3d, depth, CUDA_MEMCPY3D, Depth);
PLACE(kl_cu_copy_3d, depth, CUDA_MEMCPY3D_PEER, Depth);
PLACE(kl_cu_allocation_properties, location_id, CUmemAllocationProp, location.id);

SAME(KL_NVML_CLOCK_SM, NVML_CLOCK_SM);
SAME(KL_NVML_CLOCK_MEMORY, NVML_CLOCK_MEM);
SAME(KL_NVML_MEMORY_V2, nvmlMemory_v2);
SAME(KL_GPM_GRAPHICS, NVML_GPM_METRIC_GRAPHICS_UTIL);
SAME(KL_GPM_SM, NVML_GPM_METRIC_SM_UTIL);
SAME(KL_GPM_TENSOR, NVML_GPM_METRIC_ANY_TENSOR_UTIL);
SAME(KL_GPM_DRAM, NVML_GPM_METRIC_DRAM_BW_UTIL);
SAME(KL_GPM_VERSION, NVML_GPM_METRICS_GET_VERSION);
SAME(KL_GPM_VERSION, NVML_GPM_SUPPORT_VERSION);
PLACE(kl_nvml_memory, used, nvmlMemory_t, used);
PLACE(kl_nvml_memory_v2, used, nvmlMemory_v2_t, used);
PLACE(kl_nvml_process, used_bytes, nvmlProcessInfo_t, usedGpuMemory);
SAME(sizeof(struct kl_nvml_process), sizeof(nvmlProcessInfo_t));
PLACE(kl_gpm_query, metric[1].value, nvmlGpmMetricsGet_t, metrics[1].value);
_Static_assert(sizeof(struct kl_gpm_query) >= sizeof(nvmlGpmMetricsGet_t), "room for every metric");

SAME(KL_CU_NOT_READY, CUDA_ERROR_NOT_READY);
SAME(KL_CU_CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);

SAME(KL_NVTX_CALLBACKS, NVTX_ETID_CALLBACKS);
SAME(KL_NVTX_CORE, NVTX_CB_MODULE_CORE);
SAME(KL_NVTX_PUSH_ATTRIBUTES, NVTX_CBID_CORE_RangePushEx);
SAME(KL_NVTX_PUSH_TEXT, NVTX_CBID_CORE_RangePushA);
SAME(KL_NVTX_PUSH_WIDE, NVTX_CBID_CORE_RangePushW);
SAME(KL_NVTX_POP, NVTX_CBID_CORE_RangePop);
SAME(KL_NVTX_DOMAINS, NVTX_CB_MODULE_CORE2);
SAME(KL_NVTX_DOMAIN_PUSH, NVTX_CBID_CORE2_DomainRangePushEx);
SAME(KL_NVTX_DOMAIN_POP, NVTX_CBID_CORE2_DomainRangePop);
SAME(KL_NVTX_REGISTER_TEXT, NVTX_CBID_CORE2_DomainRegisterStringA);
SAME(KL_NVTX_CREATE_DOMAIN, NVTX_CBID_CORE2_DomainCreateA);
SAME(KL_NVTX_CREATE_WIDE_DOMAIN, NVTX_CBID_CORE2_DomainCreateW);
SAME(KL_NVTX_MESSAGE_TEXT, NVTX_MESSAGE_TYPE_ASCII);
SAME(KL_NVTX_MESSAGE_REGISTERED, NVTX_MESSAGE_TYPE_REGISTERED);
SAME(KL_NVTX_NOT_TRACKED, NVTX_NO_PUSH_POP_TRACKING);
PLACE(kl_nvtx_callbacks, table_of, NvtxExportTableCallbacks, GetModuleFunctionTable);
PLACE(kl_nvtx_attributes, message_type, nvtxEventAttributes_t, messageType);
PLACE(kl_nvtx_attributes, message, nvtxEventAttributes_t, message);
SAME(sizeof(struct kl_nvtx_attributes), sizeof(nvtxEventAttributes_t));
