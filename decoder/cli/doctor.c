/* What can be recorded on this machine, what cannot, and the fix. */
#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "decoder/base/command.h"
#include "decoder/base/temporary.h"
#include "decoder/cli/cli.h"
#include "decoder/cli/doctor.h"
#include "decoder/cli/traces.h"
#include "decoder/findings/report/report.h"
#include "decoder/render/safe_text.h"
#include "libkernalin/format/filesystem.h"
#include "libkernalin/format/setting.h"

#define LIBRARY_NAME "libkernalin.so"

enum {
    MARGIN = 27,
    OLDEST_PYTHON = 9,
    NEWEST_PYTHON = 15,
};

void kl_doctor_say(struct kl_doctor *doctor, enum kl_health health, const char *subject,
                   const char *text)
{
    static const char *const words[] = {"ok", "limited", "missing"};
    kl_terminal_paragraph(
        &doctor->page, kl_format(&doctor->arena, "%-9s%s", words[health], subject), MARGIN, text);
}

static void check_library(struct kl_doctor *doctor)
{
    const char *why_not;
    doctor->library = kl_library_path(&doctor->arena, &why_not);
    if (doctor->library)
        kl_doctor_say(doctor, KL_WORKS, "Recorder", doctor->library);
    else
        kl_doctor_say(doctor, KL_MISSING, "Recorder", kl_format(&doctor->arena, "%s.", why_not));
}

/* Asked of the job's own interpreter, since conda's also looks in its environment's lib/. */
static void check_plain_name(struct kl_doctor *doctor)
{
    static const char *const variables[] = {"LD_PRELOAD=" LIBRARY_NAME, NULL};
    static const char script[] =
        "import sys; sys.stdout.buffer.write(open('/proc/self/maps', 'rb').read())";
    struct kl_arena *arena = &doctor->arena;
    if (!doctor->library)
        return;
    char *maps =
        kl_output_of(arena, (const char *[]){doctor->python, "-c", script, NULL}, variables);
    maps = maps ? maps
                : kl_output_of(arena, (const char *[]){"cat", "/proc/self/maps", NULL}, variables);
    if (maps && strstr(maps, kl_format(arena, " %s\n", doctor->library))) {
        kl_doctor_say(doctor, KL_WORKS, "LD_PRELOAD",
                      "LD_PRELOAD=" LIBRARY_NAME " loads it, with no path");
        return;
    }
    kl_doctor_say(doctor, KL_LIMITED, "LD_PRELOAD",
                  kl_format(arena,
                            "LD_PRELOAD=" LIBRARY_NAME
                            " %s. Write LD_PRELOAD=$(kernalin path), or first run:",
                            maps && strstr(maps, "/" LIBRARY_NAME)
                                ? "loads another copy"
                                : "is not found by that name alone"));
    const char *folder = kl_shell_word(arena, dirname(kl_format(arena, "%s", doctor->library)));
    printf("%*sexport LD_LIBRARY_PATH=%s${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\n", MARGIN, "",
           kl_terminal_text(arena, folder));
}

static bool is_set(const char *variable, const char *value)
{
    return kl_setting_is(getenv(variable), value);
}

static uint64_t check_settings(struct kl_doctor *doctor)
{
    const char *size = getenv("KERNALIN_RING_SIZE");
    const char *mode = getenv("KERNALIN_MODE");
    const char *cupti_mode = kl_setting_is(mode, "timeline")   ? "timeline"
                             : kl_setting_is(mode, "counters") ? "counters"
                                                               : NULL;
    uint64_t bytes = KL_DEFAULT_CAP_BYTES;
    if (!kl_setting_is(size, "") && (!kl_parse_size(size, &bytes) || bytes < KL_LEAST_CAP_BYTES))
        kl_doctor_say(doctor, KL_LIMITED, "Settings",
                      kl_format(&doctor->arena,
                                "KERNALIN_RING_SIZE=%s is not a size of 4M or more. Try 64M.",
                                size));
    else if (!kl_setting_is(mode, "") && !kl_setting_is(mode, "flight") && !cupti_mode)
        kl_doctor_say(doctor, KL_LIMITED, "Settings",
                      kl_format(&doctor->arena,
                                "KERNALIN_MODE=%s is not flight, timeline or counters. Unset it.",
                                mode));
    else if (is_set("KERNALIN_TIMING", "off") && !cupti_mode)
        kl_doctor_say(doctor, KL_LIMITED, "Settings",
                      "KERNALIN_TIMING is off, so no kernel is timed. Unset it.");
    else
        kl_doctor_say(doctor, KL_WORKS, "Settings",
                      kl_format(&doctor->arena, "%s mode, at most %s per process",
                                cupti_mode ? cupti_mode : "flight", kl_bytes(bytes).text));
    return bytes;
}

