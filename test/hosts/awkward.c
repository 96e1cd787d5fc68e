/* awkward HABIT: a host that uses CUDA in one awkward way. It prints how many launches its first
 * process's trace must hold, or -1 if that is open, and then ends as the habit has it. */
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/standin/cuda.h"

static void *kernel;
static _Atomic long launches;
static _Atomic bool stopping;
static pthread_barrier_t barrier;

static void require(bool holds)
{
    if (!holds)
        _exit(99);
}

static void launch(int count)
{
    while (count--) {
        errno = EXDEV;
        require(cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL) == 0);
        require(errno == EXDEV);
        launches++;
    }
}

static void *begin(void *unused)
{
    void *context = NULL;
    cuDevicePrimaryCtxRetain(&context, 0);
    cuModuleGetFunction(&kernel, NULL, "awkward");
    launch(10);
    return unused;
}

static void say(long count)
{
    dprintf(STDOUT_FILENO, "%ld\n", count);
}

static void *launch_a_few(void *unused)
{
    launch(3);
    return unused;
}

static void *launch_until_stopped(void *unused)
{
    while (!stopping) {
        launch(20);
        usleep(50);
    }
    return unused;
}

static void *launch_and_stay(void *unused)
{
    launch(3);
    pthread_barrier_wait(&barrier);
    launch(3);
    return unused;
}

static pthread_t start(void *(*run)(void *), size_t stack_bytes)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    if (stack_bytes)
        pthread_attr_setstacksize(&attributes, stack_bytes);
    require(pthread_create(&thread, &attributes, run, NULL) == 0);
    return thread;
}

static void reap(pid_t child)
{
    int status = 0;
    require(waitpid(child, &status, 0) == child && status == 0);
}

static void forks(void)
{
    pthread_t threads[] = {start(launch_until_stopped, 0), start(launch_until_stopped, 0)};
    for (int index = 0; index < 60; index++) {
        pid_t child = fork();
        if (!child) {
            launch(index % 10 ? 0 : 5);
            (index % 20 ? _exit : exit)(0);
        }
        reap(child);
    }
    stopping = true;
    for (int index = 0; index < 2; index++)
        pthread_join(threads[index], NULL);
}

static void *allocate_until_stopped(void *unused)
{
    for (uint64_t address = 0; !stopping; cuMemFree_v2(address))
        cuMemAlloc_v2(&address, 512);
    return unused;
}

static int stop_at_once(struct dl_phdr_info *module, size_t size, void *unused)
{
    return 1;
}

/* Each allocation's stack is taken with the loader's lock, which a child must not find held. */
static void forks_while_stacks_are_taken(void)
{
    pthread_t thread = start(allocate_until_stopped, 0);
    for (int index = 0; index < 500; index++) {
        pid_t child = fork();
        if (!child) {
            alarm(20);
            _exit(!dl_iterate_phdr(stop_at_once, NULL));
        }
        reap(child);
    }
    stopping = true;
    pthread_join(thread, NULL);
}

static void vforks(void)
{
    for (int index = 0; index < 20; index++) {
        pid_t child = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
        if (!child) {
            execl(index % 2 ? "/bin/true" : "/no/such/program", "true", NULL);
            _exit(0);
        }
        reap(child);
        launch(1);
    }
}

static void execs(void)
{
    execl("/no/such/program", "true", NULL);
    launch(1);
    say(launches);
    execl("/bin/true", "true", NULL);
}

static void exits_at_once(void)
{
    say(launches);
    _exit(7);
}

static void aborts(void)
{
    say(launches);
    abort();
}

static void faults(void)
{
    say(launches);
    signal(SIGSEGV, SIG_DFL);
    raise(SIGSEGV);
}

/* The daemon keeps the pipe, so that its end is waited for. */
static void daemonizes(void)
{
    say(launches);
    require(daemon(0, 1) == 0);
    launch(5);
    exit(0);
}

/* With no unwind table, as generated code has none. An unwinder then guesses, and tests its guess.
 */
int allocate_from_unknown_code(uint64_t *address, size_t bytes);
#ifdef __aarch64__
__asm__(".text\nallocate_from_unknown_code: stp x29, x30, [sp, #-16]!; mov x29, sp; "
        "bl cuMemAlloc_v2; ldp x29, x30, [sp], #16; ret");
#else
__asm__(".text\nallocate_from_unknown_code:\n"
        "push %rbp\nmov %rsp, %rbp\ncall cuMemAlloc_v2@PLT\npop %rbp\nret");
#endif

/* Its own files then take every number that the recorder may have had. */
static void closes_everything(void)
{
    static int files[900];
    closefrom(STDERR_FILENO + 1);
    for (size_t index = 0; index < sizeof files / sizeof *files; index++)
        files[index] = open("own", O_RDWR | O_CREAT, 0600);
    require(chdir("/") == 0);
    for (int round = 0; round < 100; round++) {
        uint64_t address = 0;
        launch(500);
        allocate_from_unknown_code(&address, 512);
        usleep(500);
    }
    for (size_t index = 0; index < sizeof files / sizeof *files; index++)
        require(lseek(files[index], 0, SEEK_END) == 0 && fcntl(files[index], F_GETFD) == 0);
}

