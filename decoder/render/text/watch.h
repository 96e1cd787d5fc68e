/* Running jobs, as one screen. */
#ifndef KL_RENDER_TEXT_WATCH_H
#define KL_RENDER_TEXT_WATCH_H

#include <stdio.h>

#include "decoder/findings/report/watch.h"

/* `where` says what is being watched. */
void kl_render_screen(FILE *out, struct kl_watcher *watcher, const char *where, unsigned lines);

#endif
