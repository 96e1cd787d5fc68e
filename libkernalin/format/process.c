#include "libkernalin/format/process.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Columns of /proc/PID/stat, as proc(5) numbers them. */
enum {
    COLUMN_STATE = 3,
    COLUMN_PARENT = 4,
    COLUMN_THREADS = 20,
    COLUMN_START = 22,
};

void kl_read_text(const char *path, char *text, size_t capacity)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = fd < 0 ? 0 : read(fd, text, capacity - 1);
    if (fd >= 0)
        close(fd);
    if (count > 0 && text[count - 1] == '\n')
        count--;
    text[count > 0 ? count : 0] = '\0';
}

bool kl_process_stat(uint32_t pid, struct kl_process *process)
{
    char path[32] = "/proc/self/stat";
    char line[512];
    if (pid)
        snprintf(path, sizeof path, "/proc/%u/stat", pid);
    kl_read_text(path, line, sizeof line);
    /* The command's name comes first, in brackets, and may hold anything. */
    const char *at = strrchr(line, ')');
    for (unsigned column = COLUMN_STATE; at && (at = strchr(at, ' ')); column++) {
        uint64_t value = strtoull(++at, NULL, 10);
        if (column == COLUMN_STATE)
            process->state = *at;
        if (column == COLUMN_PARENT)
            process->parent = (uint32_t)value;
        if (column == COLUMN_THREADS)
            process->threads = value;
        if (column == COLUMN_START) {
            process->start = value;
            return true;
        }
    }
    return false;
}

uint64_t kl_pid_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

void kl_boot_id(char *text, size_t capacity)
{
    kl_read_text("/proc/sys/kernel/random/boot_id", text, capacity);
}
