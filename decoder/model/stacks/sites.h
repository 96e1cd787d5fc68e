/* Turns a stack into the line that the user can change. */
#ifndef KL_MODEL_STACKS_SITES_H
#define KL_MODEL_STACKS_SITES_H

#include "decoder/base/table.h"
#include "decoder/model/stacks/addr2line.h"
#include "decoder/read/trace.h"

/* Whether the place is only the name of an operator, as in a profile without stacks. */
static inline bool kl_is_operator(const struct kl_place *place)
{
    return place->file && !place->line && strcmp(place->file, KL_OPERATOR_FILE) == 0;
}

struct kl_site {
    struct kl_place place;
    struct kl_place inside;    /* the innermost line of a library other than PyTorch, if deeper */
    const char *backward_node; /* if the work was done for the backward() call at `place` */
    struct kl_place forward;   /* the line of the forward pass that made that node */
    uint32_t forward_stack;
    uint32_t compiled_from; /* the stack that torch.compile made this work from; or 0 */
    uint64_t key;           /* the same for the same file and line; 0 if there is no place */
};

struct kl_sites {
    const struct kl_trace *trace;
    struct kl_arena *arena; /* owns every text that comes back, so they may outlive the trace */
    struct kl_table by_stack;
    struct kl_table by_address;
    struct kl_table by_name;
    struct kl_symbolizer symbolizer;
    struct kl_symbol_cache *own_symbols;
    const char *missing_module; /* the first for lack of which a site has no line */
};

/* `symbols` may be NULL. */
struct kl_sites kl_sites_new(const struct kl_trace *trace, struct kl_symbol_cache *symbols,
                             struct kl_arena *arena);
void kl_sites_free(struct kl_sites *sites);

struct kl_site kl_site_of(struct kl_sites *sites, uint32_t stack);

/* The same, but for backward work the line of the forward pass that it is for. */
struct kl_site kl_forward_site_of(struct kl_sites *sites, uint32_t stack);

/* Whether a frame is one of PyTorch's, Python's or CUDA's own, which no user edits. */
bool kl_is_runtime_frame(struct kl_sites *sites, uint32_t frame);

/* One frame for display. Native frames of known libraries are not symbolized. */
struct kl_place kl_place_of(struct kl_sites *sites, uint32_t frame);

/* Whether the place is a line of the job's own, and not of a library. */
bool kl_is_users(const struct kl_sites *sites, const struct kl_place *place);

/* The file name of the module that called CUDA, or NULL if that was Python itself. */
const char *kl_library_of(struct kl_sites *sites, uint32_t native_stack);

/* Demangled, and shortened unless `whole`. NULL if unknown. */
const char *kl_kernel_name(struct kl_sites *sites, uint32_t kernel, bool whole);

/* "train.py:12", for a sentence. */
const char *kl_where(struct kl_arena *arena, const struct kl_place *place);

#endif
