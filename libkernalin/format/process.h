/* What identifies a process. The recorder writes it, and the decoder asks whether it still runs. */
#ifndef KL_FORMAT_PROCESS_H
#define KL_FORMAT_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct kl_process {
    char state;
    uint32_t parent;
    uint64_t threads;
    uint64_t start;
};

/* False if there is no such process, or /proc hides it. Pid 0 is this one. */
bool kl_process_stat(uint32_t pid, struct kl_process *process);

uint64_t kl_pid_namespace(void);

void kl_boot_id(char *text, size_t capacity);

/* Reads the start of a small file and drops its last line end. Empty on failure. */
void kl_read_text(const char *path, char *text, size_t capacity);

#endif
