/* A process's whole run in words: its peak, OOMs, errors and stalls. */
#ifndef KL_RENDER_TEXT_WHOLE_RUN_H
#define KL_RENDER_TEXT_WHOLE_RUN_H

#include "decoder/render/text/report_parts.h"

/* One for each, and then NULL. */
const char **kl_whole_run_sentences(struct kl_arena *arena,
                                    const struct kl_whole_run_summary *whole);

/* The peak and the first incident of each group, of those that the ring has overwritten; or NULL.
 */
const char *kl_overwritten_text(struct kl_arena *arena, const struct kl_whole_run_summary *whole);

void kl_put_whole_run(struct kl_writer *writer, const struct kl_whole_run_summary *whole);

#endif
