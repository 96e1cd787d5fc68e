/* What `kernalin whatif` says about one device of one process. It outlives the model. */
#ifndef KL_FINDINGS_REPORT_WHATIF_H
#define KL_FINDINGS_REPORT_WHATIF_H

#include "decoder/findings/report/report.h"
#include "decoder/findings/report/whatif_change.h"
#include "decoder/replay/conf_search.h"

struct kl_scenario {
    struct kl_prediction prediction;
    int64_t change_bytes;     /* from the recorded peak */
    const char *outcome_text; /* "fits", or how it fails */
    struct kl_site failed_site;
    kl_sentences remarks;
    struct kl_change_answer change;
};

struct kl_whatif_answer {
    const char *path;
    int rank; /* -1 if unknown, as is the pid */
    int64_t pid;
    unsigned device;
    const char *torch_version; /* NULL if unknown */
    uint64_t events;

    const char *recorded_text;
    uint64_t recorded_peak_bytes;
    uint64_t recorded_driver_allocs;
    uint64_t recorded_failed_allocs;
    struct kl_outcome baseline;
    struct kl_outcome control;
    bool opens_mid_run;
    const char *accuracy;

    const char *verdict;
    bool was_asked; /* the scenarios are the user's, in order; else a search's, ranked */
    KL_LIST(struct kl_scenario) scenarios;
    size_t headline; /* the scenario that the verdict is about */
    kl_sentences caveats;
};

struct kl_question {
    const char *const *confs; /* with none and no change, the settings are searched */
    size_t conf_count;
    struct kl_change_question change;
    uint64_t limit_bytes;
    int device; /* -1 for all */
    struct kl_window window;
};

/* A zeroed one is ready for use. */
struct kl_whatif_answers {
    struct kl_arena arena;
    KL_LIST(struct kl_whatif_answer) list; /* once concluded, the hardest pressed is first */
    KL_LIST(struct kl_unread) unread;
    const char *mistake; /* in a conf */
};

void kl_whatif_answers_add(struct kl_whatif_answers *answers, const char *path,
                           const struct kl_question *question);
void kl_whatif_answers_conclude(struct kl_whatif_answers *answers);
void kl_whatif_answers_free(struct kl_whatif_answers *answers);

/* What sets it apart: its settings, its change to the job, or both. */
const char *kl_scenario_name(struct kl_arena *arena, const struct kl_scenario *scenario);

/* "PyTorch's defaults" for the empty text. */
const char *kl_conf_name(const char *text);

#endif
