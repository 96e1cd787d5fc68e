/* Marks what nearly every event touches. Between two events the host's own work evicts much of the
 * CPU's caches and TLBs, so the linker is told to keep these together, on few lines and pages. */
#ifndef KL_HOT_H
#define KL_HOT_H

#define KL_HOT_CODE __attribute__((hot))

/* Only for small variables that are seldom written, since they share cache lines. */
#define KL_HOT_DATA __attribute__((section(".data.hot")))

#endif
