#include "libkernalin/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "libkernalin/clock.h"
#include "libkernalin/format/process.h"
#include "libkernalin/job.h"

enum {
    MAX_ANCESTORS = 32
};

static bool has_us_loaded(uint32_t pid)
{
    static const char needle[] = "/libkernalin";
    char text[1024];
    snprintf(text, sizeof text, "/proc/%u/maps", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool found = false;
    size_t kept = 0;
    for (ssize_t count = 0; !found && (count = read(fd, text + kept, sizeof text - kept)) > 0;) {
        size_t length = kept + (size_t)count;
        found = memmem(text, length, needle, sizeof needle - 1) != NULL;
        kept = length < sizeof needle ? length : sizeof needle;
        memmove(text, text + length - kept, kept);
    }
    close(fd);
    return found;
}

/* Workers of one command share the outermost ancestor that was preloaded. Passing an id down in
 * the environment would be simpler, but the host would see it. */
static void find_run(struct kl_identity *identity)
{
    struct kl_process process = {0};
    kl_process_stat(0, &process);
    identity->process_start = process.start;
    identity->run_pid = identity->pid;
    identity->run_start = process.start;
    for (int depth = 0; depth < MAX_ANCESTORS; depth++) {
        uint32_t parent = process.parent;
        if (!parent || !has_us_loaded(parent) || !kl_process_stat(parent, &process))
            return;
        identity->run_pid = parent;
        identity->run_start = process.start;
    }
}

void kl_identify(struct kl_identity *identity)
{
    memset(identity, 0, sizeof *identity);
    memcpy(identity->magic, KL_FILE_MAGIC, sizeof identity->magic);
    identity->version = KL_FORMAT_VERSION;
    identity->start = kl_clock_start;
    identity->uses_cpu_counter = kl_clock_uses_counter;
    identity->pid = (uint32_t)getpid();
    identity->rank = kl_find_rank();
    identity->pid_namespace = kl_pid_namespace();
    if (getrandom(&identity->file_id, sizeof identity->file_id, GRND_NONBLOCK) < 0)
        identity->file_id = kl_hash_mix(kl_clock_ns(CLOCK_REALTIME), identity->pid);
    find_run(identity);
    kl_boot_id(identity->boot_id, sizeof identity->boot_id);
    gethostname(identity->host, sizeof identity->host - 1);
    snprintf(identity->program, sizeof identity->program, "%s", program_invocation_short_name);
    /* A program that retitles itself may have put its arguments there. */
    size_t name_length = strcspn(identity->program, " ");
    memset(identity->program + name_length, 0, sizeof identity->program - name_length);
}
