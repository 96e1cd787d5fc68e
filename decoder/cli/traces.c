#include "decoder/cli/traces.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "decoder/base/units.h"
#include "decoder/cli/cli.h"
#include "decoder/read/chrome.h"
#include "decoder/read/trace.h"

const char *kl_trace_folder(void)
{
    const char *folder = getenv("KERNALIN_DIR");
    return folder && *folder ? folder : KL_DEFAULT_DIR;
}

static void add_file(struct kl_traces *traces, const char *path)
{
    struct kl_trace_file *file = KL_PUSH(&traces->files);
    struct kl_header header;
    struct stat status;
    *file = (struct kl_trace_file){.path = path};
    if (kl_trace_peek(path, &header)) {
        const struct kl_identity *identity = &header.identity;
        file->run = kl_hash_bytes(kl_hash_mix(identity->run_start << 22, identity->run_pid),
                                  identity->boot_id, sizeof identity->boot_id);
        file->run_pid = identity->run_pid;
        file->start_ns = identity->start.wall_ns;
        file->end_ns = kl_heartbeat(&header)->wall_ns;
    } else if (stat(path, &status) == 0) {
        file->start_ns =
            (uint64_t)status.st_mtim.tv_sec * KL_SECOND + (uint64_t)status.st_mtim.tv_nsec;
        file->end_ns = file->start_ns;
    }
}

static bool ends_with(const char *text, const char *end)
{
    size_t length = strlen(text);
    return length > strlen(end) && strcmp(text + length - strlen(end), end) == 0;
}

static bool has_known_ending(const char *path)
{
    static const char *const endings[] = {
        KL_FILE_SUFFIX, (KL_FILE_SUFFIX ".gz"), ".pickle", ".pickle.gz", ".pkl", ".pkl.gz"};
    for (size_t index = 0; index < KL_COUNT(endings); index++) {
        if (ends_with(path, endings[index]))
            return true;
    }
    return false;
}

/* A folder of results has other JSON too. */
static bool is_profile(const char *path)
{
    return (ends_with(path, ".json") || ends_with(path, ".json.gz")) && kl_chrome_peek(path);
}

static int oldest_first(const void *left, const void *right)
{
    const struct kl_trace_file *one = left;
    const struct kl_trace_file *other = right;
    int order = KL_DESCENDING(other->start_ns, one->start_ns);
    return order ? order : strcmp(one->path, other->path);
}

bool kl_traces_list(struct kl_traces *traces, const char *folder)
{
    DIR *listing = opendir(folder);
    size_t first = traces->files.count;
    if (!listing)
        return false;
    for (const struct dirent *entry = NULL; (entry = readdir(listing));) {
        const char *path = kl_format(&traces->arena, "%s%s%s", folder,
                                     ends_with(folder, "/") ? "" : "/", entry->d_name);
        struct kl_header header;
        struct stat status;
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
            (has_known_ending(path) || is_profile(path) || kl_trace_peek(path, &header)))
            add_file(traces, path);
    }
    closedir(listing);
    if (traces->files.count > first)
        kl_sort(traces->files.item + first, traces->files.count - first, sizeof *traces->files.item,
                oldest_first);
    return true;
}

static void add_folder(struct kl_traces *traces, const char *folder)
{
    size_t before = traces->files.count;
    bool listed = kl_traces_list(traces, folder);
    if (traces->files.count > before)
        return;
    if (!listed && errno != ENOENT)
        kl_complain("%s: cannot be listed (%s)", folder, strerror(errno));
    else
        kl_complain(
            "no traces in %s%s; record a job that uses CUDA with `kernalin run -- COMMAND`, "
            "or name the folder that KERNALIN_DIR was set to",
            folder, listed ? "" : ", which does not exist");
}

/* The last process to start, those of the same command, and any that ran while it did: ranks on
 * other hosts have other commands. */
static void keep_newest_run(struct kl_traces *traces)
{
    struct kl_trace_file newest = traces->files.item[traces->files.count - 1];
    size_t kept = 0;
    for (size_t index = 0; index < traces->files.count; index++) {
        const struct kl_trace_file *file = &traces->files.item[index];
        if ((file->run && file->run == newest.run) || file->end_ns >= newest.start_ns ||
            file->path == newest.path)
            traces->files.item[kept++] = *file;
    }
    traces->older_count = traces->files.count - kept;
    traces->files.count = kept;
}

bool kl_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

void kl_traces_find(struct kl_traces *traces, int count, char **paths)
{
    for (int index = 0; index < count; index++) {
        if (kl_is_folder(paths[index]))
            add_folder(traces, paths[index]);
        else
            add_file(traces, paths[index]);
    }
    if (count)
        return;
    add_folder(traces, kl_trace_folder());
    if (traces->files.count)
        keep_newest_run(traces);
}

void kl_traces_free(struct kl_traces *traces)
{
    free(traces->files.item);
    kl_arena_free(&traces->arena);
}
