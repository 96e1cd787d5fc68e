#include "decoder/findings/finding.h"

#include <assert.h>

void kl_add_number(struct kl_metrics *metrics, const char *name, double number)
{
    assert(metrics->count < KL_MAX_METRICS);
    metrics->item[metrics->count++] = (struct kl_metric){name, number, NULL, false};
}

void kl_add_text(struct kl_metrics *metrics, const char *name, const char *text)
{
    assert(metrics->count < KL_MAX_METRICS);
    metrics->item[metrics->count++] = (struct kl_metric){name, __builtin_nan(""), text, false};
}

void kl_add_flag(struct kl_metrics *metrics, const char *name, bool flag)
{
    kl_add_number(metrics, name, flag);
    metrics->item[metrics->count - 1].is_flag = true;
}

const struct kl_metric *kl_metric_of(const struct kl_metrics *metrics, const char *name)
{
    for (size_t index = 0; index < metrics->count; index++) {
        if (strcmp(metrics->item[index].name, name) == 0)
            return &metrics->item[index];
    }
    return NULL;
}

void kl_add_row(struct kl_exhibit *exhibit, const char *label, const char *value,
                const char *remark)
{
    assert(exhibit->row_count < KL_MAX_ROWS);
    exhibit->row[exhibit->row_count].label = label;
    exhibit->row[exhibit->row_count].value = value;
    exhibit->row[exhibit->row_count++].remark = remark;
}

struct kl_metrics *kl_add_culprit(struct kl_exhibit *exhibit, struct kl_site site,
                                  const char *summary)
{
    assert(exhibit->culprit_count < KL_MAX_CULPRITS);
    struct kl_culprit *culprit = &exhibit->culprit[exhibit->culprit_count++];
    culprit->site = site;
    culprit->summary = summary;
    return &culprit->metrics;
}

struct kl_site kl_first_known_site(const struct kl_exhibit *exhibit)
{
    for (size_t index = 0; index < exhibit->culprit_count; index++) {
        if (exhibit->culprit[index].site.key)
            return exhibit->culprit[index].site;
    }
    return exhibit->culprit[0].site;
}
