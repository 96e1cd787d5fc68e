#include "libkernalin/sampling/counters/pm_sampler.h"

#include <stdlib.h>

#include "libkernalin/clock.h"
#include "libkernalin/ring/staging.h"

#define OF_PEAK ".avg.pct_of_peak_sustained_elapsed"
#define INTERVAL_NS KL_MS
/* Before the GA10x chips the interval can be given only in cycles, at about one per nanosecond. */
#define INTERVAL_CYCLES (1 << 20)
#define MAX_CLOCK_GAP_NS (5 * (int64_t)KL_SECOND)

enum {
    MOST_SAMPLES = 512, /* of 16 KiB each */
    BUFFER_BYTES = 16 << 20,
};

const char *const kl_pm_sample_metrics[KL_PM_SAMPLE_SHARES] = {
    "dram__read_throughput" OF_PEAK, "dram__write_throughput" OF_PEAK, "sm__cycles_active" OF_PEAK,
    "sm__pipe_tensor_cycles_active_realtime" OF_PEAK};

static struct {
    void *host;
    struct kl_image config; /* CUPTI keeps pointing at it */
    struct kl_image results;
    void *object; /* NULL while closed */
    unsigned device;
    uint64_t started_ns; /* on CUPTI's clock */
    bool has_offset;
    uint64_t offset_ns; /* from a sample's clock to CUPTI's */
} sampler;

static int prepare(unsigned device)
{
    struct kl_cupti_chip name = {KL_CUPTI_HEAD(kl_cupti_chip, name), .device = device};
    int result = kl_profiler.chip(&name);
    struct kl_chip chip = {KL_CUPTI_FOR_SAMPLING, name.name, NULL};
    if (result == 0 &&
        kl_profiler_configure(&chip, kl_pm_sample_metrics, KL_PM_SAMPLE_SHARES, &sampler.config))
        sampler.host = kl_profiler_open_host(&chip);
    return result || sampler.host ? result : KL_CUPTI_NOT_SUPPORTED;
}

static int configure(void)
{
    struct kl_cupti_sampling_config config = {
        KL_CUPTI_HEAD(kl_cupti_sampling_config, keeps_latest),
        .object = sampler.object,
        .config_bytes = sampler.config.bytes,
        .config = sampler.config.data,
        .buffer_bytes = BUFFER_BYTES,
        .interval = INTERVAL_NS,
        .trigger = KL_CUPTI_BY_TIME,
    };
    if (kl_profiler.sampling_configure(&config) == 0)
        return 0;
    config.interval = INTERVAL_CYCLES;
    config.trigger = KL_CUPTI_BY_CLOCK;
    return kl_profiler.sampling_configure(&config);
}

static int start(void)
{
    struct kl_cupti_sampling_size size = {KL_CUPTI_HEAD(kl_cupti_sampling_size, bytes),
                                          sampler.object,
                                          kl_pm_sample_metrics,
                                          KL_PM_SAMPLE_SHARES,
                                          MOST_SAMPLES,
                                          0};
    int result = configure();
    result = result ? result : kl_profiler.sampling_size(&size);
    if (result == 0 && !kl_image_resize(&sampler.results, size.bytes))
        return KL_PROFILER_NO_MEMORY;
    result = result
                 ? result
                 : kl_profiler_clear(kl_profiler.sampling_clear, sampler.object, &sampler.results);
    result = result ? result : kl_profiler_call(kl_profiler.sampling_start, sampler.object);
    kl_profiler.timestamp(&sampler.started_ns);
    sampler.has_offset = false;
    return result;
}

static void disable(void)
{
    kl_profiler_call(kl_profiler.sampling_disable, sampler.object);
    sampler.object = NULL;
    kl_image_resize(&sampler.results, 0);
}

