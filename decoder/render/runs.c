#include "decoder/render/runs.h"

#include <time.h>

#include "decoder/base/units.h"

enum {
    NAME_COLUMNS = 24
};

const char *kl_run_text(struct kl_arena *arena, const struct kl_listed_run *run)
{
    char when[40] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){(time_t)(run->start_ns / KL_SECOND)}, &parts))
        strftime(when, sizeof when, "%F %R UTC", &parts);
    return kl_format(arena, "%zu (%s%s%zu file%s, %s)", run->number,
                     run->job ? kl_clip(arena, run->job, NAME_COLUMNS) : "", run->job ? ", " : "",
                     run->processes, kl_plural(run->processes), when);
}
