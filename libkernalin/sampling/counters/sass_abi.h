/* The part of CUPTI's SASS metrics and source correlation that we use. test/abi checks it against
 * NVIDIA's headers. */
#ifndef KL_SAMPLING_COUNTERS_SASS_ABI_H
#define KL_SAMPLING_COUNTERS_SASS_ABI_H

#include "libkernalin/sampling/counters/profiler_abi.h"

struct kl_cupti_sass_metric {
    struct kl_cupti_head head;
    const char *chip;
    const char *name;
    struct {
        uint64_t id;
        const char *name;
        const char *description;
    } details;
};

struct kl_cupti_sass_choice {
    uint64_t id;
    uint8_t granularity; /* 0 is the whole GPU */
};

struct kl_cupti_sass_config {
    struct kl_cupti_head head;
    size_t count;
    struct kl_cupti_sass_choice *choices;
    uint32_t device;
};

struct kl_cupti_sass_unset {
    struct kl_cupti_head head;
    uint32_t device;
};

struct kl_cupti_sass_enable {
    struct kl_cupti_head head;
    const void *context;
    uint8_t patches_lazily;
};

struct kl_cupti_sass_disable {
    struct kl_cupti_head head;
    const void *context;
    size_t dropped;
};

struct kl_cupti_sass_size {
    struct kl_cupti_head head;
    const void *context;
    size_t records;
    size_t values; /* of each */
};

struct kl_cupti_sass_value {
    uint64_t id;
    uint64_t value;
};

struct kl_cupti_sass_record {
    struct kl_cupti_head head;
    uint32_t cubin_crc;
    uint32_t function_index;
    const char *function;
    uint32_t offset;
    struct kl_cupti_sass_value *values;
};

struct kl_cupti_sass_flush {
    struct kl_cupti_head head;
    const void *context;
    size_t records;
    size_t values;
    struct kl_cupti_sass_record *results;
};

struct kl_cupti_crc {
    size_t size;
    size_t bytes;
    const void *cubin;
    uint64_t crc;
};

struct kl_cupti_source_line {
    size_t size;
    const void *cubin;
    const char *function;
    size_t bytes;
    uint32_t line;
    uint64_t offset;
    char *file; /* the caller frees these two */
    char *folder;
};

/* X(our name, CUPTI's, what it takes) */
#define KL_SASS_CALLS(X)                                       \
    X(find_metric, cuptiSassMetricsGetProperties, sass_metric) \
    X(configure, cuptiSassMetricsSetConfig, sass_config)       \
    X(unset, cuptiSassMetricsUnsetConfig, sass_unset)          \
    X(enable, cuptiSassMetricsEnable, sass_enable)             \
    X(disable, cuptiSassMetricsDisable, sass_disable)          \
    X(size, cuptiSassMetricsGetDataProperties, sass_size)      \
    X(flush, cuptiSassMetricsFlushData, sass_flush)            \
    X(crc, cuptiGetCubinCrc, crc)                              \
    X(source_line, cuptiGetSassToSourceCorrelation, source_line)

#endif
