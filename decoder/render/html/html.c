#include "decoder/render/html/html.h"

#include <math.h>
#include <stdlib.h>

#include "decoder/findings/ranks/ranks.h"
#include "decoder/findings/wording.h"
#include "decoder/render/html/charts.h"
#include "decoder/render/html/source_excerpt.h"
#include "decoder/render/json/report.h"
#include "decoder/render/text/whole_run.h"

/* These keep the page under 10 MB. */
enum {
    MAX_VIEWS = 4,
    MAX_DRAWN_DEVICES = 6,
    DRAWN_BLOCKS = 80000,
    MAX_FINDINGS = 50,
    MAX_LISTED_PROCESSES = 4096,
};

#define WEB(name) ".incbin \"decoder/render/html/web/" name "\"\n"
#define EMBED(symbol, files)                                                  \
    __asm__(".pushsection .rodata\n.global " #symbol "\n" #symbol ":\n" files \
            ".byte 0\n.popsection");                                          \
    extern const char symbol[]

// clang-format off
EMBED(kl_web_style, WEB("style.css"));
EMBED(kl_web_script, WEB("base.js") WEB("plot.js") WEB("findings.js") WEB("segments.js")
      WEB("phases.js") WEB("tensors.js") WEB("memory.js") WEB("flame.js") WEB("time.js")
      WEB("kernels.js") WEB("compute.js") WEB("main.js"));
// clang-format on

/* Only a string can have this character, and escaped it cannot end the script. */
static void print_within_script(void *out, const char *text, size_t length)
{
    for (size_t index = 0; index < length; index++) {
        if (text[index] == '<')
            fputs_unlocked("\\u003c", out);
        else
            putc_unlocked(text[index], out);
    }
}

static void put_table(yajl_gen json, struct kl_arena *arena, const struct kl_evidence_table *table)
{
    kl_json_text(json, "caption", table->caption);
    kl_json_begin_array(json, "rows");
    for (size_t index = 0; index < table->row_count; index++) {
        kl_json_begin_array(json, NULL);
        kl_json_text(json, NULL, table->row[index].label);
        kl_json_text(json, NULL, table->row[index].value);
        kl_json_text(json, NULL, table->row[index].remark);
        yajl_gen_array_close(json);
    }
    yajl_gen_array_close(json);
    kl_json_text(json, "culprit_caption", table->blamed_line_caption);
    kl_json_begin_array(json, "culprits");
    for (size_t index = 0; index < table->blamed_line_count; index++) {
        kl_json_begin_array(json, NULL);
        kl_json_text(json, NULL, kl_site_text(arena, &table->blamed_line[index].site));
        kl_json_text(json, NULL, table->blamed_line[index].summary);
        yajl_gen_array_close(json);
    }
    yajl_gen_array_close(json);
    kl_json_text(json, "remark", table->remark);
}

