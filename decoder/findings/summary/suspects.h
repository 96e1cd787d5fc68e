/* The launches that may have crashed or be stuck, likeliest first. */
#ifndef KL_FINDINGS_SUMMARY_SUSPECTS_H
#define KL_FINDINGS_SUMMARY_SUSPECTS_H

#include "decoder/findings/rule.h"

/* The launches of one kernel from one line. */
struct kl_suspect {
    const char *kernel; /* NULL for a graph, or if it is unknown */
    bool is_graph;
    bool is_users;                          /* and no library's kernel */
    const struct kl_framework_row *asserts; /* what the kernel checks; may be NULL */
    struct kl_site site;
    size_t launches;
    uint64_t step; /* optimizer steps before the first */
};

struct kl_suspects {
    size_t launches; /* in all */
    size_t distinct; /* by kernel and line, of which the first few are listed */
    size_t count;
    size_t leaders; /* how many of them are equally likely, and likelier than the rest */
    struct kl_suspect item[KL_MAX_BLAMED_LINES];
};

/* What the GPU was held up by, while the host was in a call that did not return. */
struct kl_blockage {
    bool is_moving;     /* its progress marks show that nothing held it up */
    bool has_stopped;   /* some stream is standing before a mark */
    int64_t since_ns;   /* since when it had made no progress, as far as is known */
    bool is_own_kernel; /* a stream stopped among the suspects, with no other stream to wait for */
    struct kl_suspects kernels;
    struct kl_suspects collectives;
    int64_t collective_ns; /* when the latest of those was launched; 0 if there is none */
};

struct kl_suspects kl_crash_suspects(const struct kl_rule_input *input);

/* `call` is the unfinished call, or NULL. */
struct kl_blockage kl_blockage_of(const struct kl_rule_input *input, const struct kl_event *call);

#endif
