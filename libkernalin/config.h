/* The settings, read from the environment when recording starts. A wrong one gets a line on stderr
 * and a safe value. */
#ifndef KL_CONFIG_H
#define KL_CONFIG_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

enum kl_mode {
    KL_MODE_FLIGHT,
    KL_MODE_TIMELINE,
    KL_MODE_COUNTERS,
};

enum kl_pm_sampling {
    KL_PM_WINDOWS,
    KL_PM_ALWAYS,
    KL_PM_OFF,
};

enum kl_progress_marks {
    KL_MARKS_SPARSE,
    KL_MARKS_ALL,
    KL_MARKS_OFF,
};

enum kl_shapes {
    KL_SHAPES_WHERE_SAFE,
    KL_SHAPES_ON,
    KL_SHAPES_OFF,
};

struct kl_config {
    char folder[PATH_MAX]; /* absolute */
    uint64_t cap_bytes;
    uint64_t folder_cap_bytes; /* 0 for none */
    bool stage_in_memory;
    bool without_nvml;
    bool without_timing;
    bool without_stack_samples;
    enum kl_mode mode;
    enum kl_pm_sampling pm_sampling;
    enum kl_progress_marks progress_marks;
    enum kl_shapes shapes;
    uint64_t counter_budget_ns;
    double budget_share; /* 0 for none */
};

/* At load: a relative folder is relative to where the job was started. */
void kl_config_note_start_folder(void);

/* At any time, and silent. */
bool kl_config_is_disabled(void);

/* False, after saying why, if nothing can be recorded. */
bool kl_config_read(struct kl_config *config);

#endif
