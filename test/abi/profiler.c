/* Compiles only if our declarations of CUPTI's profiling calls agree with the headers at hand. */
#include <cupti_pcsampling.h>
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_range_profiler.h>
#include <cupti_sass_metrics.h>
#include <cupti_target.h>

#include "libkernalin/sampling/counters/sass_abi.h"
#include "test/abi/same.h"

SAME(KL_CUPTI_HARDWARE_BUSY, CUPTI_ERROR_HARDWARE_BUSY);
SAME(KL_CUPTI_NOT_SUPPORTED, CUPTI_ERROR_NOT_SUPPORTED);
SAME(KL_CUPTI_NOT_PERMITTED, CUPTI_ERROR_INSUFFICIENT_PRIVILEGES);
SAME(KL_CUPTI_VIRTUAL_NOT_PERMITTED, CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES);
SAME(KL_CUPTI_FOR_RANGES, CUPTI_PROFILER_TYPE_RANGE_PROFILER);
SAME(KL_CUPTI_FOR_SAMPLING, CUPTI_PROFILER_TYPE_PM_SAMPLING);
SAME(KL_CUPTI_AUTO_RANGE, CUPTI_AutoRange);
SAME(KL_CUPTI_USER_REPLAY, CUPTI_UserReplay);
SAME(KL_CUPTI_BY_TIME, CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL);
SAME(KL_CUPTI_BY_CLOCK, CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL);

#define AT(ours, our_member, theirs, their_member) \
    PLACE(kl_cupti_##ours, our_member, CUpti_##theirs##_Params, their_member)

AT(chip, name, Device_GetChipName, pChipName);
AT(availability, image, Profiler_GetCounterAvailability, pCounterAvailabilityImage);
AT(host, chip, Profiler_Host_Initialize, pChipName);
AT(host, object, Profiler_Host_Initialize, pHostObject);
AT(object, object, Profiler_Host_Deinitialize, pHostObject);
AT(metrics, count, Profiler_Host_ConfigAddMetrics, numMetrics);
AT(image, bytes, Profiler_Host_GetConfigImageSize, configImageSize);
AT(image, image, Profiler_Host_GetConfigImage, pConfigImage);
AT(passes, passes, Profiler_Host_GetNumOfPasses, numOfPasses);
AT(values, index, Profiler_Host_EvaluateToGpuValues, rangeIndex);
AT(values, values, Profiler_Host_EvaluateToGpuValues, pMetricValues);

AT(enable, target, RangeProfiler_Enable, ctx);
AT(enable, object, RangeProfiler_Enable, pRangeProfilerObject);
AT(range_size, most_nodes, RangeProfiler_GetCounterDataSize, maxNumRangeTreeNodes);
AT(range_size, bytes, RangeProfiler_GetCounterDataSize, counterDataSize);
AT(image, image, RangeProfiler_CounterDataImage_Initialize, pCounterData);
AT(range_config, image, RangeProfiler_SetConfig, pCounterDataImage);
AT(range_config, replay, RangeProfiler_SetConfig, replayMode);
AT(range_config, first_level, RangeProfiler_SetConfig, minNestingLevel);
AT(range_config, level, RangeProfiler_SetConfig, targetNestingLevel);
AT(range_stop, is_complete, RangeProfiler_Stop, isAllPassSubmitted);
AT(range_decode, dropped, RangeProfiler_DecodeData, numOfRangeDropped);
AT(contents, total, RangeProfiler_GetCounterDataInfo, numTotalRanges);

AT(enable, target, PmSampling_Enable, deviceIndex);
AT(enable, object, PmSampling_Enable, pPmSamplingObject);
AT(sampling_size, bytes, PmSampling_GetCounterDataSize, counterDataSize);
AT(image, image, PmSampling_CounterDataImage_Initialize, pCounterData);
AT(sampling_config, interval, PmSampling_SetConfig, samplingInterval);
AT(sampling_config, trigger, PmSampling_SetConfig, triggerMode);
AT(sampling_decode, overflowed, PmSampling_DecodeData, overflow);
AT(contents, completed, PmSampling_GetCounterDataInfo, numCompletedSamples);
AT(sample_time, end, PmSampling_CounterData_GetSampleInfo, endTimestamp);

AT(sass_metric, name, SassMetrics_GetProperties, pMetricName);
AT(sass_metric, details, SassMetrics_GetProperties, metric);
AT(sass_config, device, SassMetricsSetConfig, deviceIndex);
AT(sass_unset, device, SassMetricsUnsetConfig, deviceIndex);
AT(sass_enable, patches_lazily, SassMetricsEnable, enableLazyPatching);
AT(sass_disable, dropped, SassMetricsDisable, numOfDroppedRecords);
AT(sass_size, values, SassMetricsGetDataProperties, numOfInstances);
AT(sass_flush, results, SassMetricsFlushData, pMetricsData);
SAME(sizeof(struct kl_cupti_sass_choice), sizeof(CUpti_SassMetrics_Config));
SAME(sizeof(struct kl_cupti_sass_record), sizeof(CUpti_SassMetrics_Data));
PLACE(kl_cupti_sass_record, function, CUpti_SassMetrics_Data, functionName);
PLACE(kl_cupti_sass_record, offset, CUpti_SassMetrics_Data, pcOffset);
PLACE(kl_cupti_sass_value, value, CUpti_SassMetrics_InstanceValue, value);
PLACE(kl_cupti_crc, crc, CUpti_GetCubinCrcParams, cubinCrc);
PLACE(kl_cupti_source_line, offset, CUpti_GetSassToSourceCorrelationParams, pcOffset);
PLACE(kl_cupti_source_line, folder, CUpti_GetSassToSourceCorrelationParams, dirName);
