/* The profiling part of the stand-in CUPTI. It keeps the real one's rules: one owner of the
 * monitor, a limit to what one pass counts, and no values after a change of group without a new
 * start.
 *
 * Every kernel streams through DRAM at 90% of its peak. STANDIN_COUNTERS_REFUSED is the error that
 * refuses the monitor, and STANDIN_PASS_METRICS how many metrics fit in a pass. */
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libkernalin/sampling/counters/profiler_abi.h"
#include "test/standin/cuda.h"
#include "test/standin/profiler.h"

enum {
    INVALID_OPERATION = 7,
    MS = 1000000,
};

struct config {
    size_t passes;
    size_t metrics;
};

struct results {
    size_t count;
    uint64_t ns; /* a kernel's length, or when the first sample began */
};

static _Atomic(void *) owner;
static char range_profiler;
static char sampler;
static const uint8_t *first_config;
static bool is_spoilt;
static _Atomic bool is_counting;
static _Atomic bool is_opening;
static struct results counted;
static struct results *image;
static uint64_t sampled_ns;

int cuptiGetTimestamp(uint64_t *ns);

bool standin_monitor_is_held(void)
{
    return owner != NULL || is_opening;
}

void standin_count_kernel(const struct standin_work *work)
{
    if (!is_counting)
        return;
    if (work->is_in_graph || strstr(work->name, "nccl") || strstr(work->name, "waits")) {
        fprintf(stderr, "stand-in: %s was profiled\n", work->name);
        abort();
    }
    counted.count++;
    counted.ns = work->ns;
}

static int refusal(void)
{
    return (int)standin_setting("STANDIN_COUNTERS_REFUSED", 0);
}

int cuptiProfilerInitialize(struct kl_cupti_head *head)
{
    return 0;
}

int cuptiDeviceGetChipName(struct kl_cupti_chip *chip)
{
    chip->name = "STANDIN";
    return 0;
}

int cuptiProfilerGetCounterAvailability(struct kl_cupti_availability *asked)
{
    asked->bytes = 1;
    return refusal() == KL_CUPTI_NOT_PERMITTED ? refusal() : 0;
}

int cuptiProfilerHostInitialize(struct kl_cupti_host *host)
{
    host->object = calloc(1, sizeof(struct config));
    return 0;
}

int cuptiProfilerHostDeinitialize(struct kl_cupti_object *host)
{
    free(host->object);
    return 0;
}

int cuptiProfilerHostConfigAddMetrics(struct kl_cupti_metrics *metrics)
{
    struct config *config = metrics->object;
    config->metrics = metrics->count;
    config->passes += 1 + (metrics->count > (size_t)standin_setting("STANDIN_PASS_METRICS", 18));
    return 0;
}

int cuptiProfilerHostGetConfigImageSize(struct kl_cupti_image *asked)
{
    asked->bytes = sizeof(struct config);
    return 0;
}

int cuptiProfilerHostGetConfigImage(struct kl_cupti_image *asked)
{
    memcpy(asked->image, asked->object, asked->bytes);
    return 0;
}

int cuptiProfilerHostGetNumOfPasses(struct kl_cupti_passes *asked)
{
    asked->passes = ((const struct config *)asked->image)->passes;
    return 0;
}

static double value_of(const char *name, double ns)
{
    static const struct {
        const char *part;
        double per_ns;
    } rates[] = {{"gpu__time", 1},          {"dram__bytes.sum", 1024},
                 {"srcunit_tex", 32},       {"l1tex__t_sectors.", 32},
                 {"inst_executed.sum", 16}, {"thread_inst_executed_pred", 512}};
    if (strstr(name, ".pct"))
        return strstr(name, "dram__bytes") || strstr(name, "dram__read") ||
                       strstr(name, "sm__cycles") || strstr(name, "warps_active")
                   ? 90
                   : 0;
    for (size_t index = 0; index < sizeof rates / sizeof *rates; index++) {
        if (strstr(name, rates[index].part))
            return rates[index].per_ns * ns;
    }
    return 0;
}

int cuptiProfilerHostEvaluateToGpuValues(struct kl_cupti_values *asked)
{
    const struct results *results = (const struct results *)asked->image;
    for (size_t index = 0; index < asked->count; index++)
        asked->values[index] = is_spoilt ? NAN : value_of(asked->names[index], (double)results->ns);
    return 0;
}

