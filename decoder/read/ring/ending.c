#include "decoder/read/trace.h"

#include <stdlib.h>
#include <time.h>

#include "decoder/base/units.h"
#include "libkernalin/format/process.h"

/* Allows for a slow network file system, and for two hosts' clocks. */
enum {
    STALE_HEARTBEAT_SECONDS = 10
};

static bool is_local(const struct kl_identity *identity)
{
    char boot_id[sizeof identity->boot_id];
    kl_boot_id(boot_id, sizeof boot_id);
    return boot_id[0] && strncmp(boot_id, identity->boot_id, sizeof boot_id) == 0 &&
           identity->process_start && identity->pid_namespace == kl_pid_namespace();
}

/* A zombie that has other threads is a live process whose main thread has exited. */
static bool is_alive(const struct kl_identity *identity)
{
    struct kl_process process;
    return identity->pid && kl_process_stat(identity->pid, &process) &&
           process.start == identity->process_start &&
           (process.threads > 1 || (process.state != 'Z' && process.state != 'X'));
}

static bool has_fresh_heartbeat(const struct kl_header *header)
{
    long long beat_seconds = (long long)(kl_heartbeat(header)->wall_ns / KL_SECOND);
    return llabs(time(NULL) - beat_seconds) < STALE_HEARTBEAT_SECONDS;
}

enum kl_ending kl_ending_of(const struct kl_header *header)
{
    if (header->state == KL_FILE_EXITED || header->state == KL_FILE_CLOSED)
        return KL_ENDED_EXIT;
    if (is_local(&header->identity) ? is_alive(&header->identity) : has_fresh_heartbeat(header))
        return KL_STILL_RUNNING;
    return header->state == KL_FILE_RECORDING ? KL_ENDED_KILLED : KL_ENDED_UNKNOWN;
}
