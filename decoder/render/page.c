#include "decoder/render/page.h"

#include <string.h>

#include "decoder/render/safe_text.h"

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

static void wrap(struct kl_page *page, const char *label, unsigned margin, unsigned later_margin,
                 const char *text)
{
    text = kl_terminal_text(page->arena, text);
    do {
        size_t bytes = fitting_bytes(text, KL_PAGE_COLUMNS - margin);
        if (page->out)
            fprintf(page->out, "%-*s%.*s\n", (int)margin, label, (int)bytes, text);
        page->lines++;
        text += bytes + strspn(text + bytes, " ");
        label = "";
        margin = later_margin;
    } while (*text);
}

void kl_page_paragraph(struct kl_page *page, const char *label, unsigned margin, const char *text)
{
    wrap(page, label, margin, margin, text);
}

void kl_page_item(struct kl_page *page, const char *text)
{
    wrap(page, "", 2, KL_PAGE_MARGIN, text);
}

void kl_page_line(struct kl_page *page, const char *text)
{
    if (page->out)
        fprintf(page->out, "%s\n", kl_terminal_text(page->arena, text));
    page->lines++;
}
