/* What the model tells the timelines of one process. They may take it in later, on a thread of
 * their own, so nothing else may touch a timeline or its results until the feed is closed. */
#ifndef KL_MODEL_TIME_TIMELINE_FEED_H
#define KL_MODEL_TIME_TIMELINE_FEED_H

#include "decoder/model/time/timeline.h"

struct kl_timeline_feed;

/* Without a thread, a timeline has taken in each thing by the time that its function returns. */
struct kl_timeline_feed *kl_feed_new(const struct kl_step_tracker *steps, bool has_thread);

/* Waits until the timelines have taken in everything, and frees the feed. */
void kl_feed_close(struct kl_timeline_feed *feed);

/* Work, synchronizations and driver memory that ran. A copy has been classified. */
void kl_feed_call(struct kl_timeline_feed *feed, struct kl_timeline *timeline,
                  const struct kl_event *event, struct kl_call_context context);

/* CUPTI's activity, an NVML sample, captured work, or a call that builds a graph. */
void kl_feed_event(struct kl_timeline_feed *feed, struct kl_timeline *timeline,
                   const struct kl_event *event);

/* A timing, with the kind of the call that was timed. A copy has been classified. */
void kl_feed_timing(struct kl_timeline_feed *feed, struct kl_timeline *timeline,
                    const struct kl_event *timed_call);

void kl_feed_input(struct kl_timeline_feed *feed, struct kl_timeline *timeline,
                   struct kl_input_wait wait);

/* The length of a launch whose counters were read. */
void kl_feed_counted(struct kl_timeline_feed *feed, struct kl_timeline *timeline,
                     const struct kl_call_key *key, double ns);

/* Whether CUPTI records the calls from here on. */
void kl_feed_tracing(struct kl_timeline_feed *feed, struct kl_timeline *timeline, bool is_traced);

void kl_feed_period_end(struct kl_timeline_feed *feed, struct kl_timeline *timeline,
                        const struct kl_period_end *end);

#endif
