#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "decoder/cli/cli.h"
#include "decoder/cli/report.h"
#include "decoder/read/trace.h"
#include "libkernalin/format/setting.h"

enum {
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
};

static const int passed_on[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                SIGUSR2, SIGALRM, SIGCONT, SIGABRT, SIGWINCH};

/* The library gives the sanitizer this default, but a program's own defaults replace the library's.
 */
static void allow_address_sanitizer(struct kl_arena *arena)
{
    const char *given = getenv("ASAN_OPTIONS");
    setenv("ASAN_OPTIONS", given ? kl_format(arena, KL_ASAN_OPTION ":%s", given) : KL_ASAN_OPTION,
           1);
}

/* The folder is made absolute, so that workers which start elsewhere write to the same one. */
static _Noreturn void become_job(struct kl_arena *arena, char **command, const char *library)
{
    const char *folder = kl_trace_folder();
    char *here = get_current_dir_name();
    if (folder[0] != '/' && here)
        setenv("KERNALIN_DIR", kl_format(arena, "%s/%s", here, folder), 1);
    setenv("LD_PRELOAD", kl_preload_list(arena, library), 1);
    allow_address_sanitizer(arena);
    execvp(command[0], command);
    int cause = errno;
    kl_complain("cannot run %s (%s)", command[0], strerror(cause));
    _exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
}

/* The terminal signals the whole group, so what it sends has reached the job already. */
static int wait_for_job(pid_t job, const sigset_t *awaited)
{
    int status = 0;
    while (waitpid(job, &status, WNOHANG) == 0) {
        siginfo_t signal;
        if (sigwaitinfo(awaited, &signal) > 0 && signal.si_signo != SIGCHLD &&
            signal.si_pid != job && (signal.si_code != SI_KERNEL || signal.si_signo == SIGHUP))
            kill(job, signal.si_signo);
    }
    return status;
}

/* Another job may share the folder. But if no trace names ours, as in a new pid namespace, those
 * that began meanwhile are the best guess. */
static void keep_traces_of(struct kl_traces *traces, pid_t job, uint64_t started_ns)
{
    bool any_names_job = false;
    size_t kept = 0;
    for (size_t index = 0; index < traces->files.count; index++) {
        const struct kl_trace_file *file = &traces->files.item[index];
        any_names_job |= file->start_ns >= started_ns && file->run_pid == (uint32_t)job;
    }
    for (size_t index = 0; index < traces->files.count; index++) {
        const struct kl_trace_file *file = &traces->files.item[index];
        if (file->start_ns >= started_ns && (!any_names_job || file->run_pid == (uint32_t)job))
            traces->files.item[kept++] = *file;
    }
    traces->files.count = kept;
}

static void report_on(pid_t job, int status, uint64_t started_ns, bool everything)
{
    struct kl_traces traces = {0};
    kl_traces_list(&traces, kl_trace_folder());
    keep_traces_of(&traces, job, started_ns);
    for (size_t index = 0; WIFSIGNALED(status) && index < traces.files.count; index++)
        kl_trace_note_signal(traces.files.item[index].path, (uint32_t)job, WTERMSIG(status));
    if (traces.files.count) {
        struct kl_report_request request = {.everything = everything};
        fputc('\n', stderr);
        kl_print_report(stderr, &traces, &request);
        kl_silences_free(&request.silences);
    } else {
        kl_complain("the job left no trace in %s: it did not use CUDA, or could not be recorded; "
                    "`kernalin doctor` checks the setup",
                    kl_trace_folder());
    }
    kl_traces_free(&traces);
}

/* Dying of the job's own signal lets a shell see what it would have seen without us. */
static int end_like(int status)
{
    if (!WIFSIGNALED(status))
        return WEXITSTATUS(status);
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(WTERMSIG(status), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    raise(WTERMSIG(status));
    return EXIT_SIGNAL_BASE + WTERMSIG(status);
}

static int supervise(struct kl_arena *arena, char **command, const char *library, bool everything)
{
    sigset_t awaited;
    sigset_t before;
    struct timespec now;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    for (size_t index = 0; index < KL_COUNT(passed_on); index++)
        sigaddset(&awaited, passed_on[index]);
    sigprocmask(SIG_BLOCK, &awaited, &before);
    void (*on_child)(int) = signal(SIGCHLD, SIG_DFL);
    clock_gettime(CLOCK_REALTIME, &now);

    pid_t job = fork();
    if (job < 0)
        return kl_complain("cannot start a process (%s)", strerror(errno));
    if (job == 0) {
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &before, NULL);
        become_job(arena, command, library);
    }
    int status = wait_for_job(job, &awaited);
    /* From here on nothing may change the exit status: not a closed stderr, nor a late signal. */
    signal(SIGPIPE, SIG_IGN);
    if (!WIFEXITED(status) ||
        (WEXITSTATUS(status) != EXIT_NOT_FOUND && WEXITSTATUS(status) != EXIT_NOT_EXECUTABLE))
        report_on(job, status, (uint64_t)now.tv_sec * KL_SECOND + (uint64_t)now.tv_nsec,
                  everything);
    return end_like(status);
}

static int run(int count, char **arguments)
{
    static const struct option options[] = {{"all", no_argument, NULL, 'a'}, KL_HELP_OPTION, {0}};
    bool everything = false;
    while (kl_next_option(&kl_run_command, count, arguments, options, "+" KL_HELP_LETTERS) >= 0)
        everything = true;
    if (optind == count)
        return kl_complain("run needs a command, as in `kernalin run -- python train.py`");

    struct kl_arena arena = {0};
    const char *why_not;
    const char *library = kl_library_path(&arena, &why_not);
    int status = library ? supervise(&arena, arguments + optind, library, everything)
                         : kl_complain("%s", why_not);
    kl_arena_free(&arena);
    return status;
}

const struct kl_subcommand kl_run_command = {
    .name = "run",
    .purpose = "Record a command, then report on it",
    .help = "usage: kernalin run [--all] [--] COMMAND [ARGUMENT...]\n\n"
            "Runs the command with the recorder preloaded, passes signals on to it, prints the\n"
            "report on stderr, and exits as the command did.\n\n"
            "  --all   every finding and every process, after the first screen\n\n"
            "  kernalin run -- python train.py --epochs 1\n"
            "  KERNALIN_DIR=/scratch/traces kernalin run -- torchrun --nproc-per-node 8 train.py\n",
    .run = run,
};
