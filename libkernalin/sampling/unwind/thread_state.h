/* Gets the registers of another thread of this process, with no signal and without stopping it.
 * Sampler thread only. */
#ifndef KL_SAMPLING_UNWIND_THREAD_STATE_H
#define KL_SAMPLING_UNWIND_THREAD_STATE_H

#include <sys/types.h>

#include "libkernalin/sampling/unwind/eh_frame.h"

struct kl_thread_state {
    uintptr_t registers[KL_OTHER_REGISTER + 1]; /* 0 if unknown */
    /* A running thread's stack is copied. A blocked thread's is read in place. */
    const uint8_t *copy;
    uintptr_t copy_start;
    size_t copy_bytes;
    uint64_t cpu_ns; /* of a blocked thread, so far */
};

/* False if the thread is running or gone. Linux gives only the stack pointer and the program
 * counter. */
bool kl_blocked_state(pid_t tid, struct kl_thread_state *state);

/* Whether the thread has not run since kl_blocked_state gave this. */
bool kl_is_still_blocked(pid_t tid, const struct kl_thread_state *state);

/* False unless the thread runs its own code within a millisecond. The modules that are known on
 * return were checked just before the copy. The copy lasts until the next call. */
bool kl_running_state(pid_t tid, struct kl_thread_state *state);

/* Why kl_running_state can never succeed, or NULL. */
const char *kl_running_state_refusal(void);

/* In a forked child, from the thread that forked. */
void kl_blocked_state_forget(void);
void kl_running_state_forget(void);

#endif
