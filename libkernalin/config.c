#include "libkernalin/config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "libkernalin/clock.h"
#include "libkernalin/format/file.h"
#include "libkernalin/format/setting.h"
#include "libkernalin/host.h"

#define WHOLE_PERCENT 100.0

static char start_folder[PATH_MAX];

void kl_config_note_start_folder(void)
{
    if (!start_folder[0] && !getcwd(start_folder, sizeof start_folder))
        strcpy(start_folder, ".");
}

static const char *setting(const char *name)
{
    const char *value = secure_getenv(name);
    return kl_setting_is(value, "") ? NULL : value;
}

/* Whether a setting with two values has the one that is not the default. */
static bool is_switched(const char *name, const char *usual, const char *other)
{
    const char *value = setting(name);
    if (!value || kl_setting_is(value, usual))
        return false;
    if (kl_setting_is(value, other))
        return true;
    kl_say("%s=%s is neither %s nor %s; using %s", name, value, usual, other, usual);
    return false;
}

/* The index of one of three values. The first is the default. */
static unsigned choice(const char *name, const char *const values[3])
{
    const char *value = setting(name);
    for (unsigned index = 0; value && index < 3; index++) {
        if (kl_setting_is(value, values[index]))
            return index;
    }
    if (value)
        kl_say("%s=%s is none of %s, %s and %s; using %s", name, value, values[0], values[1],
               values[2], values[0]);
    return 0;
}

/* Parsed by hand, since strtod follows the host's locale. */
static double read_number(const char *name, double usual, double most)
{
    const char *text = setting(name);
    if (!text)
        return usual;
    const char *at = kl_skip_padding(text);
    double number = 0;
    for (; *at >= '0' && *at <= '9'; at++)
        number = 10 * number + (*at - '0');
    at += *at == '.';
    for (uint64_t part = 10; *at >= '0' && *at <= '9' && part < KL_SECOND; part *= 10)
        number += (double)(*at++ - '0') / (double)part;
    at += most == WHOLE_PERCENT && *at == '%';
    if (!*kl_skip_padding(at) && number > 0 && number <= most)
        return number;
    kl_say("%s=%s is not a number above 0 and up to %.0f; ignoring it", name, text, most);
    return usual;
}

static uint64_t read_cap(void)
{
    const char *text = setting("KERNALIN_RING_SIZE");
    uint64_t bytes = KL_DEFAULT_CAP_BYTES;
    if (text && !kl_parse_size(text, &bytes))
        kl_say("KERNALIN_RING_SIZE=%s is not a size such as 64M or 1GiB; using 64M", text);
    if (bytes >= KL_LEAST_CAP_BYTES)
        return bytes;
    kl_say("KERNALIN_RING_SIZE=%s is below the smallest size, 4M (4 MiB); using 4M", text);
    return KL_LEAST_CAP_BYTES;
}

static uint64_t read_folder_cap(void)
{
    const char *text = setting("KERNALIN_DIR_SIZE");
    uint64_t bytes = 0;
    if (text && (!kl_parse_size(text, &bytes) || !bytes))
        kl_say("KERNALIN_DIR_SIZE=%s is not a size such as 2G; the folder has no cap", text);
    return bytes;
}

static double read_budget(enum kl_mode mode)
{
    double percent = read_number("KERNALIN_BUDGET", 0, WHOLE_PERCENT);
    if (percent <= 0 || mode == KL_MODE_FLIGHT)
        return percent / WHOLE_PERCENT;
    kl_say("KERNALIN_BUDGET is for flight mode, since the others need every call; ignoring it");
    return 0;
}

/* With blocking launches a mark on each costs next to nothing. In counters mode a mark would lie
 * inside a measured range. */
static enum kl_progress_marks read_progress_marks(enum kl_mode mode)
{
    const char *blocking = setting("CUDA_LAUNCH_BLOCKING");
    enum kl_progress_marks marks =
        choice("KERNALIN_PROGRESS_MARKS", (const char *[]){"sparse", "all", "off"});
    if (marks != KL_MARKS_SPARSE)
        return marks;
    if (mode == KL_MODE_COUNTERS)
        return KL_MARKS_OFF;
    return blocking && strcmp(blocking, "1") == 0 ? KL_MARKS_ALL : marks;
}

/* Writing past RLIMIT_FSIZE would kill the host process with SIGXFSZ. */
static bool fit_file_size_limit(uint64_t *cap_bytes)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < *cap_bytes)
        *cap_bytes = limit.rlim_cur;
    if (*cap_bytes >= KL_LEAST_CAP_BYTES)
        return true;
    kl_say("not recording: the file size limit is under 4 MiB; raise it with ulimit -f");
    return false;
}

static bool read_folder(char *folder, size_t capacity)
{
    const char *given = secure_getenv("KERNALIN_DIR");
    if (!given || !*given)
        given = KL_DEFAULT_DIR;
    kl_config_note_start_folder();
    int length = given[0] == '/' ? snprintf(folder, capacity, "%s", given)
                                 : snprintf(folder, capacity, "%s/%s", start_folder, given);
    if ((size_t)length + NAME_MAX < capacity)
        return true;
    kl_say("not recording: the trace folder's path is too long; set KERNALIN_DIR to a shorter one");
    return false;
}

bool kl_config_is_disabled(void)
{
    static const char *const false_values[] = {"0", "false", "no", "off"};
    const char *value = setting("KERNALIN_DISABLE");
    for (size_t index = 0; value && index < sizeof false_values / sizeof *false_values; index++)
        value = kl_setting_is(value, false_values[index]) ? NULL : value;
    return value != NULL;
}

bool kl_config_read(struct kl_config *config)
{
    config->folder_cap_bytes = read_folder_cap();
    config->mode = choice("KERNALIN_MODE", (const char *[]){"flight", "timeline", "counters"});
    config->budget_share = read_budget(config->mode);
    config->progress_marks = read_progress_marks(config->mode);
    config->pm_sampling =
        choice("KERNALIN_PM_SAMPLING", (const char *[]){"windows", "always", "off"});
    config->shapes = choice("KERNALIN_SHAPES", (const char *[]){"auto", "on", "off"});
    config->counter_budget_ns =
        (uint64_t)(read_number("KERNALIN_COUNTER_SECONDS", 20, 3600) * KL_SECOND);
    config->without_timing = is_switched("KERNALIN_TIMING", "on", "off");
    (void)is_switched("KERNALIN_NVTX", "on", "off");          /* ranges.c has read this earlier */
    (void)is_switched("KERNALIN_CLOCK", "auto", "monotonic"); /* clock.c has read this earlier */
    config->stage_in_memory = is_switched("KERNALIN_STAGING", "auto", "memory");
    config->without_nvml = is_switched("KERNALIN_NVML", "on", "off");
    config->without_stack_samples = kl_setting_is(setting("KERNALIN_STACK_SAMPLES"), "0") ||
                                    is_switched("KERNALIN_STACK_SAMPLES", "on", "off");
    config->cap_bytes = read_cap();
    return fit_file_size_limit(&config->cap_bytes) &&
           read_folder(config->folder, sizeof config->folder);
}
