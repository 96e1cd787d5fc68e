/* A file that a command writes. It is made beside its target and then renamed, so that a failure
 * leaves what was there. Like a trace, it is for its owner alone. */
#ifndef KL_CLI_OUTPUT_H
#define KL_CLI_OUTPUT_H

#include <stdio.h>

#include "decoder/cli/traces.h"

struct kl_output {
    FILE *file;
    const char *target;  /* NULL for stdout */
    const char *scratch; /* NULL if it is written in place, as /dev/null is */
};

/* "-" and NULL are stdout. It refuses to replace a trace, or one of the inputs. Each is false after
 * complaining. */
bool kl_output_open(struct kl_output *output, const char *target, struct kl_traces *inputs);
bool kl_output_close(struct kl_output *output, bool keeps);

/* For a file that a service reads: it gets the permissions of any new file. */
void kl_output_share(const struct kl_output *output);

#endif
