/* Counts each instruction of one launch, with CUPTI's SASS metrics, and finds the lines of the
 * kernel's source that waste most. One thread at a time, with the range profiler closed. */
#ifndef KL_SAMPLING_COUNTERS_SOURCE_LINES_H
#define KL_SAMPLING_COUNTERS_SOURCE_LINES_H

#include "libkernalin/format/counters.h"

/* From an open libcupti. Uses the loader. */
void kl_source_lines_load(void *library);

/* False if this CUPTI or chip cannot count instructions. */
bool kl_source_lines_plan(const char *chip);

/* If this returns true, the next must follow the launch. */
bool kl_source_lines_begin(const void *context, unsigned device);

/* Each line is by kl_pack_line, and the largest is first. With no `lines`, it only undoes the
 * patching. */
void kl_source_lines_end(const void *context, unsigned device,
                         uint64_t lines[KL_LINE_CAUSES][KL_LINES_PER_CAUSE]);

#endif
