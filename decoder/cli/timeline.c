/* Asks running jobs for timeline mode, through the word kept for that in each trace's header. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "decoder/base/units.h"
#include "decoder/cli/cli.h"
#include "decoder/cli/traces.h"
#include "decoder/read/trace.h"

#define POLL_NS (20 * KL_MS)
/* CUPTI takes a few seconds to start in a large process, and waits for any capture to end. */
#define PATIENCE_NS (20 * KL_SECOND)

enum {
    USUAL_SECONDS = 5,
    MOST_SECONDS = 86400,
};

struct job {
    const char *path;
    uint32_t pid;
    uint32_t number;
    bool has_started;
    bool is_still_on;
    bool is_done;
};

typedef KL_LIST(struct job) jobs;

/* NULL, or why not. */
static const char *write_request(const char *path, uint64_t request)
{
    struct stat status;
    const char *failure = NULL;
    int fd = open(path, O_WRONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 ? errno == EACCES : fstat(fd, &status) == 0 && status.st_uid != geteuid())
        failure = "only the user who runs the job can switch it";
    else if (fd < 0 || pwrite(fd, &request, sizeof request,
                              offsetof(struct kl_header, commands.timeline_ms)) != sizeof request)
        failure = strerror(errno);
    if (fd >= 0)
        close(fd);
    return failure;
}

static bool is_running(const char *path, struct kl_header *header)
{
    return kl_trace_peek(path, header) && header->state == KL_FILE_RECORDING &&
           kl_ending_of(header) == KL_STILL_RUNNING;
}

/* Returns how many jobs are running. */
static size_t ask(const struct kl_traces *traces, uint64_t ms, jobs *asked)
{
    size_t running = 0;
    for (size_t index = 0; index < traces->files.count; index++) {
        const char *path = traces->files.item[index].path;
        struct kl_header header;
        bool is_barred = access(path, R_OK) != 0 && errno == EACCES;
        if (!is_barred && !is_running(path, &header))
            continue;
        running++;
        uint32_t number = is_barred ? 0 : (uint32_t)(header.commands.timeline_ms >> 32) + 1;
        const char *failure = is_barred ? "only the user who runs the job can switch it"
                                        : write_request(path, (uint64_t)number << 32 | ms);
        if (failure)
            kl_complain("%s: %s", path, failure);
        else
            *KL_PUSH(asked) =
                (struct job){.path = path, .pid = header.identity.pid, .number = number};
    }
    return running;
}

static const char *error_of(enum kl_answer answer)
{
    switch (answer) {
    case KL_ANSWER_ALREADY_ON:
        return "is in timeline mode already; `kernalin report` shows it";
    case KL_ANSWER_TAKEN:
        return "has given CUPTI to another tool, such as torch.profiler; start it again without "
               "one";
    case KL_ANSWER_NO_LIBRARY:
        return "has no libcupti of CUDA 12 or later; start it with that on LD_LIBRARY_PATH";
    case KL_ANSWER_NOT_PRIVATE:
        return "accepts no requests while other users can write its trace; chmod 600 the file";
    default:
        return "could not start CUPTI, which must not be newer than the driver";
    }
}

