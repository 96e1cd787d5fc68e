/* Kernel names, paths and the like are the user's, and may hold any bytes. */
#ifndef KL_RENDER_SAFE_TEXT_H
#define KL_RENDER_SAFE_TEXT_H

#include "decoder/base/memory.h"

/* Valid UTF-8: each stray byte becomes \xNN. */
char *kl_valid_text(struct kl_arena *arena, const char *text);

/* The same, and so do control characters and those that reorder a line. */
char *kl_terminal_text(struct kl_arena *arena, const char *text);

/* As one word of a shell command. */
const char *kl_shell_word(struct kl_arena *arena, const char *text);

#endif
