#include "decoder/render/text/terminal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "decoder/render/safe_text.h"

#define BOLD "\033[1m"
#define CYAN "\033[36m"
#define RESET "\033[0m"

struct kl_terminal kl_terminal_on(FILE *out, struct kl_arena *arena)
{
    const char *failed_alloc = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    return (struct kl_terminal){out, arena,
                                .has_colour = isatty(fileno(out)) &&
                                              !(failed_alloc && *failed_alloc) &&
                                              !(terminal && strcmp(terminal, "dumb") == 0)};
}

static void put_styled(const struct kl_terminal *page, const char *style, unsigned width,
                       size_t bytes, const char *text)
{
    bool is_styled = page->has_colour && *style && bytes;
    if (page->out)
        fprintf(page->out, "%s%-*.*s%s", is_styled ? style : "", (int)width, (int)bytes, text,
                is_styled ? RESET : "");
}

static void put_line(struct kl_terminal *page, const char *label, unsigned margin,
                     const char *style, size_t bytes, const char *text)
{
    put_styled(page, BOLD, margin, strlen(label), label);
    put_styled(page, style, 0, bytes, text);
    put_styled(page, "", 0, 1, "\n");
    page->lines++;
}

static int continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* How many bytes go on this line: up to the last space that fits, or else a full line. */
static size_t fitting_bytes(const char *text, unsigned columns)
{
    size_t end = 0;
    for (unsigned used = 0; text[end] && used < columns; used++) {
        for (end++; continues_character(text[end]);)
            end++;
    }
    const char *space = text[end] ? memrchr(text, ' ', end + 1) : NULL;
    return space && space > text ? (size_t)(space - text) : end;
}

static void wrap(struct kl_terminal *page, const char *label, unsigned margin,
                 unsigned later_margin, const char *style, const char *text)
{
    text = kl_terminal_text(page->arena, text);
    do {
        size_t bytes = fitting_bytes(text, KL_TERMINAL_COLUMNS - margin);
        put_line(page, label, margin, style, bytes, text);
        text += bytes + strspn(text + bytes, " ");
        label = "";
        margin = later_margin;
    } while (*text);
}

void kl_terminal_paragraph(struct kl_terminal *page, const char *label, unsigned margin,
                           const char *text)
{
    wrap(page, label, margin, margin, "", text);
}

void kl_terminal_item(struct kl_terminal *page, const char *text)
{
    wrap(page, "", 2, KL_TERMINAL_MARGIN, "", text);
}

void kl_terminal_headline(struct kl_terminal *page, enum kl_tone tone, const char *text)
{
    static const char *const styles[] = {BOLD, "\033[1;32m", "\033[1;33m", "\033[1;31m"};
    wrap(page, "", 0, 0, styles[tone], text);
}

void kl_terminal_line(struct kl_terminal *page, const char *text)
{
    text = kl_terminal_text(page->arena, text);
    put_line(page, "", 0, "", strlen(text), text);
}

void kl_terminal_heading(struct kl_terminal *page, const char *text)
{
    wrap(page, "", 0, 0, BOLD, text);
}

void kl_terminal_next(struct kl_terminal *page, const char *command)
{
    command = kl_terminal_text(page->arena, command);
    put_line(page, "Next", KL_TERMINAL_MARGIN, CYAN, strlen(command), command);
}
