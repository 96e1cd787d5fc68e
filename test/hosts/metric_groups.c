/* usage: metric_groups LIBCUPTI CHIP
 * Prints the groups that the recorder would count on that chip, and then its PM sampling group: one
 * a line, as metric names. */
#include <dlfcn.h>
#include <stdio.h>

#include "libkernalin/sampling/counters/metric_groups.h"
#include "libkernalin/sampling/counters/pm_sampler.h"

static void print(const char *const *names, size_t count)
{
    for (size_t index = 0; index < count; index++)
        printf("%s%c", names[index], index + 1 < count ? ' ' : '\n');
}

int main(int count, char **arguments)
{
    static struct kl_plan plan;
    void *library = count == 3 ? dlopen(arguments[1], RTLD_LAZY) : NULL;
    if (!library || !kl_profiler_load(library))
        return 2;
    kl_plan_groups(&(struct kl_chip){KL_CUPTI_FOR_RANGES, arguments[2], NULL}, &plan);
    for (size_t group = 0; group < plan.count; group++)
        print(plan.group[group].name, plan.group[group].count);
    print(kl_pm_sample_metrics, KL_PM_SAMPLE_SHARES);
    return 0;
}