int kl_pm_sampler_open(unsigned device)
{
    struct kl_cupti_enable enable = {KL_CUPTI_HEAD(kl_cupti_enable, object), .target = device};
    int result = sampler.host ? 0 : prepare(device);
    result = result ? result : kl_profiler.sampling_enable(&enable);
    if (result != 0)
        return result;
    sampler.object = enable.object;
    sampler.device = device;
    result = start();
    if (result != 0)
        disable();
    return result;
}

bool kl_pm_sampler_is_open(void)
{
    return sampler.object != NULL;
}

/* Some releases stamp samples by the GPU's own clock. The first sample is then taken to end when
 * sampling started. */
static uint64_t on_cuptis_clock(const struct kl_cupti_sample_time *time)
{
    if (!sampler.has_offset) {
        int64_t gap_ns = (int64_t)(sampler.started_ns - time->end);
        sampler.offset_ns = llabs(gap_ns) > MAX_CLOCK_GAP_NS ? (uint64_t)gap_ns : 0;
        sampler.has_offset = true;
    }
    return time->start + sampler.offset_ns;
}

/* A window's first sample has no known start, and is dropped. */
static void stage(size_t index, const struct kl_anchor *now, uint64_t cupti_ns)
{
    struct kl_cupti_sample_time time = {KL_CUPTI_HEAD(kl_cupti_sample_time, end),
                                        sampler.object,
                                        sampler.results.data,
                                        sampler.results.bytes,
                                        index,
                                        0,
                                        0};
    double percent[KL_PM_SAMPLE_SHARES];
    if (kl_profiler.sample_time(&time) != 0 || time.end - time.start > 10 * INTERVAL_NS ||
        kl_profiler_evaluate(sampler.host, &sampler.results, index, kl_pm_sample_metrics,
                             KL_PM_SAMPLE_SHARES, percent) != 0)
        return;
    double age_ns = (double)(int64_t)(cupti_ns - on_cuptis_clock(&time));
    struct kl_record record = {
        .kind = KL_PM_SAMPLE,
        .field_count = KL_PM_SAMPLE_FIELDS,
        .device = (uint8_t)sampler.device,
        .ticks = now->ticks,
        .field[KL_PM_SAMPLE_NS] = time.end - time.start,
        .field[KL_PM_SAMPLE_START] =
            now->ticks - (uint64_t)(int64_t)(age_ns / kl_ns_per_tick(&kl_clock_start, now)),
    };
    for (unsigned share = 0; share < KL_PM_SAMPLE_SHARES; share++)
        record.field[share] = percent[share] >= 0 && percent[share] < 200
                                  ? (uint64_t)(percent[share] * KL_WHOLE_SHARE / 100)
                                  : KL_UNKNOWN;
    kl_stage(KL_LOSS_CALLS, &record);
}

int kl_pm_sampler_drain(void)
{
    struct kl_image *results = &sampler.results;
    struct kl_cupti_sampling_decode decode = {KL_CUPTI_HEAD(kl_cupti_sampling_decode, overflowed),
                                              sampler.object,
                                              results->data,
                                              results->bytes,
                                              0,
                                              0};
    struct kl_cupti_contents contents = {KL_CUPTI_HEAD(kl_cupti_contents, completed),
                                         .image = results->data, .bytes = results->bytes};
    int result = kl_profiler.sampling_decode(&decode);
    result = result ? result : kl_profiler.sampling_contents(&contents);
    if (result != 0)
        return result;
    uint64_t cupti_ns = 0;
    kl_profiler.timestamp(&cupti_ns);
    struct kl_anchor now = kl_clock_anchor();
    for (size_t index = 0; index < contents.completed; index++)
        stage(index, &now, cupti_ns);
    return kl_profiler_clear(kl_profiler.sampling_clear, sampler.object, results);
}

void kl_pm_sampler_close(bool may_stage)
{
    if (!sampler.object)
        return;
    if (kl_profiler_call(kl_profiler.sampling_stop, sampler.object) == 0 && may_stage)
        kl_pm_sampler_drain();
    disable();
}