static void exits_while_threads_launch(void)
{
    for (int index = 0; index < 4; index++)
        pthread_detach(start(launch_until_stopped, 0));
    usleep(20000);
    say(-1);
    exit(0);
}

static void has_many_short_threads(void)
{
    for (int index = 0; index < 10000; index++)
        pthread_join(start(launch_a_few, 0), NULL);
}

static void has_many_live_threads(void)
{
    static pthread_t threads[256];
    pthread_barrier_init(&barrier, NULL, 256);
    for (int index = 0; index < 256; index++)
        threads[index] = start(launch_and_stay, 0);
    for (int index = 0; index < 256; index++)
        pthread_join(threads[index], NULL);
}

static void has_small_stacks(void)
{
    pthread_join(start(begin, 32 << 10), NULL);
    pthread_join(start(launch_a_few, 16 << 10), NULL);
}

static void launch_in_handler(int signal)
{
    int saved_errno = errno;
    require(cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL) == 0);
    errno = saved_errno;
}

static void takes_signals(void)
{
    static char other_stack[1 << 18];
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = launch_in_handler, .sa_flags = SA_ONSTACK},
              NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    launch(50000);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    say(-1);
    exit(0);
}

static sigjmp_buf way_out;

static void jump_out(int signal)
{
    siglongjmp(way_out, 1);
}

/* As an exception would, this leaves a hook without returning from it. */
static void jumps_out_of_a_call(void)
{
    signal(SIGALRM, jump_out);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 100000}}, NULL);
    if (!sigsetjmp(way_out, 1))
        cuStreamSynchronize(STANDIN_STUCK_STREAM);
    for (int index = 0; index < 5; index++, launches++)
        cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL);
}

static void *wait_for_ever(void *unused)
{
    launch(1);
    pthread_barrier_wait(&barrier);
    cuStreamSynchronize(STANDIN_STUCK_STREAM);
    return unused;
}

static void cancels_a_call(void)
{
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t thread = start(wait_for_ever, 0);
    pthread_barrier_wait(&barrier);
    pthread_cancel(thread);
    pthread_join(thread, NULL);
    launch(1);
}

/* A frame with no unwind table, as generated code has. The unwinder feels its way past it with
 * system calls. */
void call_without_table(void *(*function)(void *));
#ifdef __aarch64__
__asm__(".text\ncall_without_table: stp x29, x30, [sp, #-16]!; mov x29, sp; sub sp, sp, #16384; "
        "blr x0; mov sp, x29; ldp x29, x30, [sp], #16; ret");
#else
__asm__(".text\ncall_without_table: push %rbp; mov %rsp, %rbp; sub $16384, %rsp; call *%rdi; "
        "leave; ret");
#endif

/* A thread that was cancelled earlier must not act on it at a point that only we would reach. */
static void *begin_while_cancelled(void *unused)
{
    pthread_cancel(pthread_self());
    begin(NULL);
    call_without_table(launch_a_few);
    stopping = true;
    return unused;
}

static void has_a_cancellation_pending(void)
{
    pthread_join(start(begin_while_cancelled, 0), NULL);
    require(stopping);
}

static void forks_and_exits_while_cancelled(void)
{
    int status = 0;
    say(launches);
    pthread_cancel(pthread_self());
    pid_t child = fork();
    if (!child)
        _exit(7);
    require(syscall(SYS_wait4, child, &status, 0, NULL) == child && WEXITSTATUS(status) == 7);
    exit(5);
}

#define HABIT(function, begins)     \
    {                               \
#function, function, begins \
    }

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        void (*run)(void);
        bool begins;
    } habits[] = {
        HABIT(forks, false),
        HABIT(forks_while_stacks_are_taken, false),
        HABIT(vforks, false),
        HABIT(execs, false),
        HABIT(exits_at_once, false),
        HABIT(aborts, false),
        HABIT(faults, false),
        HABIT(daemonizes, false),
        HABIT(closes_everything, false),
        HABIT(exits_while_threads_launch, false),
        HABIT(has_many_short_threads, false),
        HABIT(has_many_live_threads, false),
        HABIT(has_small_stacks, true),
        HABIT(takes_signals, false),
        HABIT(jumps_out_of_a_call, false),
        HABIT(cancels_a_call, false),
        HABIT(has_a_cancellation_pending, true),
        HABIT(forks_and_exits_while_cancelled, false),
    };
    for (size_t index = 0; count == 2 && index < sizeof habits / sizeof *habits; index++) {
        if (strcmp(arguments[1], habits[index].name) != 0)
            continue;
        if (!habits[index].begins)
            begin(NULL);
        habits[index].run();
        say(launches);
        return 0;
    }
    return 2;
}
