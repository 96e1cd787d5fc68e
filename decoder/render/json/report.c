/* The field names are a promise: docs/json.md. */
#include "decoder/render/json/report.h"

#include <math.h>

static void put_metrics(yajl_gen json, const struct kl_metrics *metrics)
{
    kl_json_begin_object(json, "metrics");
    for (const struct kl_metric *metric = metrics->item; metric < metrics->item + metrics->count;
         metric++) {
        if (metric->text)
            kl_json_text(json, metric->name, metric->text);
        else if (metric->is_flag)
            kl_json_flag(json, metric->name, metric->number != 0);
        else
            kl_json_number(json, metric->name, metric->number);
    }
    yajl_gen_map_close(json);
}

void kl_json_blamed_lines(yajl_gen json, const char *key, const struct kl_evidence_table *table)
{
    kl_json_begin_array(json, key);
    for (size_t index = 0; index < table->blamed_line_count; index++) {
        kl_json_begin_object(json, NULL);
        kl_json_site(json, "site", &table->blamed_line[index].site);
        put_metrics(json, &table->blamed_line[index].metrics);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

static void put_sharers(yajl_gen json, const struct kl_report *report,
                        const struct kl_finding *finding)
{
    kl_json_begin_array(json, "processes");
    for (size_t index = 0; index < finding->process_count; index++)
        kl_json_count(json, NULL, finding->processes[index]);
    yajl_gen_array_close(json);
    kl_json_begin_array(json, "ranks");
    for (size_t index = 0; index < finding->process_count; index++) {
        int rank = report->processes.item[finding->processes[index]].rank;
        if (rank >= 0)
            kl_json_count(json, NULL, (uint64_t)rank);
    }
    yajl_gen_array_close(json);
}

void kl_json_finding(yajl_gen json, const char *key, const struct kl_report *report,
                     const struct kl_finding *finding)
{
    if (!finding) {
        kl_json_null(json, key);
        return;
    }
    kl_json_begin_object(json, key);
    kl_json_text(json, "rule", finding->rule);
    kl_json_text(json, "severity", kl_severity_names[finding->severity]);
    kl_json_text(json, "evidence", kl_evidence_names[finding->evidence]);
    kl_json_count(json, "process", finding->process);
    put_sharers(json, report, finding);
    kl_json_count(json, "device", finding->device);
    kl_json_text(json, "title", finding->title);
    kl_json_text(json, "advice", finding->advice);
    kl_json_text(json, "wont_help", finding->wont_help);
    kl_json_site(json, "site", &finding->site);
    kl_json_site(json, "asked_at", &finding->asked_at);
    kl_json_site(json, "surfaced_at", &finding->surfaced_at);
    kl_json_text(json, "kernel", finding->kernel);
    put_metrics(json, &finding->metrics);
    kl_json_blamed_lines(json, "lines", &finding->table);
    yajl_gen_map_close(json);
}

void kl_json_silenced(yajl_gen json, const struct kl_report *report)
{
    kl_json_begin_array(json, "silenced");
    for (size_t index = 0; index < report->silenced.count; index++)
        kl_json_finding(json, NULL, report, &report->silenced.item[index]);
    yajl_gen_array_close(json);
}

void kl_json_checks(yajl_gen json, const struct kl_report *report)
{
    kl_json_begin_array(json, "checks");
    for (size_t rule = 0; rule < KL_RULE_COUNT; rule++) {
        kl_json_begin_object(json, NULL);
        kl_json_text(json, "rule", kl_rules[rule].name);
        kl_json_text(json, "status", kl_status_names[report->check[rule].status]);
        kl_json_text(json, "reason", report->check[rule].reason);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

void kl_json_unread(yajl_gen json, const struct kl_unread *unread, size_t count)
{
    kl_json_begin_array(json, "unread");
    for (size_t index = 0; index < count; index++) {
        kl_json_begin_object(json, NULL);
        kl_json_text(json, "path", unread[index].path);
        kl_json_text(json, "error", unread[index].error);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

static void put_job(yajl_gen json, const struct kl_report *report)
{
    kl_json_begin_object(json, "job");
    kl_json_text(json, "name", *report->job.identity.name ? report->job.identity.name : NULL);
    kl_json_number(json, "ranks",
                   report->job.identity.size ? (double)report->job.identity.size : NAN);
    kl_json_begin_array(json, "missing_ranks");
    for (size_t index = 0; index < report->job.missing_count; index++)
        kl_json_number(json, NULL, report->job.missing_ranks[index]);
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
}

static void put_runs(yajl_gen json, const kl_runs *runs)
{
    kl_json_begin_array(json, "runs");
    for (size_t index = 0; index < runs->count; index++) {
        const struct kl_listed_run *run = &runs->item[index];
        kl_json_begin_object(json, NULL);
        kl_json_text(json, "folder", run->folder);
        kl_json_count(json, "number", run->number);
        kl_json_text(json, "job", run->job);
        kl_json_count(json, "files", run->processes);
        kl_json_count(json, "started", run->start_ns / KL_SECOND);
        kl_json_flag(json, "chosen", run->is_chosen);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

void kl_render_json(FILE *out, const struct kl_report *report, const kl_runs *runs)
{
    yajl_gen json = kl_json_open(out, true);
    kl_json_begin_object(json, NULL);
    kl_json_count(json, "schema", KL_JSON_SCHEMA);
    kl_json_text(json, "verdict", report->verdict);
    kl_json_finding(json, "ending", report, kl_ending_of_job(report));
    kl_json_begin_array(json, "findings");
    for (size_t index = 0; index < report->findings.count; index++)
        kl_json_finding(json, NULL, report, &report->findings.item[index]);
    yajl_gen_array_close(json);
    kl_json_silenced(json, report);
    kl_json_checks(json, report);
    put_job(json, report);
    put_runs(json, runs);
    kl_json_begin_array(json, "processes");
    for (size_t index = 0; index < report->processes.count; index++)
        kl_json_process(json, NULL, report, &report->processes.item[index]);
    yajl_gen_array_close(json);
    kl_json_unread(json, report->unread.item, report->unread.count);
    yajl_gen_map_close(json);
    yajl_gen_free(json);
}
