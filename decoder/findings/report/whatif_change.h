/* `kernalin whatif` with another batch size or with activation checkpointing. */
#ifndef KL_FINDINGS_REPORT_WHATIF_CHANGE_H
#define KL_FINDINGS_REPORT_WHATIF_CHANGE_H

#include "decoder/model/model.h"
#include "decoder/replay/changes/batch.h"
#include "decoder/replay/changes/outlook.h"

#define KL_MAX_BATCH ((uint64_t)1 << 30)

struct kl_change_question {
    uint64_t old_batch; /* 0 if the batch stays */
    uint64_t new_batch; /* 0 for the largest that fits */
    bool checkpoints;
};

static inline bool kl_asks_change(const struct kl_change_question *question)
{
    return question->old_batch || question->checkpoints;
}

/* An unknown figure is NAN. */
struct kl_change_answer {
    const char *text; /* "a batch of 6"; NULL if the job is not changed */
    double batch;
    double largest_batch; /* 0 if none fits */
    bool checkpoints;
    double peak_requested_bytes;
    double least_peak_bytes; /* these two are reserved */
    double most_peak_bytes;
    double added_ns; /* per step */
    double added_share;
    const char *confidence; /* "high", "medium" or "low" */
    const char *basis;      /* why, as sentences */
};

/* One device's job, ready to be changed. */
struct kl_changed_job {
    const struct kl_model *model;
    const struct kl_device_model *device;
    struct kl_change_question question;
    struct kl_program program;
    struct kl_batch_evidence batch;
    kl_layers layers;
};

/* These two return NULL, or why the trace cannot tell. The job must be freed either way. */
const char *kl_changed_job_read(struct kl_changed_job *job, const struct kl_whatif *whatif);

/* Fills in the prediction's outcomes, for its settings. */
const char *kl_predict_change(const struct kl_changed_job *job, struct kl_prediction *prediction,
                              struct kl_change_answer *answer);

void kl_changed_job_free(struct kl_changed_job *job);

#endif