/* The recorder makes the folder, so it is judged by the nearest one that exists. */
static void check_folder(struct kl_doctor *doctor, uint64_t cap_bytes)
{
    const char *folder = kl_trace_folder();
    char *existing = kl_format(&doctor->arena, "%s/.", folder);
    struct statfs filesystem;
    while (statfs(existing, &filesystem) != 0 && errno == ENOENT && strlen(existing) > 1)
        existing = kl_format(&doctor->arena, "%s", dirname(existing));
    const char *trouble = NULL;
    if (statfs(existing, &filesystem) != 0 || access(existing, W_OK | X_OK) != 0)
        trouble = strerror(errno);
    else if ((uint64_t)filesystem.f_bavail * (uint64_t)filesystem.f_bsize < cap_bytes)
        trouble = "less space is free than one trace may take";
    if (trouble)
        kl_doctor_say(
            doctor, KL_MISSING, "Trace folder",
            kl_format(&doctor->arena, "%s: %s. Set KERNALIN_DIR to another.", folder, trouble));
    else if (kl_durability_of(&filesystem) == KL_DURABLE_ON_FLUSH)
        kl_doctor_say(
            doctor, KL_LIMITED, "Trace folder",
            kl_format(
                &doctor->arena,
                "%s is not on ext4, XFS or tmpfs, so a kill can cost the last quarter second. "
                "Set KERNALIN_DIR to a local disk to keep every call.",
                folder));
    else
        kl_doctor_say(
            doctor, KL_WORKS, "Trace folder",
            kl_format(&doctor->arena, "%s: every call that returns survives kill -9", folder));
}

static void check_native_stacks(struct kl_doctor *doctor)
{
    bool has_unwinder = dlopen("libunwind.so.8", RTLD_NOW | RTLD_LOCAL) != NULL;
    if (!kl_output_of(&doctor->arena, (const char *[]){"addr2line", "--version", NULL}, NULL))
        kl_doctor_say(doctor, KL_LIMITED, "Native stacks",
                      "Without addr2line, C and C++ lines show as addresses. Install binutils.");
    else if (!has_unwinder)
        kl_doctor_say(doctor, KL_LIMITED, "Native stacks",
                      "libgcc's slower unwinder is used. Install libunwind8.");
    else
        kl_doctor_say(doctor, KL_WORKS, "Native stacks",
                      "libunwind, and addr2line for lines in code built with -g");
}

/* The recorder can use either this file or process_vm_readv, which a seccomp filter may kill for.
 */
static void check_stack_samples(struct kl_doctor *doctor)
{
    FILE *memory = fopen("/proc/self/mem", "re");
    if (is_set("KERNALIN_STACK_SAMPLES", "off") || is_set("KERNALIN_STACK_SAMPLES", "0"))
        kl_doctor_say(
            doctor, KL_LIMITED, "Stack samples",
            "KERNALIN_STACK_SAMPLES is off, so stalls have no stacks and garbage collections are "
            "not recorded. Unset it.");
    else if (!memory)
        kl_doctor_say(
            doctor, KL_LIMITED, "Stack samples",
            "/proc/self/mem cannot be read, so under a seccomp filter stalls have no stacks. Mount "
            "/proc, and let processes read their own memory.");
    else
        kl_doctor_say(doctor, KL_WORKS, "Stack samples",
                      "what the CPU does while it makes no CUDA calls");
    if (memory)
        fclose(memory);
}

