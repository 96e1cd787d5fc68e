#include "decoder/cli/traces.h"

#include <dirent.h>
#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "decoder/base/units.h"
#include "decoder/cli/cli.h"
#include "decoder/cli/copies.h"
#include "decoder/cli/grouping.h"
#include "decoder/cli/when.h"
#include "decoder/model/stacks/binaries.h"
#include "decoder/read/foreign.h"
#include "decoder/render/safe_text.h"

enum {
    MAX_DEPTH = 32,
    MAX_NAMED_ENTRIES = 16,
};

const char *kl_trace_folder(void)
{
    const char *folder = getenv("KERNALIN_DIR");
    return folder && *folder ? folder : KL_DEFAULT_DIR;
}

void kl_traces_add(struct kl_traces *traces, const char *path)
{
    struct kl_trace_file *file = KL_PUSH(&traces->files);
    struct kl_header header;
    struct stat status;
    *file = (struct kl_trace_file){.path = path, .rank = -1};
    if (kl_trace_peek(path, &header)) {
        const struct kl_identity *identity = &header.identity;
        file->has_header = true;
        file->id =
            kl_hash_mix(kl_hash_mix(identity->file_id, identity->pid), identity->start.wall_ns);
        file->rank = identity->rank < 0 ? -1 : identity->rank;
        file->job = header.job;
        file->command = kl_hash_bytes(kl_hash_mix(identity->run_start << 22, identity->run_pid),
                                      identity->boot_id, sizeof identity->boot_id);
        file->run_pid = identity->run_pid;
        file->start_ns = identity->start.wall_ns;
        file->end_ns = kl_heartbeat(&header)->wall_ns;
    } else if (stat(path, &status) == 0) {
        file->start_ns =
            (uint64_t)status.st_mtim.tv_sec * KL_SECOND + (uint64_t)status.st_mtim.tv_nsec;
        file->end_ns = file->start_ns;
        file->is_regular = S_ISREG(status.st_mode);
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
static bool is_json_trace(const char *path)
{
    return (ends_with(path, ".json") || ends_with(path, ".json.gz")) && kl_holds_trace_events(path);
}

static int oldest_first(const void *left, const void *right)
{
    const struct kl_trace_file *one = left;
    const struct kl_trace_file *other = right;
    int order = KL_DESCENDING(other->start_ns, one->start_ns);
    return order ? order : strcmp(one->path, other->path);
}

void kl_traces_sort(struct kl_traces *traces, size_t first)
{
    if (traces->files.count > first)
        kl_sort(traces->files.item + first, traces->files.count - first, sizeof *traces->files.item,
                oldest_first);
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
            (has_known_ending(path) || is_json_trace(path) || kl_trace_peek(path, &header)))
            kl_traces_add(traces, path);
    }
    closedir(listing);
    kl_traces_sort(traces, first);
    kl_drop_copies(traces, first);
    return true;
}

bool kl_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool is_wanted(const char *wanted, const struct kl_listed_run *run, size_t count)
{
    char *end = NULL;
    if (!wanted)
        return run->number == count;
    return strcmp(wanted, KL_ALL_RUNS) == 0 || (run->job && strcmp(wanted, run->job) == 0) ||
           (strtoull(wanted, &end, 10) == run->number && !*end);
}

