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

void kl_add_row(struct kl_evidence_table *table, const char *label, const char *value,
                const char *remark)
{
    assert(table->row_count < KL_MAX_ROWS);
    table->row[table->row_count].label = label;
    table->row[table->row_count].value = value;
    table->row[table->row_count++].remark = remark;
}

struct kl_metrics *kl_add_blamed_line(struct kl_evidence_table *table, struct kl_site site,
                                      const char *summary)
{
    assert(table->blamed_line_count < KL_MAX_BLAMED_LINES);
    struct kl_blamed_line *blamed_line = &table->blamed_line[table->blamed_line_count++];
    blamed_line->site = site;
    blamed_line->summary = summary;
    return &blamed_line->metrics;
}

struct kl_site kl_first_known_site(const struct kl_evidence_table *table)
{
    for (size_t index = 0; index < table->blamed_line_count; index++) {
        if (table->blamed_line[index].site.key)
            return table->blamed_line[index].site;
    }
    return table->blamed_line[0].site;
}
