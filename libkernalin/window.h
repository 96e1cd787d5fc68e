/* Windows: short stretches of a run in which the recorder also notes shapes, modules and operators.
 *
 * One opens whenever the job does something new, and otherwise once a minute. It lasts for a fixed
 * number of events. Beyond the first few, windows may take only a fixed number of events per
 * second. Any thread. */
#ifndef KL_WINDOW_H
#define KL_WINDOW_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "libkernalin/config.h"

extern _Atomic bool kl_window_flag;

static inline bool kl_window_is_open(void)
{
    return __builtin_expect(atomic_load_explicit(&kl_window_flag, memory_order_relaxed), 0);
}

/* When recording starts. Opens the first. */
void kl_windows_start(enum kl_shapes shapes);

/* Whether the user wants operators' shapes in them. */
enum kl_shapes kl_window_shapes(void);

/* The job has done something new. Opens a window or extends the open one, if that is affordable. */
void kl_window_request(void);

/* Opens one if none has been asked for in a while. */
void kl_window_request_if_due(void);

/* Closes the window once it has had all its events. */
void kl_window_spend(uint32_t events);

/* Each rises: the first with each window, and the second with each request that was granted. */
uint32_t kl_window_number(void);
uint32_t kl_window_requests(void);

#endif
