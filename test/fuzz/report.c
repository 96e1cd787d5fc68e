/* libFuzzer's target: a whole report in each form, and a timeline, from a file of any of the three
 * kinds. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "decoder/render/export/perfetto.h"
#include "decoder/render/html/html.h"
#include "decoder/render/json/report.h"
#include "decoder/render/text/report.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    char path[32];
    struct kl_report report = {0};
    int fd = memfd_create("input", 0);
    FILE *nowhere = fopen("/dev/null", "w");
    if (!nowhere || write(fd, data, bytes) != (ssize_t)bytes)
        abort();
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    kl_report_add(&report, path, NULL, NULL);
    if (report.processes.count) {
        kl_report_conclude(&report);
        struct kl_text_options options = {.everything = true, .paths = "", .runs = &(kl_runs){0}};
        struct kl_perfetto perfetto = {.out = nowhere};
        kl_render_text(nowhere, &report, &options);
        kl_render_json(nowhere, &report, options.runs);
        /* Each of these reads it again, and they would take most of the time. */
        if (bytes % 16 == 0)
            kl_render_html(nowhere, &report, &options);
        if (bytes % 16 == 8)
            kl_perfetto_add(&perfetto, path, (struct kl_window){.first_step = 2}, &report.arena);
        free(perfetto.pids.item);
    }
    kl_report_free(&report);
    fclose(nowhere);
    close(fd);
    return 0;
}
