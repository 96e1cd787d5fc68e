#include "libkernalin/job.h"

#include <stdio.h>
#include <stdlib.h>

/* The innermost launcher is first: torchrun may run under srun, or in a pod. */
static const struct {
    const char *rank;
    const char *size;
} launchers[] = {
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    {"JOB_COMPLETION_INDEX", "WORLD_SIZE"},
};

enum {
    LAUNCHERS = sizeof launchers / sizeof *launchers
};

static int32_t number_in(const char *name)
{
    const char *text = getenv(name);
    char *end = NULL;
    long number = text ? strtol(text, &end, 10) : -1;
    return number >= 0 && number <= INT32_MAX && end != text && !*end ? (int32_t)number : -1;
}

static unsigned find_launcher(void)
{
    unsigned index = 0;
    while (index < LAUNCHERS && number_in(launchers[index].rank) < 0)
        index++;
    return index;
}

int32_t kl_find_rank(void)
{
    unsigned launcher = find_launcher();
    return launcher < LAUNCHERS ? number_in(launchers[launcher].rank) : -1;
}

/* An indexed job's pods are NAME-3, and Kubeflow's NAME-worker-3. 0 for any other host. */
static int job_length_in(const char *pod)
{
    static const char *const roles[] = {"-worker", "-master", "-node-0"};
    const char *dash = strrchr(pod, '-');
    if (!dash || !dash[1] || dash[1 + strspn(dash + 1, "0123456789")])
        return 0;
    for (size_t index = 0; index < sizeof roles / sizeof *roles; index++) {
        size_t length = strlen(roles[index]);
        if ((size_t)(dash - pod) > length && strncmp(dash - length, roles[index], length) == 0)
            return (int)((size_t)(dash - pod) - length);
    }
    return (int)(dash - pod);
}

/* The name that the job's owner would know it by is first. */
static void find_name(char *name, size_t capacity, const char *host)
{
    static const char *const variables[] = {"KERNALIN_JOB",   "SLURM_JOB_ID",
                                            "JOB_NAME",       "TORCHELASTIC_RUN_ID",
                                            "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"};
    for (size_t index = 0; index < sizeof variables / sizeof *variables && !*name; index++) {
        const char *text = getenv(variables[index]);
        if (text && strcmp(text, "none") != 0) /* torchrun's default */
            snprintf(name, capacity, "%s", text);
    }
    const char *master = getenv("MASTER_ADDR");
    const char *port = getenv("MASTER_PORT");
    if (!*name && getenv("KUBERNETES_SERVICE_HOST"))
        snprintf(name, capacity, "%.*s", job_length_in(host), host);
    if (!*name && master && port)
        snprintf(name, capacity, "%s:%s", master, port);
}

void kl_find_job(struct kl_job *job, const char *host)
{
    unsigned launcher = find_launcher();
    int32_t size = launcher < LAUNCHERS ? number_in(launchers[launcher].size) : -1;
    int32_t restarts = number_in("TORCHELASTIC_RESTART_COUNT");
    int32_t requeues = number_in("SLURM_RESTART_COUNT");
    memset(job, 0, sizeof *job);
    find_name(job->name, sizeof job->name, host);
    job->size = size > 0 ? (uint32_t)size : 0;
    job->attempt =
        (restarts > 0 ? (uint32_t)restarts : 0) + (requeues > 0 ? (uint32_t)requeues : 0);
    job->checksum = KL_CHECKSUM(job);
}
