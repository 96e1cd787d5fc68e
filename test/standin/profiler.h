#ifndef STANDIN_PROFILER_H
#define STANDIN_PROFILER_H

#include "libkernalin/sampling/cupti_abi.h"
#include "test/standin/cuda.h"

void standin_count_kernel(const struct standin_work *work);
void standin_announce_module(const struct kl_cupti_module *module);
bool standin_monitor_is_held(void);

#endif
