#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "libkernalin/clock.h"
#include "libkernalin/host.h"
#include "libkernalin/sampling/unwind/thread_state.h"

enum {
    OPEN_FILES = 8,
    THREAD_SCHEDULER_CLOCK = 6, /* the low bits of a thread's clock id */
};

/* These stay open, since each open takes for a moment a low descriptor that the host may want. */
static struct syscall_file {
    pid_t tid;
    int fd;
    struct stat identity;
} files[OPEN_FILES];

static void close_file(struct syscall_file *file)
{
    if (file->tid && kl_is_descriptor_of(file->fd, &file->identity))
        close(file->fd);
    file->tid = 0;
}

static struct syscall_file *file_of(pid_t tid)
{
    static unsigned opened;
    char path[64];
    for (struct syscall_file *file = files; file < files + OPEN_FILES; file++) {
        if (file->tid == tid && kl_is_descriptor_of(file->fd, &file->identity))
            return file;
    }
    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", tid);
    if (access(path, R_OK) != 0)
        return NULL;
    struct syscall_file *file = &files[opened++ % OPEN_FILES];
    close_file(file);
    file->fd = kl_open_high(path, O_RDONLY);
    if (file->fd < 0 || fstat(file->fd, &file->identity) != 0)
        return NULL;
    file->tid = tid;
    return file;
}

/* The line is "running", or ends with the stack pointer and the program counter. */
static bool read_registers(pid_t tid, uintptr_t *registers)
{
    char line[256] = "";
    struct syscall_file *file = file_of(tid);
    if (file && pread(file->fd, line, sizeof line - 1, 0) < 0)
        close_file(file);
    for (char *at = strchr(line, ' '); at && *at == ' ';) {
        registers[KL_SP] = registers[KL_PC];
        registers[KL_PC] = strtoull(at + 1, &at, 16);
    }
    return registers[KL_SP] && registers[KL_PC];
}

bool kl_blocked_state(pid_t tid, struct kl_thread_state *state)
{
    struct timespec used;
    if (clock_gettime((clockid_t)(~(unsigned)tid << 3 | THREAD_SCHEDULER_CLOCK), &used) != 0)
        return false;
    *state = (struct kl_thread_state){
        .cpu_ns = (uint64_t)used.tv_sec * KL_SECOND + (uint64_t)used.tv_nsec,
    };
    return read_registers(tid, state->registers);
}

bool kl_is_still_blocked(pid_t tid, const struct kl_thread_state *state)
{
    struct kl_thread_state now;
    return kl_blocked_state(tid, &now) && now.cpu_ns == state->cpu_ns &&
           memcmp(now.registers, state->registers, sizeof now.registers) == 0;
}

void kl_blocked_state_forget(void)
{
    for (struct syscall_file *file = files; file < files + OPEN_FILES; file++)
        close_file(file);
}