/* Returns PyTorch's version in that interpreter, if it has one. */
static const char *check_python(struct kl_doctor *doctor)
{
    static const char script[] =
        "import importlib.metadata as m, importlib.util as u, sys, sysconfig\n"
        "kind = 2 if sys.implementation.name != 'cpython' else "
        "bool(sysconfig.get_config_var('Py_GIL_DISABLED'))\n"
        "print(sys.version_info[1], int(kind), u.find_spec('torch') and m.version('torch') or '')";
    char *output =
        kl_output_of(&doctor->arena, (const char *[]){doctor->python, "-c", script, NULL}, NULL);
    if (!output) {
        kl_doctor_say(doctor, KL_LIMITED, "Python",
                      kl_format(&doctor->arena,
                                "%s did not run as Python 3.8 or later. Name the job's "
                                "interpreter with --python.",
                                doctor->python));
        return NULL;
    }
    long minor = strtol(output, &output, 10);
    static const char *const verdicts[] = {"every launch and allocation gets its line",
                                           "every launch and allocation gets its line. With no "
                                           "GIL, tensors are not traced to their modules.",
                                           "its lines cannot be read. Use CPython 3.9 to 3.15."};
    unsigned long kind = strtoul(output, &output, 10);
    if (kind >= KL_COUNT(verdicts) || minor < OLDEST_PYTHON || minor > NEWEST_PYTHON)
        kind = KL_COUNT(verdicts) - 1;
    kl_doctor_say(doctor, kind ? KL_LIMITED : KL_WORKS, "Python",
                  kl_format(&doctor->arena, "3.%ld: %s", minor, verdicts[kind]));
    output += strspn(output, " ");
    output[strcspn(output, "\n")] = '\0';
    if (!*output)
        kl_doctor_say(doctor, KL_LIMITED, "PyTorch",
                      kl_format(&doctor->arena,
                                "%s has no PyTorch. Name the job's interpreter with --python.",
                                doctor->python));
    return *output ? output : NULL;
}

static void judge_trial(struct kl_doctor *doctor, const char *version,
                        const struct kl_summary *trial)
{
    const char *route = trial->fact[KL_FACT_ALLOCATOR_ROUTE];
    const char *limit = NULL;
    if (route && strcmp(route, "driver") == 0)
        limit = "this allocator backend shows only driver calls. Use backend:native to see "
                "fragmentation";
    else if (!route || strcmp(route, "tracker") != 0 || trial->coverage.lost[KL_LOSS_ALLOCATOR])
        limit =
            "its segments cannot be followed, so fragmentation is not checked. Use a stock wheel "
            "of 2.2 or later";
    else if (!trial->run.counts.launches)
        limit = "its launches were not seen. Look for another CUDA interposer in LD_PRELOAD";
    else if (!trial->steps.count)
        limit = "optimizer steps are not seen, so figures are given per second";
    kl_doctor_say(
        doctor, limit ? KL_LIMITED : KL_WORKS, "PyTorch",
        kl_format(&doctor->arena, "%s: %s.", version,
                  limit ? limit : "a trial run recorded launches, allocator events and steps"));
}

