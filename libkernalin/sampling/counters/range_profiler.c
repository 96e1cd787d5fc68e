#include "libkernalin/sampling/counters/range_profiler.h"

#include <math.h>

#include "libkernalin/sampling/counters/source_lines.h"

enum {
    /* With room for a second range, a launch that bypassed our hooks is detected, and not taken for
     * ours. */
    MOST_RANGES = 2
};

static struct {
    struct kl_chip chip;
    struct kl_image availability;
    struct kl_plan plan;
    void *host;

    void *object; /* NULL while closed */
    const struct kl_metric_group *group;
    struct kl_image results;
} profiler;

static int name_chip(unsigned device, const char **name)
{
    struct kl_cupti_chip chip = {KL_CUPTI_HEAD(kl_cupti_chip, name), .device = device};
    int result = kl_profiler.chip(&chip);
    *name = chip.name;
    return result || chip.name ? result : KL_CUPTI_NOT_SUPPORTED;
}

static int read_availability(const void *context)
{
    struct kl_cupti_availability asked = {KL_CUPTI_HEAD(kl_cupti_availability, image),
                                          .context = context};
    int result = kl_profiler.availability(&asked);
    if (result != 0)
        return result;
    if (!kl_image_resize(&profiler.availability, asked.bytes))
        return KL_PROFILER_NO_MEMORY;
    asked.image = profiler.availability.data;
    return kl_profiler.availability(&asked);
}

int kl_range_profiler_plan(const void *context, unsigned device)
{
    int result = name_chip(device, &profiler.chip.name);
    if (result == 0)
        result = read_availability(context);
    if (result != 0)
        return result;
    profiler.chip.purpose = KL_CUPTI_FOR_RANGES;
    profiler.chip.availability = profiler.availability.data;
    profiler.host = kl_profiler_open_host(&profiler.chip);
    if (profiler.host)
        kl_plan_groups(&profiler.chip, &profiler.plan);
    if (profiler.plan.count && profiler.plan.count < KL_MAX_GROUPS &&
        kl_source_lines_plan(profiler.chip.name))
        profiler.plan.group[profiler.plan.count++] =
            (struct kl_metric_group){.patches = true, .is_by_line = true};
    return profiler.plan.count ? 0 : KL_CUPTI_NOT_SUPPORTED;
}

const struct kl_plan *kl_range_profiler_groups(void)
{
    return &profiler.plan;
}

bool kl_range_profiler_suits(unsigned device)
{
    const char *name = NULL;
    return name_chip(device, &name) == 0 && strcmp(name, profiler.chip.name) == 0;
}

static int configure(void)
{
    const struct kl_metric_group *group = profiler.group;
    struct kl_cupti_range_size size = {KL_CUPTI_HEAD(kl_cupti_range_size, bytes),
                                       profiler.object,
                                       group->name,
                                       group->count,
                                       MOST_RANGES,
                                       MOST_RANGES,
                                       0};
    int result = kl_profiler.range_size(&size);
    if (result != 0)
        return result;
    if (!kl_image_resize(&profiler.results, size.bytes))
        return KL_PROFILER_NO_MEMORY;
    struct kl_cupti_range_config config = {
        KL_CUPTI_HEAD(kl_cupti_range_config, level),
        .object = profiler.object,
        .config_bytes = group->config.bytes,
        .config = group->config.data,
        .bytes = profiler.results.bytes,
        .image = profiler.results.data,
        .range = KL_CUPTI_AUTO_RANGE,
        .replay = KL_CUPTI_USER_REPLAY,
        .most_ranges = MOST_RANGES,
        .levels = 1,
        .first_level = 1,
        .level = 1,
    };
    result = kl_profiler_clear(kl_profiler.range_clear, profiler.object, &profiler.results);
    return result ? result : kl_profiler.range_configure(&config);
}

/* The profiler is enabled afresh: with only a new configuration, every call succeeds and every
 * value is NaN. */
static int select_group(const void *context, unsigned group)
{
    const struct kl_metric_group *wanted = &profiler.plan.group[group];
    if (profiler.object && profiler.group == wanted)
        return kl_profiler_clear(kl_profiler.range_clear, profiler.object, &profiler.results);
    kl_range_profiler_close();
    struct kl_cupti_enable enable = {KL_CUPTI_HEAD(kl_cupti_enable, object),
                                     .target = (uintptr_t)context};
    int result = kl_profiler.range_enable(&enable);
    if (result != 0)
        return result;
    profiler.object = enable.object;
    profiler.group = wanted;
    return configure();
}

int kl_range_profiler_begin(const void *context, unsigned group)
{
    int result = select_group(context, group);
    return result ? result : kl_profiler_call(kl_profiler.range_start, profiler.object);
}

int kl_range_profiler_end(double values[KL_MAX_GROUP_METRICS])
{
    const struct kl_metric_group *group = profiler.group;
    struct kl_cupti_range_stop stop = {KL_CUPTI_HEAD(kl_cupti_range_stop, is_complete),
                                       .object = profiler.object};
    struct kl_cupti_range_decode decode = {KL_CUPTI_HEAD(kl_cupti_range_decode, dropped),
                                           .object = profiler.object};
    struct kl_cupti_contents contents = {KL_CUPTI_HEAD(kl_cupti_contents, total),
                                         .image = profiler.results.data,
                                         .bytes = profiler.results.bytes};
    int result = kl_profiler.range_stop(&stop);
    result = result ? result : kl_profiler.range_decode(&decode);
    result = result ? result : kl_profiler.range_contents(&contents);
    if (result == 0 && (!stop.is_complete || decode.dropped || contents.total != 1))
        return KL_PROFILER_NO_VALUES;
    if (result == 0)
        result = kl_profiler_evaluate(profiler.host, &profiler.results, 0, group->name,
                                      group->count, values);
    for (size_t index = 0; result == 0 && index < group->count; index++)
        values[index] = kl_metric_value(group->name[index], values[index]);
    /* The first value is a time or a count of instructions, and so cannot be 0. */
    return result || (isfinite(values[0]) && values[0] > 0) ? result : KL_PROFILER_NO_VALUES;
}

void kl_range_profiler_close(void)
{
    if (profiler.object)
        kl_profiler_call(kl_profiler.range_disable, profiler.object);
    profiler.object = NULL;
}
