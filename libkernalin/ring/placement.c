#include "libkernalin/ring/placement.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "libkernalin/clock.h"
#include "libkernalin/format/process.h"
#include "libkernalin/host.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/ring/staging.h"

/* After falling behind, the compressor may use every allowed CPU for this long. */
#define UNCONFINED_NS (10 * KL_SECOND)

enum {
    MOST_THREADS = 64, /* any more count as one */
    BUSY_SHARE = 16,   /* of the full blocks; the recorder's own threads fill far fewer */
};

static struct {
    uint64_t unconfined_until_ns;
    cpu_set_t given;  /* to this thread, by the host or by whoever runs it */
    cpu_set_t chosen; /* by us; any other affinity is newly given */
    uint16_t core_of[CPU_SETSIZE];
} placement;

/* The lowest of a CPU's hyperthreads stands for their core. */
static uint16_t read_core_of(unsigned cpu)
{
    char path[80];
    char siblings[16];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%u/topology/thread_siblings_list", cpu);
    kl_read_text(path, siblings, sizeof siblings);
    return (uint16_t)(*siblings ? strtoul(siblings, NULL, 10) % CPU_SETSIZE : cpu);
}

/* The files are read now, since opening one later could take a descriptor that the host expects. */
void kl_placement_open(void)
{
    KL_DEFER_CANCELLATION();
    memset(&placement, 0, sizeof placement);
    sched_getaffinity(0, sizeof placement.given, &placement.given);
    placement.chosen = placement.given;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++)
        placement.core_of[cpu] =
            CPU_ISSET(cpu, &placement.given) ? read_core_of(cpu) : (uint16_t)cpu;
}

cpu_set_t kl_quiet_cpus(const cpu_set_t *allowed, const cpu_set_t *busy,
                        const uint16_t core_of[CPU_SETSIZE])
{
    cpu_set_t busy_cores = {0};
    cpu_set_t on_idle_cores = {0};
    cpu_set_t idle = {0};
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, busy))
            CPU_SET(core_of[cpu], &busy_cores);
    }
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, allowed) || CPU_ISSET(cpu, busy))
            continue;
        CPU_SET(cpu, &idle);
        if (!CPU_ISSET(core_of[cpu], &busy_cores))
            CPU_SET(cpu, &on_idle_cores);
    }
    if (CPU_COUNT(&on_idle_cores))
        return on_idle_cores;
    return CPU_COUNT(&idle) ? idle : *allowed;
}

/* Where each busy thread took the last block that it has filled. */
static cpu_set_t busy_cpus(void)
{
    struct {
        const struct kl_block *latest;
        uint32_t filled;
    } thread[MOST_THREADS] = {0};
    for (uint32_t index = 0; index < kl_staging_touched_blocks(); index++) {
        const struct kl_block *block = &kl_file.blocks[index];
        if (kl_block_state(block) != KL_BLOCK_SEALED || block->thread == KL_NAMES_THREAD)
            continue;
        unsigned place = 0;
        while (place < MOST_THREADS - 1 && thread[place].filled &&
               thread[place].latest->thread != block->thread)
            place++;
        if (!thread[place].filled++ || block->serial > thread[place].latest->serial)
            thread[place].latest = block;
    }
    cpu_set_t busy = {0};
    for (unsigned place = 0; place < MOST_THREADS; place++) {
        if (thread[place].filled > kl_staging_sealed_blocks() / BUSY_SHARE &&
            thread[place].latest->cpu)
            CPU_SET(thread[place].latest->cpu - 1, &busy);
    }
    return busy;
}

/* The process may have been confined to just the CPUs that we had chosen, which our own affinity
 * would not show. So a CPU is taken back only while the main thread may use it too. */
static bool find_allowed(cpu_set_t *allowed)
{
    cpu_set_t own;
    cpu_set_t of_main;
    if (sched_getaffinity(0, sizeof own, &own) != 0 ||
        sched_getaffinity(getpid(), sizeof of_main, &of_main) != 0)
        return false;
    if (!CPU_EQUAL(&own, &placement.chosen))
        placement.given = placement.chosen = own;
    CPU_OR(allowed, &own, &of_main);
    CPU_AND(allowed, allowed, &placement.given);
    return true;
}

/* The CPUs that the job leaves alone may be busy with other work, and events matter more. A flush
 * is due when a quarter of the blocks are full. */
static bool has_fallen_behind(void)
{
    uint64_t now_ns = kl_clock_ns(CLOCK_MONOTONIC);
    if (kl_staging_sealed_blocks() > kl_file.block_count / 2)
        placement.unconfined_until_ns = now_ns + UNCONFINED_NS;
    return now_ns < placement.unconfined_until_ns;
}

/* A seccomp filter may kill the process for a change of affinity. */
void kl_placement_review(void)
{
    cpu_set_t allowed;
    cpu_set_t busy = busy_cpus();
    if (!CPU_COUNT(&busy) || !find_allowed(&allowed))
        return;
    cpu_set_t quiet =
        has_fallen_behind() ? allowed : kl_quiet_cpus(&allowed, &busy, placement.core_of);
    if (!CPU_EQUAL(&quiet, &placement.chosen) && prctl(PR_GET_SECCOMP) == 0 &&
        sched_setaffinity(0, sizeof quiet, &quiet) == 0)
        placement.chosen = quiet;
}
