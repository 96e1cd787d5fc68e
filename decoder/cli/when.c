#include "decoder/cli/when.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "decoder/cli/cli.h"

#define MAX_NS 0x1p58

static bool read_step(const char *text, struct kl_when *when)
{
    char *end = NULL;
    if (strncasecmp(text, "step", 4) == 0)
        text += 4 + strspn(text + 4, ":= ");
    *when = (struct kl_when){KL_WHEN_STEP, .step = strtoull(text, &end, 10)};
    return isdigit((unsigned char)*text) && !*end;
}

static bool read_time(const char *text, struct kl_when *when)
{
    static const struct {
        const char *name;
        double ns;
    } units[] = {{"ns", 1},
                 {"us", KL_US},
                 {"ms", KL_MS},
                 {"s", KL_SECOND},
                 {"m", 60 * KL_SECOND},
                 {"min", 60 * KL_SECOND},
                 {"h", 3600 * KL_SECOND}};
    char *end = NULL;
    double count = strtod(text, &end);
    for (size_t index = 0; index < KL_COUNT(units) && end > text; index++) {
        double ns = count * units[index].ns;
        if (strcmp(end + strspn(end, " "), units[index].name) == 0 && ns >= 0 && ns < MAX_NS) {
            *when = (struct kl_when){KL_WHEN_TIME, .ns = (int64_t)ns};
            return true;
        }
    }
    return false;
}

bool kl_read_when(const char *text, struct kl_when *when)
{
    static const char *const words[] = {[KL_WHEN_PEAK] = "peak", "oom", "end"};
    for (unsigned kind = KL_WHEN_PEAK; kind < KL_COUNT(words); kind++) {
        *when = (struct kl_when){.kind = kind};
        if (strcasecmp(text, words[kind]) == 0)
            return true;
    }
    if (read_step(text, when) || read_time(text, when))
        return true;
    kl_complain(
        "--at takes peak, oom, end, a step such as step:100, or a time such as 12.5s; not %s",
        *text ? text : "nothing");
    return false;
}

bool kl_read_time(const char *option, const char *text, int64_t *ns)
{
    struct kl_when when = {0};
    bool is_valid = read_time(text, &when) || strcmp(text, "0") == 0;
    if (!is_valid)
        kl_complain("%s takes a time with its unit, such as 90s or 2.5min; not %s", option,
                    *text ? text : "nothing");
    *ns = when.ns;
    return is_valid;
}

bool kl_read_steps(const char *text, struct kl_window *window)
{
    char *end = (char *)text;
    bool has_first = isdigit((unsigned char)*text);
    bool is_valid = has_first;
    window->first_step = window->last_step = has_first ? strtoull(text, &end, 10) : 1;
    if (*end == '-' || *end == ':') {
        bool has_last = isdigit((unsigned char)*++end);
        window->last_step = has_last ? strtoull(end, &end, 10) : 0;
        is_valid = has_last ? window->last_step >= window->first_step : has_first;
    }
    if (is_valid && !*end && window->first_step)
        return true;
    kl_complain("--steps takes steps from 1 on, such as 100-200, 100- or 7; not %s",
                *text ? text : "nothing");
    return false;
}

static void explain_absence(const struct kl_summary *process, struct kl_when when)
{
    bool in_steps = when.step >= process->steps.first && when.step <= process->steps.last;
    bool in_time = when.ns >= process->run.first_ns && when.ns <= process->run.last_ns;
    if (!kl_provides(&process->source, KL_ALLOCATOR_EVENTS))
        kl_complain("--at: %s is a %s, which shows no memory; leave --at out", process->path,
                    process->source.name);
    else if (when.kind == KL_WHEN_STEP && !process->steps.last)
        kl_complain("--at: %s shows no optimizer steps; give a time, or peak", process->path);
    else if (when.kind == KL_WHEN_STEP && !in_steps)
        kl_complain("--at: %s holds steps %llu to %llu; give one of those", process->path,
                    (unsigned long long)process->steps.first,
                    (unsigned long long)process->steps.last);
    else if (when.kind == KL_WHEN_TIME && !kl_provides(&process->source, KL_TIMES))
        kl_complain("--at: %s has no times; give peak or end", process->path);
    else if (when.kind == KL_WHEN_TIME && !in_time)
        kl_complain("--at: %s holds the time from %.3fs to %.3fs; give one in between, or end",
                    process->path, (double)process->run.first_ns / KL_SECOND,
                    (double)process->run.last_ns / KL_SECOND);
    else if (when.kind == KL_WHEN_OOM && !process->coverage.lost_events &&
             !process->coverage.unreadable_chunks)
        kl_complain("--at: %s shows no failed allocation; try peak", process->path);
    else
        kl_complain("--at: %s does not show the memory at that moment; try %s", process->path,
                    when.kind == KL_WHEN_PEAK ? "end" : "peak");
}

bool kl_has_moment(const struct kl_report *report)
{
    for (size_t index = 0; index < report->processes.count; index++) {
        const struct kl_summary *process = &report->processes.item[index];
        for (size_t device = 0; device < process->device_count; device++) {
            if (process->device[device].memory.breakdown)
                return true;
        }
    }
    if (report->when.kind != KL_WHEN_IT_MATTERS)
        explain_absence(report->processes.item, report->when);
    return report->when.kind == KL_WHEN_IT_MATTERS;
}
