/* Findings that the user has chosen to live with. */
#ifndef KL_FINDINGS_REPORT_SILENCE_H
#define KL_FINDINGS_REPORT_SILENCE_H

#include "decoder/findings/rule.h"

#define KL_IGNORE_FILE ".kernalinignore"

struct kl_silence {
    const struct kl_rule *rule;
    const char *file; /* the end of a path; NULL for anywhere */
    unsigned line;    /* 0 for any */
};

/* A zeroed one silences nothing, and reads each KL_IGNORE_FILE once it is needed. */
struct kl_silences {
    struct kl_arena arena;
    KL_LIST(struct kl_silence) list;
    KL_LIST(const char *) searched; /* folders */
    KL_LIST(const char *) errors;   /* in those files */
};

/* Takes RULE[:FILE[:LINE]]. Returns what is wrong with it, or NULL. */
const char *kl_add_silence(struct kl_silences *silences, const char *text);

/* Reads the files in the working folder and in the folder of the finding's line, and in the folders
 * above them. What ends a job is never silenced. */
bool kl_is_silenced(struct kl_silences *silences, const struct kl_finding *finding);

/* The first of those, so that its mistakes show even where there is no finding. */
void kl_read_silences_here(struct kl_silences *silences);

void kl_silences_free(struct kl_silences *silences);

#endif
