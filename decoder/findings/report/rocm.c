#include "decoder/findings/report/rocm.h"

#include "decoder/findings/wording.h"
#include "decoder/frameworks/frameworks.h"

static bool advises_recording(const char *text)
{
    return text && (strstr(text, "`kernalin run`") || strstr(text, "KERNALIN_MODE"));
}

static const char *in_rocms_terms(struct kl_arena *arena, const char *text)
{
    for (const struct kl_framework_row *row = kl_framework_rows[KL_ROCM_TERM];
         text && row->framework; row++) {
        const char *term = row->test[0].text;
        for (const char *at = NULL; (at = strstr(text, term));)
            text =
                kl_format(arena, "%.*s%s%s", (int)(at - text), text, row->fix, at + strlen(term));
    }
    return text;
}

void kl_reword_for_rocm(const struct kl_rule_input *input, struct kl_check *check,
                        size_t first_finding)
{
    struct kl_arena *arena = input->arena;
    check->reason =
        advises_recording(check->reason) ? KL_NEEDS_NVIDIA : in_rocms_terms(arena, check->reason);
    for (size_t index = first_finding; index < input->findings->count; index++) {
        struct kl_finding *finding = &input->findings->item[index];
        finding->title = in_rocms_terms(arena, finding->title);
        finding->advice = in_rocms_terms(arena, finding->advice);
        finding->wont_help = in_rocms_terms(arena, finding->wont_help);
    }
}