/* Of the files from `first` on. A job's name means the last of its attempts. */
static void keep_wanted_run(struct kl_traces *traces, const char *folder, size_t first)
{
    struct kl_trace_file *files = traces->files.item;
    size_t count = kl_group_runs(files + first, traces->files.count - first);
    bool wants_all = traces->wanted_run && strcmp(traces->wanted_run, KL_ALL_RUNS) == 0;
    bool is_found = false;
    for (size_t index = 0; index < count; index++)
        *KL_PUSH(&traces->runs) = (struct kl_listed_run){folder, .number = index + 1};
    struct kl_listed_run *runs = traces->runs.item + traces->runs.count - count;
    for (size_t index = first; index < traces->files.count; index++) {
        struct kl_listed_run *run = &runs[files[index].run];
        run->start_ns = run->processes++ ? run->start_ns : files[index].start_ns;
        if (!run->job && *files[index].job.name)
            run->job = kl_keep(&traces->arena, files[index].job.name);
    }
    for (size_t index = count; index-- && (wants_all || !is_found);)
        is_found |= runs[index].is_chosen = is_wanted(traces->wanted_run, &runs[index], count);
    size_t kept = first;
    for (size_t index = first; index < traces->files.count; index++) {
        if (runs[files[index].run].is_chosen)
            files[kept++] = files[index];
    }
    traces->files.count = kept;
    if (!is_found && !traces->descends)
        kl_complain("--run: %s has no run %s; give a number from 1 to %zu, a job's name, or all",
                    folder, traces->wanted_run, count);
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* Another profiler's folder may have its files some levels down. */
static bool complain_of_foreign_file(const char *folder)
{
    FTS *walk = fts_open((char *[]){(char *)folder, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    const FTSENT *entry = NULL;
    const char *named = NULL;
    for (unsigned seen = 0; walk && !named && seen < MAX_NAMED_ENTRIES && (entry = fts_read(walk));
         seen++)
        named = entry->fts_info == FTS_F ? kl_name_foreign_file(entry->fts_path) : NULL;
    if (named)
        kl_complain("no traces in %s. Its %s %s", folder, entry->fts_name, named);
    if (walk)
        fts_close(walk);
    return named != NULL;
}

/* Links are not followed, so that none can lead round in a circle. */
static void add_folder(struct kl_traces *traces, const char *folder, unsigned depth)
{
    size_t before = traces->files.count;
    size_t runs_before = traces->runs.count;
    struct dirent **entries = NULL;
    bool listed = kl_traces_list(traces, folder);
    int cause = errno;
    if (traces->files.count > before)
        keep_wanted_run(traces, folder, before);
    int count = traces->descends && depth < MAX_DEPTH
                    ? scandir(folder, &entries, is_visible, alphasort)
                    : 0;
    for (int index = 0; index < count; index++) {
        struct stat status;
        const char *path = kl_format(&traces->arena, "%s/%s", folder, entries[index]->d_name);
        if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
            add_folder(traces, path, depth + 1);
        free(entries[index]);
    }
    free((void *)entries);
    if (!listed && cause != ENOENT)
        kl_complain("%s: cannot be listed (%s)", folder, strerror(cause));
    else if (!depth && traces->runs.count == runs_before && !complain_of_foreign_file(folder))
        kl_complain(
            "no traces in %s%s; record a job that uses CUDA with `kernalin run -- COMMAND`, "
            "or name the folder that KERNALIN_DIR was set to",
            folder, listed ? "" : ", which does not exist");
}

static void note_typed(struct kl_traces *traces, const char *option, const char *word)
{
    traces->typed = kl_format(&traces->arena, "%s%s %s", traces->typed ? traces->typed : "", option,
                              kl_shell_word(&traces->arena, word));
}

void kl_traces_find(struct kl_traces *traces, int count, char **paths)
{
    traces->typed = traces->typed ? traces->typed : "";
    for (int index = 0; index < count; index++) {
        note_typed(traces, "", paths[index]);
        if (kl_is_folder(paths[index]))
            add_folder(traces, paths[index], 0);
        else
            kl_traces_add(traces, paths[index]);
    }
    if (!count)
        add_folder(traces, kl_trace_folder(), 0);
    if (count > 1 || traces->descends)
        kl_drop_copies(traces, 0);
}

bool kl_traces_choose(struct kl_traces *traces, int option, const char *value)
{
    static const char letters[] = "RSFTY";
    static const char *const names[] = {" --run", " --steps", " --from", " --to", " --symbols"};
    struct kl_window *window = &traces->window;
    if (!option || !strchr(letters, option))
        return true;
    note_typed(traces, names[strchr(letters, option) - letters], value);
    traces->wanted_run = option == 'R' ? value : traces->wanted_run;
    if ((option == 'S' && !kl_read_steps(value, window)) ||
        (option == 'F' && !kl_read_time("--from", value, &window->from_ns)) ||
        (option == 'T' && !kl_read_time("--to", value, &window->to_ns)))
        return false;
    if (option == 'Y' && !kl_add_symbol_folder(value)) {
        kl_complain("--symbols: %s cannot be listed (%s); give the folder with the job's binaries",
                    value, strerror(errno));
        return false;
    }
    if ((option == 'T' || window->to_ns) && window->to_ns <= window->from_ns) {
        kl_complain("--to must be later than the start, and than --from");
        return false;
    }
    return true;
}

void kl_traces_free(struct kl_traces *traces)
{
    free(traces->files.item);
    free(traces->runs.item);
    kl_arena_free(&traces->arena);
}
