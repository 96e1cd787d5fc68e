/* Divides the time of each CUDA graph that CUPTI did not see into among its nodes. For this folder
 * alone. */
#ifndef KL_MODEL_TIME_GRAPH_TIME_H
#define KL_MODEL_TIME_GRAPH_TIME_H

#include "decoder/model/time/timeline_state.h"

/* Once every group has its length. A graph's own group keeps only what its nodes do not explain. */
void kl_divide_graph_time(struct kl_timeline *timeline);

#endif
