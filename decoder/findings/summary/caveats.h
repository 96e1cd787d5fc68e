/* The limits of a process's evidence, as sentences in its summary. For summary.c. */
#ifndef KL_FINDINGS_SUMMARY_CAVEATS_H
#define KL_FINDINGS_SUMMARY_CAVEATS_H

#include "decoder/findings/summary/summary.h"

/* Also takes its losses and its facts. */
void kl_take_notes(struct kl_summary *summary, const struct kl_trace *trace,
                   struct kl_arena *arena);

/* If the input's GPU reserved more than the limit given. */
void kl_note_limit(struct kl_summary *summary, const struct kl_rule_input *input);

/* Once the sites that the report names have been looked up. */
void kl_note_missing_module(struct kl_summary *summary, const struct kl_rule_input *input);

#endif
