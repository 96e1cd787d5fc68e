/* Work for native_sampler.c to sample, built with each test's own flags. Each exported function is
 * one case, and never returns. */
#include <alloca.h>
#include <dlfcn.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define FRAME static __attribute__((noipa))
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

enum {
    FOR_GOOD = 1 << 30
};

_Atomic pid_t sampled_thread;
static __thread unsigned seed;

static inline __attribute__((always_inline)) unsigned pick(unsigned choices)
{
    seed = seed * 1103515245 + 12345;
    return (seed >> 16) % choices;
}

FRAME void spin(long microseconds)
{
    for (long turn = 0; turn < 1000 * microseconds; turn++)
        KEEP(turn);
}

FRAME void doze(long microseconds)
{
    usleep((useconds_t)microseconds);
}

FRAME void rest(long microseconds)
{
    if (microseconds > 0)
        spin(microseconds);
    else
        doze(-microseconds);
}

/* The locals of these three are never written, so they hold the frames of earlier calls. */
FRAME void large_frame(long microseconds)
{
    char unwritten[1000];
    KEEP(unwritten);
    rest(microseconds);
}

FRAME void variable_frame(long microseconds)
{
    KEEP(alloca(16 + 16 * pick(40)));
    if (microseconds > 0)
        spin(microseconds);
    else
        usleep((useconds_t)-microseconds);
}

FRAME void aligned_frame(long microseconds)
{
    _Alignas(64) char unwritten[64];
    KEEP(unwritten);
    rest(microseconds);
}

FRAME void many_arguments(long a, long b, long c, long d, long e, long f, long microseconds)
{
    KEEP(a + b + c + d + e + f);
    rest(microseconds);
}

FRAME int compare(const void *left, const void *right)
{
    rest(*(const long *)left);
    return left < right;
}

FRAME void branch(unsigned depth)
{
    long microseconds = pick(2) ? (long)pick(20) + 1 : -(long)pick(100);
    long pair[] = {microseconds, microseconds};
    unsigned choice = pick(7);
    if (choice == 0)
        large_frame(microseconds);
    else if (choice == 1)
        variable_frame(microseconds);
    else if (choice == 2)
        aligned_frame(microseconds);
    else if (choice == 3)
        many_arguments(1, 2, 3, 4, 5, 6, microseconds);
    else if (choice == 4)
        qsort(pair, 2, sizeof *pair, compare);
    else if (depth)
        branch(depth - 1);
}

FRAME void on_alarm(int signal)
{
    spin(signal);
}

void calls_and_returns(void)
{
    signal(SIGALRM, on_alarm);
    sampled_thread = gettid();
    timer_t timer;
    struct sigevent to_this_thread = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM};
    to_this_thread._sigev_un._tid = gettid();
    timer_create(CLOCK_MONOTONIC, &to_this_thread, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0, 700000}, {0, 700000}}, NULL);
    for (;;)
        branch(5);
}

FRAME void stay(long microseconds)
{
    for (unsigned call = 0; call < 100; call++)
        branch(5);
    sampled_thread = gettid();
    large_frame(microseconds);
}

void runs(void)
{
    stay(FOR_GOOD);
}

void blocks(void)
{
    stay(-FOR_GOOD);
}

FRAME int visit_module(struct dl_phdr_info *module, size_t size, void *data)
{
    KEEP((char *)module + size + (size_t)data);
    stay(FOR_GOOD);
    return 1;
}

void holds_the_loaders_lock(void)
{
    dl_iterate_phdr(visit_module, NULL);
}

void plugin_work(long microseconds)
{
    large_frame(microseconds);
}

static inline __attribute__((always_inline)) void use_plugin(const char *path)
{
    void *plugin = dlopen(path, RTLD_NOW);
    ((void (*)(long))dlsym(plugin, "plugin_work"))(pick(2) ? (long)pick(2000) : -(long)pick(300));
    dlclose(plugin);
}

FRAME void use_first(void)
{
    use_plugin("./first.so");
}

FRAME void use_other(void)
{
    use_plugin("./other.so");
}

/* The two are copies of this library, and take turns at one address. */
void swaps_libraries(void)
{
    sampled_thread = gettid();
    for (;;) {
        use_first();
        use_other();
    }
}

FRAME void *live_briefly(void *first_seed)
{
    seed = (unsigned)(size_t)first_seed;
    sampled_thread = gettid();
    for (unsigned calls = pick(40); calls; calls--)
        branch(5);
    return NULL;
}

/* The stacks are too large for glibc to keep, so each is unmapped. */
void starts_threads(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 64 << 20);
    for (size_t count = 0;; count++) {
        pthread_t thread;
        pthread_create(&thread, &attributes, live_briefly, (void *)count);
        pthread_join(thread, NULL);
    }
}

FRAME void left(unsigned depth);

FRAME void right(unsigned depth)
{
    (pick(2) ? left : right)(depth + 1);
}

FRAME void left(unsigned depth)
{
    if (depth > 50)
        spin(20);
    else
        (pick(2) ? left : right)(depth + 1);
}

void never_repeats(void)
{
    sampled_thread = gettid();
    for (;;)
        left(0);
}

/* As a systemd service does that leaves out the @debug calls. */
void runs_under_a_filter(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) != 0)
        abort();
    stay(FOR_GOOD);
}

/* Blocks in a bare system call, in a function whose frame is found only from rbp. This is how glibc
 * is built on Ubuntu 24.04 and Fedora. */
FRAME void wait_in_own_frame(long microseconds)
{
    struct timespec times[32];
    times[0] = (struct timespec){microseconds / 1000000, 0};
#ifdef __aarch64__
    register long call __asm__("x8") = SYS_nanosleep;
    register void *wanted __asm__("x0") = times;
    register void *left __asm__("x1") = NULL;
    __asm__ volatile("svc #0" : "+r"(wanted) : "r"(call), "r"(left) : "x30", "memory");
#else
    long call = SYS_nanosleep;
    __asm__ volatile("syscall" : "+a"(call) : "D"(times), "S"(0) : "rcx", "r11", "memory");
#endif
}

FRAME void wait_deeper(void)
{
    KEEP(alloca(64));
    wait_in_own_frame(0);
}

void blocks_above_old_frames(void)
{
    wait_deeper();
    sampled_thread = gettid();
    wait_in_own_frame(FOR_GOOD);
}
