/* What the files of `kernalin doctor` share. */
#ifndef KL_CLI_DOCTOR_H
#define KL_CLI_DOCTOR_H

#include "decoder/render/text/terminal.h"

enum kl_health {
    KL_WORKS,
    KL_LIMITED,
    KL_MISSING,
};

struct kl_doctor {
    struct kl_arena arena;
    struct kl_terminal page;
    const char *python;
    const char *library;
    bool has_driver;
};

void kl_doctor_say(struct kl_doctor *doctor, enum kl_health health, const char *subject,
                   const char *text);

/* The driver, NVML, and who may read counters. */
void kl_check_gpu(struct kl_doctor *doctor);

#endif
