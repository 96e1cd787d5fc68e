/* The pieces that a text report's first screen and its details share. */
#ifndef KL_RENDER_TEXT_REPORT_PARTS_H
#define KL_RENDER_TEXT_REPORT_PARTS_H

#include "decoder/render/render.h"
#include "decoder/render/text/terminal.h"

struct kl_writer {
    struct kl_terminal page;
    struct kl_report *report;
    struct kl_arena *arena;
    const struct kl_text_options *options;
    size_t shown; /* how many lines, actions and notes each list may have */
    bool spaced;
    bool scored;
    bool terse; /* checks that could not run are only named */
};

void kl_put(struct kl_writer *writer, const char *label, const char *text);
void kl_put_gap(struct kl_writer *writer);
void kl_put_evidence_table(struct kl_writer *writer, const struct kl_evidence_table *table,
                           size_t most);
/* A clause, or nothing. */
const char *kl_cost_text(struct kl_writer *writer, double share, bool had_cupti);
const char *kl_describe_process(struct kl_writer *writer, const struct kl_summary *process);

/* The calls that have not returned. Returns how many there are, of which it prints no more than
 * `room`. */
size_t kl_put_calls(struct kl_writer *writer, const struct kl_summary *process, const char *prefix,
                    size_t room);
void kl_put_next(struct kl_writer *writer, const char *command);

/* In details.c: what `--at` asks for, and what `--all` adds. */
void kl_put_moment(struct kl_writer *writer);
void kl_put_details(struct kl_writer *writer);

#endif
