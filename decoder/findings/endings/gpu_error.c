/* The GPU or its driver failed, as NVML or a call's result tells. The Xid errors that a job's own
 * kernels raise are left to `crash`: NVML gives them to every process on the GPU. */
#include "decoder/findings/endings/cuda_errors.h"
#include "decoder/findings/endings/endings.h"

/* A job that made its last call longer after the fault than this has outlived it. */
#define MOST_DELAY_NS (10 * KL_SECOND)
#define LEAST_STOP_NS (2 * KL_SECOND)

struct fault {
    const char *cause; /* NULL if the incident is none of the hardware's */
    const char *text;
    double xid;
};

static struct fault fault_of(struct kl_arena *arena, const struct kl_incident_summary *incident)
{
    const double no_xid = __builtin_nan("");
    if (incident->op == KL_INCIDENT_ERROR)
        return incident->result == KL_ERROR_ECC || incident->result == KL_ERROR_NVLINK
                   ? (struct fault){incident->result == KL_ERROR_ECC ? "ecc" : "nvlink",
                                    kl_cuda_error_of(incident->result)->text, no_xid}
                   : (struct fault){0};
    if (incident->detail == KL_FAULT_DOUBLE_BIT_ECC)
        return (struct fault){"ecc", "a double-bit ECC error", no_xid};
    if (incident->detail == KL_FAULT_GPU_LOST)
        return (struct fault){"lost", "the driver has lost the GPU", no_xid};
    const char *text = kl_hardware_xid_text(incident->bytes);
    return (struct fault){
        text ? "xid" : NULL,
        text ? kl_format(arena, "%s (Xid %llu)", text, (unsigned long long)incident->bytes) : NULL,
        (double)incident->bytes};
}

static bool stopped_job(const struct kl_end_summary *end,
                        const struct kl_incident_summary *incident)
{
    bool is_blocked =
        end->ending == KL_STILL_RUNNING && end->quiet_ns >= LEAST_STOP_NS && end->unfinished_count;
    int64_t stopped_ns = end->crash.result ? end->crash.ns : end->heartbeat_ns - end->quiet_ns;
    return (kl_ended_badly(end) || kl_has_crashed(end) || is_blocked) &&
           stopped_ns - incident->at_ns < MOST_DELAY_NS;
}

static void report(const struct kl_ranks *job, size_t index,
                   const struct kl_incident_summary *incident)
{
    struct kl_arena *arena = job->arena;
    const struct kl_summary *process = &job->processes->item[index];
    struct fault fault = fault_of(arena, incident);
    bool is_fatal = stopped_job(&process->end, incident);
    struct kl_finding *finding =
        kl_add_ending(job, is_fatal ? KL_CRITICAL : KL_WARNING, index, fault.cause);
    finding->device = incident->device;
    finding->title =
        kl_format(arena, "GPU %u on %s failed%s: %s. %s", incident->device, process->identity.host,
                  kl_after_step(arena, incident->step), fault.text,
                  is_fatal ? kl_format(arena, "The job was at %s, and its code is not the cause.",
                                       kl_site_text(arena, &process->end.last_site))
                           : "The job went on, but its results since may be wrong.");
    finding->first_action = is_fatal ? "Run it on another GPU." : NULL;
    finding->advice =
        "Restart from an earlier checkpoint on another GPU, and have this one checked; "
        "the node's kernel log and `nvidia-smi -q` have the details.";
    kl_add_number(&finding->metrics, "xid", fault.xid);
    kl_add_number(&finding->metrics, "at_ns", (double)incident->at_ns);
    kl_add_flag(&finding->metrics, "fatal", is_fatal);
    if (is_fatal)
        kl_lend_advice(job, finding);
}

/* One failure raises several errors. The first that stopped the job stands for them all. */
static bool check_process(const struct kl_ranks *job, size_t index)
{
    const struct kl_summary *process = &job->processes->item[index];
    const struct kl_incident_list *errors = &process->whole_run->incidents[KL_ERRORS];
    const struct kl_incident_summary *chosen = NULL;
    for (const struct kl_incident_summary *error = errors->item;
         error < errors->item + errors->count; error++) {
        if (fault_of(job->arena, error).cause &&
            (!chosen || (!stopped_job(&process->end, chosen) && stopped_job(&process->end, error))))
            chosen = error;
    }
    if (chosen)
        report(job, index, chosen);
    return chosen != NULL;
}

struct kl_check kl_check_gpu_error(const struct kl_ranks *job)
{
    return kl_check_each_end(job, check_process);
}
