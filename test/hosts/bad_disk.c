/* Preloaded after the recorder, it makes the trace's file system look like a network one. With
 * BAD_DISK=dead it never answers, and with BAD_DISK=stalls it stops after the file is made. */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    HEADER_WRITES = 2
};

static void hang_if(const char *fault)
{
    const char *chosen = getenv("BAD_DISK");
    while (chosen && strcmp(chosen, fault) == 0)
        pause();
}

int mkdir(const char *path, mode_t mode)
{
    hang_if("dead");
    return (int)syscall(SYS_mkdirat, AT_FDCWD, path, mode);
}

int fstatfs(int fd, struct statfs *status)
{
    int result = (int)syscall(SYS_fstatfs, fd, status);
    status->f_type = NFS_SUPER_MAGIC;
    return result;
}

static _Atomic bool write_is_awaited;

/* Returns while the recorder is in its next write, which is a slow one. */
void await_write(void)
{
    for (write_is_awaited = true; write_is_awaited;)
        usleep(100);
}

ssize_t pwrite(int fd, const void *bytes, size_t count, off_t offset)
{
    static _Atomic int writes;
    if (++writes > HEADER_WRITES)
        hang_if("stalls");
    if (atomic_exchange(&write_is_awaited, false))
        usleep(20000);
    return syscall(SYS_pwrite64, fd, bytes, count, offset);
}