static void follow(struct job *job, int64_t waited_ns, uint64_t ms)
{
    struct kl_header header;
    bool runs = is_running(job->path, &header);
    uint64_t word = kl_trace_peek(job->path, &header) ? header.commands.answer : 0;
    enum kl_answer answer = word >> 32 == job->number ? (uint32_t)word : KL_ANSWER_NONE;
    bool is_on = answer == KL_ANSWER_STARTED || answer == KL_ANSWER_FINISHED;
    if (is_on && !job->has_started) {
        printf("Process %u is in timeline mode for %s.\n", job->pid,
               kl_time((double)ms * KL_MS).text);
        fflush(stdout);
        job->has_started = true;
    }
    bool is_late = waited_ns > PATIENCE_NS + (job->has_started ? (int64_t)ms * KL_MS : 0);
    job->is_done = !runs || is_late || (answer != KL_ANSWER_NONE && answer != KL_ANSWER_STARTED);
    job->is_still_on = runs && is_late && answer == KL_ANSWER_STARTED;
    if (job->is_still_on)
        printf("Process %u is capturing or launching a graph, and leaves timeline mode when that "
               "ends.\n",
               job->pid);
    if (!job->is_done || is_on)
        return;
    if (answer != KL_ANSWER_NONE) {
        kl_complain("process %u %s", job->pid, error_of(answer));
    } else if (runs) {
        write_request(job->path, 0);
        kl_complain("process %u did not answer; it may be stopped, or have an older recorder",
                    job->pid);
    } else {
        kl_complain("process %u ended before it could be switched", job->pid);
    }
}

/* Returns how many were switched. */
static size_t wait_for(jobs *asked, uint64_t ms)
{
    size_t started = 0;
    size_t done = 0;
    for (int64_t waited_ns = 0; done < asked->count; waited_ns += POLL_NS) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
        for (struct job *job = asked->item; job < asked->item + asked->count; job++) {
            if (job->is_done)
                continue;
            follow(job, waited_ns, ms);
            done += job->is_done;
            started += job->is_done && job->has_started;
        }
    }
    return started;
}

static bool read_ms(const char *text, uint64_t *ms)
{
    char *end = NULL;
    double seconds = strtod(text, &end);
    bool is_valid = end != text && !*end && seconds >= 0.001 && seconds <= MOST_SECONDS;
    if (is_valid)
        *ms = (uint64_t)(seconds * 1000);
    else
        kl_complain("--seconds %s is not a number above 0 and up to %d", text, MOST_SECONDS);
    return is_valid;
}

static int run(int count, char **arguments)
{
    static const struct option options[] = {
        {"seconds", required_argument, NULL, 's'}, KL_HELP_OPTION, {0}};
    uint64_t ms = USUAL_SECONDS * 1000ULL;
    while (kl_next_option(&kl_timeline_command, count, arguments, options, KL_HELP_LETTERS) >= 0) {
        if (!read_ms(optarg, &ms))
            return KL_EXIT_BAD_INPUT;
    }
    struct kl_traces traces = {.wanted_run = optind < count ? KL_ALL_RUNS : NULL};
    jobs asked = {0};
    kl_traces_find(&traces, count - optind, arguments + optind);
    if (!ask(&traces, ms, &asked) && traces.files.count)
        kl_complain("no job is running there; give the trace of one that is, or start it with "
                    "KERNALIN_MODE=timeline");
    size_t started = wait_for(&asked, ms);
    bool are_back = started != 0;
    for (size_t index = 0; index < asked.count; index++)
        are_back &= !asked.item[index].is_still_on;
    if (are_back)
        fputs("Back in flight mode. ", stdout);
    if (started)
        puts("CUPTI cannot be detached safely, so some cost stays until the job\n"
             "ends: about 10% for a CPU-bound job, and little for a GPU-bound one.\n"
             "Next: kernalin report");
    free(asked.item);
    kl_traces_free(&traces);
    return started ? KL_EXIT_DONE : KL_EXIT_BAD_INPUT;
}

const struct kl_subcommand kl_timeline_command = {
    .name = "timeline",
    .purpose = "Record a running job's exact GPU times for some seconds",
    .help =
        "usage: kernalin timeline [--seconds N] [PATH...]\n\n"
        "Switches your own running jobs to timeline mode, and waits until they are back in\n"
        "flight mode. PATH is as for `kernalin report`. CUPTI stays attached afterwards, which\n"
        "slows a CPU-bound job by about 10% until it ends.\n\n"
        "  --seconds N   how long; 5 if not given\n\n"
        "  kernalin timeline --seconds 10 && kernalin report\n",
    .run = run,
};
