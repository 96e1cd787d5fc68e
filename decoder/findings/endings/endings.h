/* What the rules about how a job ended share. They run last, on the processes' summaries, and may
 * read every other rule's findings. */
#ifndef KL_FINDINGS_ENDINGS_ENDINGS_H
#define KL_FINDINGS_ENDINGS_ENDINGS_H

#include "decoder/findings/ranks/ranks.h"
#include "decoder/findings/wording.h"

/* About one process, and good until the next is added. */
struct kl_finding *kl_add_ending(const struct kl_ranks *job, enum kl_severity severity,
                                 size_t process, const char *cause);

/* Gives a new finding's advice to the `hang` finding that names the same process. */
void kl_lend_advice(const struct kl_ranks *job, const struct kl_finding *cause);

/* Whether that rule has a critical finding about the process. */
bool kl_has_critical(const struct kl_ranks *job, size_t process, const char *rule);

/* Runs `check` on each process whose end is in its file. It returns whether it added a finding. */
struct kl_check kl_check_each_end(const struct kl_ranks *job,
                                  bool (*check)(const struct kl_ranks *job, size_t process));

/* Whose general fixes the process gets. */
const char *kl_framework_of(const struct kl_summary *process);

/* " at train.py:24", or nothing if there is no line. */
const char *kl_at_line(struct kl_arena *arena, const struct kl_site *site);

/* "gather_rows at train.py:24". */
const char *kl_suspect_text(struct kl_arena *arena, const struct kl_suspect *suspect);

/* The same if there is only one; else "one of 5 launches, most likely ...". */
const char *kl_suspects_text(struct kl_arena *arena, const struct kl_suspects *suspects);

/* Gives the finding its site, kernel, lines and metrics. */
void kl_list_suspects(struct kl_arena *arena, const struct kl_suspects *suspects,
                      struct kl_finding *finding);

/* A sentence on how to find the one launch, after a space; or nothing. */
const char *kl_narrowing_text(const struct kl_summary *process, const struct kl_suspects *suspects);

#endif
