/* One process's recording, from its first use of CUDA to its end. Any thread. */
#ifndef KL_SESSION_H
#define KL_SESSION_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum kl_session_state {
    KL_SESSION_IDLE, /* CUDA has not been used yet, by this process itself */
    KL_SESSION_RECORDING,
    KL_SESSION_OVER, /* calls pass through unrecorded from now on */
};

/* Stored with release once everything that a hook uses is set up. */
extern _Atomic int kl_session_state;

/* Differs in each forked child, which has a new file and a new dictionary. */
extern uint32_t kl_session_generation;

static inline enum kl_session_state kl_session(void)
{
    return (enum kl_session_state)atomic_load_explicit(&kl_session_state, memory_order_acquire);
}

/* Starts recording unless that has been tried. Returns whether events may now be staged. The
 * caller has set kl_self.busy. */
bool kl_session_start(void);

/* Ends recording after a failure that has been reported. The file stays readable. */
void kl_session_abandon(void);

/* Notes an orderly end and nothing more. Safe in a signal handler and after vfork. */
void kl_session_mark_exit(int status);

/* Notes the signal that the process is about to die of, or with 0 that it has not. Safe in the same
 * places. */
void kl_session_mark_signal(int signal);

/* Notes an end that has no status, and that may still fail, as exec can. The second undoes the
 * note. */
void kl_session_mark_leaving(void);
void kl_session_mark_staying(void);

#endif
