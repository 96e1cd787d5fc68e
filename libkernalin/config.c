#include "libkernalin/config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "libkernalin/format/file.h"
#include "libkernalin/format/size.h"
#include "libkernalin/host.h"

static char start_folder[PATH_MAX];

void kl_config_note_start_folder(void)
{
    if (!start_folder[0] && !getcwd(start_folder, sizeof start_folder))
        strcpy(start_folder, ".");
}

static const char *setting(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* Whether a setting with two values has the one that is not the default. */
static bool is_switched(const char *name, const char *usual, const char *other)
{
    const char *value = setting(name);
    if (!value || strcmp(value, usual) == 0)
        return false;
    if (strcmp(value, other) == 0)
        return true;
    kl_say("%s=%s is neither %s nor %s; using %s", name, value, usual, other, usual);
    return false;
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

/* Passing the limit would kill the host with SIGXFSZ. */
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
    const char *given = setting("KERNALIN_DIR");
    if (!given)
        given = KL_DEFAULT_DIR;
    kl_config_note_start_folder();
    int length = given[0] == '/' ? snprintf(folder, capacity, "%s", given)
                                 : snprintf(folder, capacity, "%s/%s", start_folder, given);
    if ((size_t)length + NAME_MAX < capacity)
        return true;
    kl_say("not recording: the trace folder's path is too long; set KERNALIN_DIR to a shorter one");
    return false;
}

bool kl_config_read(struct kl_config *config)
{
    config->wants_timeline = is_switched("KERNALIN_MODE", "flight", "timeline");
    config->without_timing = is_switched("KERNALIN_TIMING", "on", "off");
    (void)is_switched("KERNALIN_NVTX", "on", "off");          /* NVTX asks for it earlier */
    (void)is_switched("KERNALIN_CLOCK", "auto", "monotonic"); /* the clock reads it earlier */
    config->stage_in_memory = is_switched("KERNALIN_STAGING", "auto", "memory");
    config->without_nvml = is_switched("KERNALIN_NVML", "on", "off");
    config->cap_bytes = read_cap();
    return fit_file_size_limit(&config->cap_bytes) &&
           read_folder(config->folder, sizeof config->folder);
}
