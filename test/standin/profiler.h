#ifndef STANDIN_PROFILER_H
#define STANDIN_PROFILER_H

#include "test/standin/cuda.h"

void standin_count_kernel(const struct standin_work *work);
bool standin_monitor_is_held(void);

#endif