/* False if it failed or left no trace. */
static bool record_trial(struct kl_doctor *doctor, const char *mode, struct kl_report *report)
{
    static const char script[] = "import torch\n"
                                 "w = torch.ones(8, device='cuda', requires_grad=True)\n"
                                 "(w * w).sum().backward()\n"
                                 "torch.optim.SGD([w], lr=0.1).step()\n"
                                 "torch.cuda.synchronize()";
    struct kl_arena *arena = &doctor->arena;
    char *folder = kl_format(arena, "%s/kernalin-doctor-XXXXXX", kl_temporary_folder());
    if (!mkdtemp(folder))
        return false;
    const char *variables[] = {
        kl_format(arena, "KERNALIN_DIR=%s", folder), kl_format(arena, "KERNALIN_MODE=%s", mode),
        kl_format(arena, "LD_PRELOAD=%s", kl_preload_list(arena, doctor->library)), NULL};
    bool ran = kl_output_of(arena, (const char *[]){doctor->python, "-c", script, NULL}, variables);
    struct kl_traces traces = {0};
    kl_traces_list(&traces, folder);
    for (size_t index = 0; index < traces.files.count; index++) {
        if (ran)
            kl_report_add(report, traces.files.item[index].path, NULL, NULL);
        unlink(traces.files.item[index].path);
    }
    rmdir(folder);
    kl_traces_free(&traces);
    return report->processes.count != 0;
}

static void judge_timeline(struct kl_doctor *doctor, const struct kl_summary *trial)
{
    if (trial->run.counts.activities)
        kl_doctor_say(doctor, KL_WORKS, "Timeline mode", "CUPTI gave the trial's GPU times");
    else
        kl_doctor_say(
            doctor, KL_LIMITED, "Timeline mode",
            "CUPTI gave nothing, so GPU times are estimates. It needs a libcupti of CUDA 12 or "
            "later that is no newer than the driver, and no other profiler.");
}

/* Only a real run shows whether the hooks fit this build. Timeline mode has all of flight mode's.
 */
static void try_pytorch(struct kl_doctor *doctor, const char *version)
{
    struct kl_report report = {0};
    if (!doctor->has_driver || !doctor->library || access(kl_temporary_folder(), W_OK) != 0) {
        kl_doctor_say(
            doctor, KL_LIMITED, "PyTorch",
            kl_format(&doctor->arena,
                      "%s: not tried; a trial run needs a GPU, the recorder and a writable TMPDIR.",
                      version));
    } else if (record_trial(doctor, "timeline", &report) ||
               record_trial(doctor, "flight", &report)) {
        judge_trial(doctor, version, report.processes.item);
        judge_timeline(doctor, report.processes.item);
    } else {
        kl_doctor_say(doctor, KL_MISSING, "PyTorch",
                      kl_format(&doctor->arena,
                                "%s: a trial run failed. Check that it is a CUDA build and that "
                                "torch.ones(1, device='cuda') works.",
                                version));
    }
    kl_report_free(&report);
}

static int run(int count, char **arguments)
{
    static const struct option options[] = {
        {"python", required_argument, NULL, 'p'}, KL_HELP_OPTION, {0}};
    struct kl_doctor doctor = {.python = "python3"};
    while (kl_next_option(&kl_doctor_command, count, arguments, options, KL_HELP_LETTERS) >= 0)
        doctor.python = optarg;
    if (optind < count)
        return kl_complain("doctor takes no %s; `kernalin doctor --help` says more",
                           arguments[optind]);
    doctor.page = (struct kl_terminal){.out = stdout, .arena = &doctor.arena};
    check_library(&doctor);
    check_plain_name(&doctor);
    check_folder(&doctor, check_settings(&doctor));
    kl_check_gpu(&doctor);
    check_native_stacks(&doctor);
    check_stack_samples(&doctor);
    const char *torch_version = check_python(&doctor);
    fflush(stdout);
    if (torch_version)
        try_pytorch(&doctor, torch_version);
    kl_arena_free(&doctor.arena);
    return KL_EXIT_DONE;
}

const struct kl_subcommand kl_doctor_command = {
    .name = "doctor",
    .purpose = "Say what can be recorded on this machine, and how to get the rest",
    .help = "usage: kernalin doctor [--python PROGRAM]\n\n"
            "Checks the recorder, its settings and folder, the driver, NVML, Python, PyTorch and "
            "CUPTI.\n"
            "With a GPU and PyTorch it records one tiny training step, in a temporary folder.\n\n"
            "  --python PROGRAM   the job's interpreter (default: python3)\n\n"
            "  kernalin doctor --python .venv/bin/python\n",
    .run = run,
};
