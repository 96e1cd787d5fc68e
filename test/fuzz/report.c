/* libFuzzer's target: a whole report, as text and as JSON, on a file of any of the three kinds. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "decoder/render/render.h"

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
        kl_render_text(nowhere, &report,
                       &(struct kl_text_options){.everything = true, .paths = ""});
        kl_render_json(nowhere, &report);
    }
    kl_report_free(&report);
    fclose(nowhere);
    close(fd);
    return 0;
}
