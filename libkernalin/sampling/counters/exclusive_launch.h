/* Gives one launch the GPU to itself: other threads' work waits at a gate, and the launch waits for
 * work that was submitted before. Every wait has a limit, since the GPU may be waiting for the
 * CPU. */
#ifndef KL_SAMPLING_COUNTERS_EXCLUSIVE_LAUNCH_H
#define KL_SAMPLING_COUNTERS_EXCLUSIVE_LAUNCH_H

#include <stdbool.h>
#include <stdint.h>

/* False if the driver is too old. */
bool kl_can_launch_exclusively(void);

/* The rest are for one thread at a time, which is not inside the gate. */

/* Closes kl_work_gate. False, with the gate open again, if a thread stays inside or a capture is
 * open. */
bool kl_hold_work(void);

/* Runs a function with the context current, on a thread that may have another. */
void kl_within_context(const void *context, void (*run)(void));

/* Whether all of the context's work has ended. */
bool kl_await_idle(const void *context);

/* Around one launch. The second returns the kernel's length, or 0 if it has not ended by itself. */
bool kl_trial_run_begin(uint64_t stream);
double kl_trial_run_end(uint64_t stream);

#endif