static int take(struct kl_cupti_enable *enable, void *object)
{
    void *nobody = NULL;
    if (refusal())
        return refusal();
    if (standin_is_capturing())
        standin_spoil_capture();
    enable->object = object;
    return atomic_compare_exchange_strong(&owner, &nobody, object) ? 0 : KL_CUPTI_HARDWARE_BUSY;
}

static int give_back(struct kl_cupti_object *object)
{
    void *expected = object->object;
    first_config = NULL;
    is_spoilt = false;
    return atomic_compare_exchange_strong(&owner, &expected, NULL) ? 0 : INVALID_OPERATION;
}

static int clear(struct kl_cupti_image *asked)
{
    memset(asked->image, 0, asked->bytes);
    return 0;
}

int cuptiRangeProfilerEnable(struct kl_cupti_enable *enable)
{
    standin_spend((uint64_t)standin_setting("STANDIN_SWITCH_MS", 0) * MS);
    return take(enable, &range_profiler);
}

int cuptiRangeProfilerDisable(struct kl_cupti_object *object)
{
    return give_back(object);
}

int cuptiRangeProfilerGetCounterDataSize(struct kl_cupti_range_size *asked)
{
    asked->bytes = sizeof(struct results);
    return 0;
}

int cuptiRangeProfilerCounterDataImageInitialize(struct kl_cupti_image *asked)
{
    return clear(asked);
}

int cuptiRangeProfilerSetConfig(struct kl_cupti_range_config *config)
{
    if (((const struct config *)config->config)->passes != 1 ||
        config->replay != KL_CUPTI_USER_REPLAY) {
        fputs("stand-in: a kernel would have to run twice\n", stderr);
        abort();
    }
    first_config = first_config ? first_config : config->config;
    is_spoilt = config->config != first_config;
    image = (struct results *)config->image;
    return 0;
}

int cuptiRangeProfilerStart(struct kl_cupti_object *object)
{
    counted.count = 0;
    is_counting = object->object == owner;
    return is_counting ? 0 : INVALID_OPERATION;
}

int cuptiRangeProfilerStop(struct kl_cupti_range_stop *stop)
{
    is_counting = false;
    standin_drain();
    stop->is_complete = 1;
    return 0;
}

int cuptiRangeProfilerDecodeData(struct kl_cupti_range_decode *decode)
{
    *image = counted;
    return 0;
}

int cuptiRangeProfilerGetCounterDataInfo(struct kl_cupti_contents *asked)
{
    asked->total = ((const struct results *)asked->image)->count;
    return 0;
}

static void tear_down(void)
{
    if (owner == &sampler || is_opening) {
        fputs("stand-in: CUPTI was torn down while in use\n", stderr);
        abort();
    }
}

/* As the real one does, it registers an exit handler late. */
int cuptiPmSamplingEnable(struct kl_cupti_enable *enable)
{
    atexit(tear_down);
    is_opening = true;
    standin_spend((uint64_t)standin_setting("STANDIN_SWITCH_MS", 0) * MS);
    is_opening = false;
    return take(enable, &sampler);
}

int cuptiPmSamplingDisable(struct kl_cupti_object *object)
{
    return give_back(object);
}

int cuptiPmSamplingGetCounterDataSize(struct kl_cupti_sampling_size *asked)
{
    asked->bytes = sizeof(struct results);
    return 0;
}

int cuptiPmSamplingCounterDataImageInitialize(struct kl_cupti_image *asked)
{
    return clear(asked);
}

int cuptiPmSamplingSetConfig(struct kl_cupti_sampling_config *config)
{
    return config->interval == MS ? 0 : INVALID_OPERATION;
}

int cuptiPmSamplingStart(struct kl_cupti_object *object)
{
    return cuptiGetTimestamp(&sampled_ns);
}

int cuptiPmSamplingStop(struct kl_cupti_object *object)
{
    return 0;
}

int cuptiPmSamplingDecodeData(struct kl_cupti_sampling_decode *decode)
{
    uint64_t now_ns = 0;
    cuptiGetTimestamp(&now_ns);
    struct results results = {(now_ns - sampled_ns) / MS, sampled_ns};
    sampled_ns += results.count * MS;
    memcpy(decode->image, &results, sizeof results);
    return 0;
}

int cuptiPmSamplingGetCounterDataInfo(struct kl_cupti_contents *asked)
{
    asked->completed = ((const struct results *)asked->image)->count;
    return 0;
}

int cuptiPmSamplingCounterDataGetSampleInfo(struct kl_cupti_sample_time *asked)
{
    asked->start = ((const struct results *)asked->image)->ns + asked->index * MS;
    asked->end = asked->start + MS;
    return 0;
}
