#include "decoder/cli/output.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "decoder/cli/cli.h"

enum {
    MAX_OPEN_OUTPUTS = 32
};

/* The files that are being written, for a signal or an early exit to remove. */
static const char *_Atomic unfinished[MAX_OPEN_OUTPUTS];

static void remove_unfinished(void)
{
    for (size_t index = 0; index < KL_COUNT(unfinished); index++) {
        const char *path = unfinished[index];
        if (path)
            unlink(path);
    }
}

static void remove_and_die(int number)
{
    remove_unfinished();
    signal(number, SIG_DFL);
    raise(number);
}

static void catch_endings(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXCPU, SIGXFSZ};
    static bool are_caught;
    for (size_t index = 0; !are_caught && index < KL_COUNT(numbers); index++) {
        struct sigaction now;
        if (sigaction(numbers[index], NULL, &now) == 0 && now.sa_handler == SIG_DFL)
            signal(numbers[index], remove_and_die);
    }
    are_caught = are_caught || atexit(remove_unfinished) == 0;
}

static void replace_unfinished(const char *old, const char *path)
{
    for (size_t index = 0; index < KL_COUNT(unfinished); index++) {
        if (unfinished[index] == old) {
            unfinished[index] = path;
            return;
        }
    }
}

static bool would_destroy(const char *target, const struct kl_traces *inputs)
{
    struct stat ours;
    struct stat theirs;
    struct kl_header header;
    if (stat(target, &ours) != 0 || !S_ISREG(ours.st_mode))
        return false;
    for (size_t index = 0; index < inputs->files.count && !inputs->descends; index++) {
        if (stat(inputs->files.item[index].path, &theirs) == 0 && ours.st_dev == theirs.st_dev &&
            ours.st_ino == theirs.st_ino)
            return true;
    }
    return kl_trace_peek(target, &header);
}

bool kl_output_open(struct kl_output *output, const char *target, struct kl_traces *inputs)
{
    struct stat status;
    *output = (struct kl_output){.file = stdout};
    if (!target || strcmp(target, "-") == 0)
        return true;
    if (would_destroy(target, inputs)) {
        kl_complain("%s is a trace or the input itself; name another file", target);
        return false;
    }
    output->target = target;
    if (lstat(target, &status) == 0 && !S_ISREG(status.st_mode)) {
        output->file = fopen(target, "wbe");
    } else {
        /* With a dot, so that DuckDB and Spark pass over it. */
        int folder_length = strrchr(target, '/') ? (int)(strrchr(target, '/') - target) + 1 : 0;
        char *scratch = kl_format(&inputs->arena, "%.*s.kernalin-XXXXXX", folder_length, target);
        catch_endings();
        replace_unfinished(NULL, scratch);
        int fd = mkstemp(scratch);
        if (fd < 0)
            replace_unfinished(scratch, NULL);
        output->scratch = scratch;
        output->file = fd < 0 ? NULL : fdopen(fd, "wb");
    }
    if (!output->file)
        kl_complain("%s: cannot be written (%s)", target, strerror(errno));
    return output->file != NULL;
}

bool kl_output_close(struct kl_output *output, bool keeps)
{
    if (!output->target)
        return keeps;
    bool failed = ferror(output->file) != 0;
    failed |= fclose(output->file) != 0;
    bool is_kept =
        keeps && !failed && (!output->scratch || rename(output->scratch, output->target) == 0);
    if (keeps && !is_kept)
        kl_complain("%s: cannot be written (%s)", output->target, strerror(errno));
    if (output->scratch && !is_kept)
        unlink(output->scratch);
    replace_unfinished(output->scratch, NULL);
    return is_kept;
}

void kl_output_share(const struct kl_output *output)
{
    mode_t mask = umask(0);
    umask(mask);
    if (output->scratch)
        fchmod(fileno(output->file), DEFFILEMODE & ~mask);
}