static void put_findings(yajl_gen json, struct kl_report *report, struct kl_quoted_files *quoted)
{
    static const char *const areas[] = {"memory", "time", "kernels", "ranks", "evidence"};
    kl_json_count(json, "finding_count", report->findings.count);
    kl_json_begin_array(json, "findings");
    for (size_t index = 0; index < report->findings.count && index < MAX_FINDINGS; index++) {
        const struct kl_finding *finding = &report->findings.item[index];

        kl_json_begin_object(json, NULL);
        kl_json_finding(json, "finding", report, finding);
        kl_json_text(json, "area", areas[kl_rule_named(finding->rule)->area]);
        kl_json_text(json, "prefix", kl_finding_prefix(report, finding));
        kl_json_excerpt(json, "source", &finding->site.place,
                        report->processes.item[finding->process].run.origin_ns, quoted);
        put_table(json, &report->arena, &finding->table);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

static const char *label_of(struct kl_report *report, size_t index)
{
    return kl_process_set_text(&report->arena, &report->processes,
                               (struct kl_process_set){&index, 1}, true);
}

static void put_process_list(yajl_gen json, struct kl_report *report)
{
    kl_json_text(json, "missing", report->job.missing_text);
    kl_json_count(json, "process_count", report->processes.count);
    kl_json_begin_array(json, "processes");
    for (size_t index = 0; index < report->processes.count && index < MAX_LISTED_PROCESSES;
         index++) {
        const struct kl_summary *process = &report->processes.item[index];
        const struct kl_device_summary *device = kl_main_device(process);
        kl_json_begin_object(json, NULL);
        kl_json_text(json, "label", label_of(report, index));
        kl_json_number(json, "order", process->rank < 0 ? (double)index : (double)process->rank);
        kl_json_text(json, "host", process->identity.host);
        kl_json_text(json, "ended", kl_ending_names[process->end.ending]);
        kl_json_number(json, "last_step", process->steps.last ? (double)process->steps.last : NAN);
        kl_json_number(json, "step_ns", process->steps.median_ns);
        kl_json_number(json, "busy", device ? device->busy_share : NAN);
        kl_json_number(json, "peak", device ? device->memory.peak_reserved_bytes : NAN);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

static void put_scores(yajl_gen json, const struct kl_device_summary *device)
{
    kl_json_begin_array(json, "scores");
    for (const struct kl_score *score = device->score; score < device->score + KL_SCORES; score++) {
        kl_json_begin_object(json, NULL);
        kl_json_text(json, "label", score->label);
        kl_json_text(json, "status", kl_status_names[score->status]);
        kl_json_text(json, "text", score->text);
        kl_json_text(json, "reason", score->reason);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

/* `room` is how many devices may be drawn. */
static void put_view(yajl_gen json, struct kl_report *report, size_t index, size_t room,
                     size_t views, struct kl_quoted_files *quoted)
{
    const struct kl_summary *process = &report->processes.item[index];
    struct kl_arena arena = {0};
    struct kl_writer writer = {.arena = &arena};
    struct kl_loaded_trace loaded;
    size_t drawn = process->device_count < room ? process->device_count : room;
    struct kl_model_options options = {.drawn_blocks = DRAWN_BLOCKS / views / (drawn ? drawn : 1)};
    bool is_open = !kl_load_trace(&loaded, process->path, report->window, options, &arena);
    kl_json_begin_object(json, NULL);
    kl_json_count(json, "index", index);
    kl_json_text(json, "label", label_of(report, index));
    kl_json_text(json, "description", kl_describe_process(&writer, process));
    kl_json_process(json, "process", report, process);
    kl_json_begin_array(json, "whole_run");
    for (const char **line = kl_whole_run_sentences(&arena, process->whole_run); *line; line++)
        kl_json_text(json, NULL, *line);
    yajl_gen_array_close(json);
    kl_json_begin_array(json, "devices");
    for (size_t place = 0; place < process->device_count; place++) {
        const struct kl_device_summary *summary = &process->device[place];
        const struct kl_device_model *device =
            is_open ? loaded.model->device[summary->index] : NULL;
        kl_json_begin_object(json, NULL);
        put_scores(json, summary);
        kl_json_number(json, "step_ns",
                       summary->time && summary->time->pace.stepped ? summary->time->pace.ns : NAN);
        if (device && (summary == kl_main_device(process) || drawn > 1)) {
            drawn -= summary != kl_main_device(process);
            kl_json_memory_chart(json, &loaded, device, report->limit_bytes, quoted);
            kl_json_charts(json, device->charts);
            kl_json_flames(json, &loaded, device);
        }
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
    if (is_open)
        kl_unload_trace(&loaded);
    kl_arena_free(&arena);
}

/* Those that the first findings are about, and then the first others. */
static void put_views(yajl_gen json, struct kl_report *report, struct kl_quoted_files *quoted)
{
    size_t chosen[MAX_VIEWS];
    size_t count = 0;
    for (size_t turn = 0;
         turn < report->findings.count + report->processes.count && count < MAX_VIEWS; turn++) {
        size_t known = 0;
        chosen[count] = turn < report->findings.count ? report->findings.item[turn].process
                                                      : turn - report->findings.count;
        while (chosen[known] != chosen[count])
            known++;
        count += known == count;
    }
    kl_json_begin_array(json, "views");
    for (size_t index = 0; index < count; index++)
        put_view(json, report, chosen[index], MAX_DRAWN_DEVICES / count, count, quoted);
    yajl_gen_array_close(json);
}

const char *kl_render_html(FILE *out, struct kl_report *report,
                           const struct kl_text_options *options)
{
    struct kl_quoted_files quoted = {.arena = &report->arena};
    fprintf(out,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
            "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
            "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
            "<title>Kernalin report</title>\n<style>\n%s</style>\n"
            "<body>\n<noscript>This page needs JavaScript. <code>kernalin report --all</code> says "
            "the same in a terminal.</noscript>\n<script id=\"data\" type=\"application/json\">",
            kl_web_style);
    yajl_gen json = yajl_gen_alloc(NULL);
    yajl_gen_config(json, yajl_gen_print_callback, print_within_script, out);
    kl_json_begin_object(json, NULL);
    kl_json_text(json, "version", KL_VERSION);
    kl_json_text(json, "verdict", report->verdict);
    kl_json_flag(json, "is_hindered", report->is_underused);
    kl_json_flag(json, "ended_badly", report->ending != NULL);
    kl_json_text(json, "paths", options->paths);
    put_findings(json, report, &quoted);
    kl_json_text(json, "silenced", kl_silenced_text(report));
    kl_json_checks(json, report);
    kl_json_unread(json, report->unread.item, report->unread.count);
    put_process_list(json, report);
    put_views(json, report, &quoted);
    yajl_gen_map_close(json);
    yajl_gen_free(json);
    fprintf(out, "</script>\n<script>\n%s</script>\n</html>\n", kl_web_script);
    const char *list = NULL;
    for (size_t index = 0; index < quoted.paths.count; index++)
        list = kl_format(&report->arena, "%s%s%s", list ? list : "", list ? ", " : "",
                         quoted.paths.item[index]);
    free((void *)quoted.paths.item);
    return list;
}
