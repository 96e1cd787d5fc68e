#include "decoder/model/time/step_breakdown.h"

void kl_steps_add(struct kl_steps *steps, const struct kl_step *step)
{
    kl_histogram_add(&steps->lengths, step->ns);
    steps->launches += step->launches;
    for (unsigned category = 0; category < KL_TIME_CATEGORIES; category++)
        steps->category_ns[category] += step->category_ns[category];
    unsigned place = KL_SLOWEST_STEPS;
    for (; place && steps->slowest[place - 1].ns < step->ns; place--) {
        if (place < KL_SLOWEST_STEPS)
            steps->slowest[place] = steps->slowest[place - 1];
    }
    if (place < KL_SLOWEST_STEPS)
        steps->slowest[place] = *step;
}
