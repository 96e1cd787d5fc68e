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

struct census {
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

static bool add_dead(struct census *census, const char *name, const struct stat *status)
{
    if (census->count == census->capacity) {
        size_t capacity = 2 * census->capacity + 64;
        struct dead_trace *longer = realloc(census->dead, capacity * sizeof *longer);
        if (!longer)
            return false;
        census->dead = longer;
        census->capacity = capacity;
    }
    struct dead_trace *dead = &census->dead[census->count++];
    *dead = (struct dead_trace){.changed = status->st_mtim, .bytes = (uint64_t)status->st_size};
    memcpy(dead->name, name, strnlen(name, NAME_MAX));
    census->dead_bytes += dead->bytes;
    return true;
}

/* Only a file of our own that begins as a trace does is ever deleted. Where locks do not work, all
 * count as live. */
static void count_file(struct census *census, int folder, const char *name)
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
        census->live_bytes += identity.cap_bytes < INT64_MAX >> 16 ? identity.cap_bytes : 0;
    else if (!is_trace || status.st_uid != geteuid() || !add_dead(census, name, &status))
        census->live_bytes += (uint64_t)status.st_size;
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
    struct census census = {0};
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    for (const struct dirent *entry = NULL; (entry = readdir(listing));) {
        if (is_named_as_trace(entry->d_name))
            count_file(&census, dirfd(listing), entry->d_name);
    }
    bool can_fit = census.live_bytes <= cap_bytes;
    if (census.count)
        qsort(census.dead, census.count, sizeof *census.dead, oldest_first);
    for (size_t index = 0;
         can_fit && index < census.count && census.live_bytes + census.dead_bytes > cap_bytes;
         index++) {
        unlinkat(dirfd(listing), census.dead[index].name, 0);
        census.dead_bytes -= census.dead[index].bytes;
    }
    closedir(listing);
    free(census.dead);
    return can_fit;
}
