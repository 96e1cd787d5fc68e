/* Lays text out for a terminal: 100 columns, labels in a margin, nothing that could steer it. */
#ifndef KL_RENDER_TEXT_TERMINAL_H
#define KL_RENDER_TEXT_TERMINAL_H

#include <stdbool.h>
#include <stdio.h>

#include "decoder/base/memory.h"

enum {
    KL_TERMINAL_COLUMNS = 100,
    KL_TERMINAL_MARGIN = 12,
};

struct kl_terminal {
    FILE *out; /* NULL only counts the lines */
    struct kl_arena *arena;
    unsigned lines;
    bool has_colour;
};

enum kl_tone {
    KL_PLAIN,
    KL_GOOD,
    KL_WARNS,
    KL_ALARMS,
};

/* In colour on a terminal, unless NO_COLOR is set. */
struct kl_terminal kl_terminal_on(FILE *out, struct kl_arena *arena);

/* A paragraph that stands out; one line that does; and the last line, a command to copy. */
void kl_terminal_headline(struct kl_terminal *page, enum kl_tone tone, const char *text);
void kl_terminal_heading(struct kl_terminal *page, const char *text);
void kl_terminal_next(struct kl_terminal *page, const char *command);

/* Wraps at spaces, and indents to `margin`. The label, which may be empty, is ours and stands in
 * it. */
void kl_terminal_paragraph(struct kl_terminal *page, const char *label, unsigned margin,
                           const char *text);

/* One of a list: indented a little, and further where it runs on. */
void kl_terminal_item(struct kl_terminal *page, const char *text);

/* Not wrapped, so that it can be copied. */
void kl_terminal_line(struct kl_terminal *page, const char *text);

#endif
