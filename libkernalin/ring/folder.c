#include "libkernalin/ring/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libkernalin/format/file.h"

struct dead_trace {
    struct timespec changed;
    uint64_t bytes;
    char name[NAME_MAX + 1];
};

struct folder_usage {
    uint64_t live_bytes;
    uint64_t dead_bytes;
    size_t count;
    size_t capacity;
    struct dead_trace *dead;
};

static bool is_named_as_trace(const char *name)
{
    const char *suffix = strrchr(name, '.');
    return suffix && strcmp(suffix, KL_FILE_SUFFIX) == 0;
}

static bool add_dead(struct folder_usage *folder_usage, const char *name, const struct stat *status)
{
    if (folder_usage->count == folder_usage->capacity) {
        size_t capacity = 2 * folder_usage->capacity + 64;
        struct dead_trace *longer = realloc(folder_usage->dead, capacity * sizeof *longer);
        if (!longer)
            return false;
        folder_usage->dead = longer;
        folder_usage->capacity = capacity;
    }
    struct dead_trace *dead = &folder_usage->dead[folder_usage->count++];
    *dead = (struct dead_trace){.changed = status->st_mtim, .bytes = (uint64_t)status->st_size};
    memcpy(dead->name, name, strnlen(name, NAME_MAX));
    folder_usage->dead_bytes += dead->bytes;
    return true;
}

/* Only a file that this user owns and that begins like a trace is ever deleted. Where locks do not
 * work, all traces count as live. */
static void count_file(struct folder_usage *folder_usage, int folder, const char *name)
{
    struct stat status;
    struct kl_identity identity;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode))
        return;
    int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    bool is_trace = fd >= 0 && pread(fd, &identity, sizeof identity, 0) == sizeof identity &&
                    memcmp(identity.magic, KL_FILE_MAGIC, sizeof identity.magic) == 0;
    bool is_live = is_trace && flock(fd, LOCK_SH | LOCK_NB) != 0;
    if (fd >= 0)
        close(fd);
    if (is_live)
        folder_usage->live_bytes += identity.cap_bytes < INT64_MAX >> 16 ? identity.cap_bytes : 0;
    else if (!is_trace || status.st_uid != geteuid() || !add_dead(folder_usage, name, &status))
        folder_usage->live_bytes += (uint64_t)status.st_size;
}

static int oldest_first(const void *left, const void *right)
{
    const struct timespec *one = &((const struct dead_trace *)left)->changed;
    const struct timespec *other = &((const struct dead_trace *)right)->changed;
    if (one->tv_sec != other->tv_sec)
        return one->tv_sec < other->tv_sec ? -1 : 1;
    return (one->tv_nsec > other->tv_nsec) - (one->tv_nsec < other->tv_nsec);
}

bool kl_folder_trim(const char *folder, uint64_t cap_bytes)
{
    struct folder_usage folder_usage = {0};
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    for (const struct dirent *entry = NULL; (entry = readdir(listing));) {
        if (is_named_as_trace(entry->d_name))
            count_file(&folder_usage, dirfd(listing), entry->d_name);
    }
    bool can_fit = folder_usage.live_bytes <= cap_bytes;
    if (folder_usage.count)
        qsort(folder_usage.dead, folder_usage.count, sizeof *folder_usage.dead, oldest_first);
    for (size_t index = 0; can_fit && index < folder_usage.count &&
                           folder_usage.live_bytes + folder_usage.dead_bytes > cap_bytes;
         index++) {
        unlinkat(dirfd(listing), folder_usage.dead[index].name, 0);
        folder_usage.dead_bytes -= folder_usage.dead[index].bytes;
    }
    closedir(listing);
    free(folder_usage.dead);
    return can_fit;
}
