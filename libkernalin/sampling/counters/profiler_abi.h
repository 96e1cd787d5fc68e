/* The part of CUPTI's profiling interface that we use, from CUDA 12.6.2 on. Each call takes one of
 * these, headed by its size. test/abi checks them against NVIDIA's headers. */
#ifndef KL_SAMPLING_COUNTERS_PROFILER_ABI_H
#define KL_SAMPLING_COUNTERS_PROFILER_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
    KL_CUPTI_HARDWARE_BUSY = 26,
    KL_CUPTI_NOT_SUPPORTED = 27,
    KL_CUPTI_NOT_PERMITTED = 35,
    KL_CUPTI_VIRTUAL_NOT_PERMITTED = 40,

    KL_CUPTI_FOR_RANGES = 0,
    KL_CUPTI_FOR_SAMPLING = 1,
    KL_CUPTI_AUTO_RANGE = 1,
    KL_CUPTI_USER_REPLAY = 3, /* CUPTI itself then never runs a kernel again */
    KL_CUPTI_BY_TIME = 1,
    KL_CUPTI_BY_CLOCK = 0,
};

struct kl_cupti_head {
    size_t bytes;
    void *unused;
};

/* The size counts no padding after the last member. */
#define KL_CUPTI_HEAD(type, last) \
    .head = {offsetof(struct type, last) + sizeof(((struct type *)NULL)->last), NULL}

/* For the calls that take only a profiler, a sampler or a host object. */
struct kl_cupti_object {
    struct kl_cupti_head head;
    void *object;
};

struct kl_cupti_chip {
    struct kl_cupti_head head;
    size_t device;
    const char *name;
};

struct kl_cupti_availability {
    struct kl_cupti_head head;
    const void *context;
    size_t bytes;
    uint8_t *image;
};

struct kl_cupti_host {
    struct kl_cupti_head head;
    int purpose;
    const char *chip;
    const uint8_t *availability;
    void *object;
};

struct kl_cupti_metrics {
    struct kl_cupti_head head;
    void *object;
    const char *const *names;
    size_t count;
};

/* For a configuration's size and its bytes, and for clearing an image of results. */
struct kl_cupti_image {
    struct kl_cupti_head head;
    void *object;
    size_t bytes;
    uint8_t *image;
};

struct kl_cupti_passes {
    struct kl_cupti_head head;
    size_t bytes;
    uint8_t *image;
    size_t passes;
};

struct kl_cupti_values {
    struct kl_cupti_head head;
    void *object;
    const uint8_t *image;
    size_t bytes;
    size_t index;
    const char *const *names;
    size_t count;
    double *values;
};

/* `target` is a context for the range profiler, and a device for the sampler. */
struct kl_cupti_enable {
    struct kl_cupti_head head;
    uintptr_t target;
    void *object;
};

/* The range profiler fills in only the first of these counts. */
struct kl_cupti_contents {
    struct kl_cupti_head head;
    const uint8_t *image;
    size_t bytes;
    size_t total;
    size_t begun;
    size_t completed;
};

struct kl_cupti_range_size {
    struct kl_cupti_head head;
    void *object;
    const char *const *names;
    size_t count;
    size_t most_ranges;
    uint32_t most_nodes;
    size_t bytes;
};

struct kl_cupti_range_config {
    struct kl_cupti_head head;
    void *object;
    size_t config_bytes;
    const uint8_t *config;
    size_t bytes;
    uint8_t *image;
    int range;
    int replay;
    size_t most_ranges;
    uint16_t levels;
    uint16_t first_level;
    size_t pass;
    uint16_t level;
};

struct kl_cupti_range_stop {
    struct kl_cupti_head head;
    void *object;
    size_t pass;
    size_t level;
    uint8_t is_complete;
};

struct kl_cupti_range_decode {
    struct kl_cupti_head head;
    void *object;
    size_t dropped;
};

struct kl_cupti_sampling_size {
    struct kl_cupti_head head;
    void *object;
    const char *const *names;
    size_t count;
    uint32_t most_samples;
    size_t bytes;
};

struct kl_cupti_sampling_config {
    struct kl_cupti_head head;
    void *object;
    size_t config_bytes;
    const uint8_t *config;
    size_t buffer_bytes;
    uint64_t interval;
    int trigger;
    int keeps_latest;
};

struct kl_cupti_sampling_decode {
    struct kl_cupti_head head;
    void *object;
    uint8_t *image;
    size_t bytes;
    int stop_reason;
    uint8_t overflowed;
};

struct kl_cupti_sample_time {
    struct kl_cupti_head head;
    void *object;
    const uint8_t *image;
    size_t bytes;
    size_t index;
    uint64_t start;
    uint64_t end;
};

/* X(our name, CUPTI's, what it takes) */
#define KL_PROFILER_CALLS(X)                                            \
    X(initialize, cuptiProfilerInitialize, head)                        \
    X(chip, cuptiDeviceGetChipName, chip)                               \
    X(availability, cuptiProfilerGetCounterAvailability, availability)  \
    X(open_host, cuptiProfilerHostInitialize, host)                     \
    X(close_host, cuptiProfilerHostDeinitialize, object)                \
    X(add_metrics, cuptiProfilerHostConfigAddMetrics, metrics)          \
    X(config_size, cuptiProfilerHostGetConfigImageSize, image)          \
    X(config, cuptiProfilerHostGetConfigImage, image)                   \
    X(passes, cuptiProfilerHostGetNumOfPasses, passes)                  \
    X(evaluate, cuptiProfilerHostEvaluateToGpuValues, values)           \
    X(range_enable, cuptiRangeProfilerEnable, enable)                   \
    X(range_disable, cuptiRangeProfilerDisable, object)                 \
    X(range_size, cuptiRangeProfilerGetCounterDataSize, range_size)     \
    X(range_clear, cuptiRangeProfilerCounterDataImageInitialize, image) \
    X(range_configure, cuptiRangeProfilerSetConfig, range_config)       \
    X(range_start, cuptiRangeProfilerStart, object)                     \
    X(range_stop, cuptiRangeProfilerStop, range_stop)                   \
    X(range_decode, cuptiRangeProfilerDecodeData, range_decode)         \
    X(range_contents, cuptiRangeProfilerGetCounterDataInfo, contents)   \
    X(sampling_enable, cuptiPmSamplingEnable, enable)                   \
    X(sampling_disable, cuptiPmSamplingDisable, object)                 \
    X(sampling_size, cuptiPmSamplingGetCounterDataSize, sampling_size)  \
    X(sampling_clear, cuptiPmSamplingCounterDataImageInitialize, image) \
    X(sampling_configure, cuptiPmSamplingSetConfig, sampling_config)    \
    X(sampling_start, cuptiPmSamplingStart, object)                     \
    X(sampling_stop, cuptiPmSamplingStop, object)                       \
    X(sampling_decode, cuptiPmSamplingDecodeData, sampling_decode)      \
    X(sampling_contents, cuptiPmSamplingGetCounterDataInfo, contents)   \
    X(sample_time, cuptiPmSamplingCounterDataGetSampleInfo, sample_time)

#endif
