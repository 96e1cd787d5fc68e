#include "libkernalin/ring/host_memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libkernalin/clock.h"
#include "libkernalin/format/process.h"
#include "libkernalin/host.h"
#include "libkernalin/ring/file.h"

enum source {
    MACHINE,
    PROCESS,
    CGROUP,
    SOURCES,
};

enum {
    TEXT_BYTES = 4096,
    KIB = 1024,
};

/* Version 1 of cgroups, then version 2. */
static const struct cgroup_files {
    const char *line; /* of /proc/self/cgroup, up to the path */
    const char *root;
    const char *limit;
    const char *unreclaimable[2]; /* in memory.stat */
} versions[] = {
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", {"total_rss ", "total_shmem "}},
    {"0::", "/sys/fs/cgroup", "memory.max", {"anon ", "shmem "}},
};

/* The files stay open: opening one takes a low descriptor for a moment. */
static struct {
    bool has_looked;
    unsigned updates;
    const struct cgroup_files *version;
    uint64_t cgroup_limit_bytes;
    struct held_file {
        int fd; /* 0 if there is none */
        struct stat opened;
    } file[SOURCES];
} host;

void kl_host_memory_open(void)
{
    memset(&host, 0, sizeof host);
}

static void hold(enum source source, const char *path)
{
    int fd = kl_open_high(path, O_RDONLY);
    if (fd > 0 && fstat(fd, &host.file[source].opened) == 0)
        host.file[source].fd = fd;
}

static bool is_held(const struct held_file *file)
{
    return file->fd && kl_is_descriptor_of(file->fd, &file->opened);
}

void kl_host_memory_forget(void)
{
    for (unsigned source = 0; source < SOURCES; source++) {
        if (is_held(&host.file[source]))
            close(host.file[source].fd);
        host.file[source].fd = 0;
    }
}

/* A scheduler puts the limit on an ancestor, and in a container only the root is mounted. */
static void hold_tightest_cgroup(const struct cgroup_files *version, char *path)
{
    char file[PATH_MAX];
    char tightest[PATH_MAX] = "";
    for (char *slash = path + strlen(path); slash; slash = strrchr(path, '/')) {
        char text[32];
        *slash = '\0';
        snprintf(file, sizeof file, "%s%.2048s/%s", version->root, path, version->limit);
        kl_read_text(file, text, sizeof text);
        uint64_t limit_bytes = strtoull(text, NULL, 10);
        if (!limit_bytes || limit_bytes >= host.cgroup_limit_bytes)
            continue;
        host.cgroup_limit_bytes = limit_bytes;
        snprintf(tightest, sizeof tightest, "%s%.2048s/memory.stat", version->root, path);
    }
    host.version = version;
    if (*tightest)
        hold(CGROUP, tightest);
}

static void find_files(void)
{
    char text[TEXT_BYTES];
    host.has_looked = true;
    host.version = NULL;
    host.cgroup_limit_bytes = 1ULL << 60; /* version 1 gives more than this for no limit */
    hold(MACHINE, "/proc/meminfo");
    hold(PROCESS, "/proc/self/statm");
    kl_read_text("/proc/self/cgroup", text, sizeof text);
    for (size_t index = 0; index < sizeof versions / sizeof *versions && !host.version; index++) {
        char *path = strstr(text, versions[index].line);
        if (!path)
            continue;
        path += strlen(versions[index].line);
        path[strcspn(path, "\n")] = '\0';
        hold_tightest_cgroup(&versions[index], path);
    }
}

static bool read_source(enum source source, char text[TEXT_BYTES])
{
    const struct held_file *file = &host.file[source];
    ssize_t count = is_held(file) ? pread(file->fd, text, TEXT_BYTES - 1, 0) : 0;
    text[count > 0 ? count : 0] = '\0';
    return count > 0;
}

/* The number on the line that starts with `key`, or 0. */
static uint64_t number_after(const char *text, const char *key)
{
    for (const char *at = text; (at = strstr(at, key)); at++) {
        if (at == text || at[-1] == '\n')
            return strtoull(at + strlen(key), NULL, 10);
    }
    return 0;
}

void kl_host_memory_update(void)
{
    char text[TEXT_BYTES];
    struct kl_host_memory now = {.ticks = kl_ticks()};
    if (!host.has_looked || (host.file[MACHINE].fd && !is_held(&host.file[MACHINE]))) {
        kl_host_memory_forget();
        find_files();
    }
    if (!read_source(MACHINE, text) || !strstr(text, "MemAvailable:"))
        return;
    now.limit_bytes = KIB * (number_after(text, "MemTotal:") + number_after(text, "SwapTotal:"));
    now.used_bytes = now.limit_bytes -
                     KIB * (number_after(text, "MemAvailable:") + number_after(text, "SwapFree:"));
    if (read_source(CGROUP, text)) {
        uint64_t used_bytes = number_after(text, host.version->unreclaimable[0]) +
                              number_after(text, host.version->unreclaimable[1]);
        now.is_of_cgroup = host.cgroup_limit_bytes + now.used_bytes < now.limit_bytes + used_bytes;
        now.used_bytes = now.is_of_cgroup ? used_bytes : now.used_bytes;
        now.limit_bytes = now.is_of_cgroup ? host.cgroup_limit_bytes : now.limit_bytes;
    }
    if (read_source(PROCESS, text))
        now.resident_bytes =
            strtoull(text + strcspn(text, " "), NULL, 10) * (uint64_t)getpagesize();
    now.checksum = KL_CHECKSUM(&now);
    kl_file.status->host_memory[host.updates++ % 2] = now;
}
