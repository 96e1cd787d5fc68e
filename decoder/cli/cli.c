#include "decoder/cli/cli.h"

#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "decoder/render/safe_text.h"
#include "libkernalin/format/record.h"
#include "libkernalin/format/setting.h"

int kl_complain(const char *format, ...)
{
    struct kl_arena arena = {0};
    char text[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "kernalin: %s\n", kl_terminal_text(&arena, text));
    kl_arena_free(&arena);
    return KL_EXIT_BAD_INPUT;
}

int kl_next_option(const struct kl_subcommand *command, int count, char **arguments,
                   const struct option *options, const char *letters)
{
    int option = getopt_long(count, arguments, letters, options, NULL);
    if (option == 'h') {
        fputs(command->help, stdout);
        exit(KL_EXIT_DONE);
    }
    if (option == '?' || option == ':')
        exit(kl_complain("%s %s; `kernalin %s --help` lists the options", arguments[optind - 1],
                         option == ':' ? "needs a value" : "is not understood here",
                         command->name));
    return option;
}

/* A bare "24" is far more likely to mean GiB than bytes, so it is refused. */
bool kl_read_memory_limit(const char *text, uint64_t *bytes)
{
    bool valid = kl_parse_size(text, bytes) && *bytes >= KL_MIB && *bytes <= KL_MIB << 30;
    if (!valid)
        kl_complain("--memory-limit takes a size of 1 MiB or more, such as 24GiB or 80GB, not %s",
                    *text ? text : "nothing");
    return valid;
}

bool kl_read_count(const char *option, const char *text, long most, uint64_t *count)
{
    char *end = NULL;
    long number = strtol(text, &end, 10);
    bool valid = !*end && number >= 1 && number <= most;
    if (valid)
        *count = (uint64_t)number;
    else
        kl_complain("%s takes a number from 1 to %ld, not %s", option, most, text);
    return valid;
}

bool kl_read_device(const char *text, int *device)
{
    char *end = NULL;
    long index = strtol(text, &end, 10);
    bool valid = end > text && !*end && index >= 0 && index < KL_MAX_DEVICES;
    if (valid)
        *device = (int)index;
    else
        kl_complain("--device takes a number from 0 to %d, not %s", KL_MAX_DEVICES - 1, text);
    return valid;
}

double kl_seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static const char *find_library(struct kl_arena *arena)
{
    static const char *const places[] = {"", "../lib/", "../lib64/"};
    char folder[PATH_MAX];
    char found[PATH_MAX];
    if (!realpath("/proc/self/exe", folder))
        return NULL;
    *strrchr(folder, '/') = '\0';
    for (size_t index = 0; index < KL_COUNT(places); index++) {
        if (realpath(kl_format(arena, "%s/%slibkernalin.so", folder, places[index]), found))
            return kl_keep(arena, found);
    }
    return NULL;
}

const char *kl_library_path(struct kl_arena *arena, const char **why_not)
{
    const char *library = find_library(arena);
    if (library && !strpbrk(library, " :"))
        return library;
    *why_not =
        library
            ? kl_format(arena,
                        "%s cannot be preloaded, as its path has a space or a colon; "
                        "install it elsewhere",
                        library)
            : "libkernalin.so is neither beside this program nor in ../lib; install Kernalin again";
    return NULL;
}

const char *kl_preload_list(struct kl_arena *arena, const char *library)
{
    const char *others = getenv("LD_PRELOAD");
    if (others && strstr(others, "libkernalin.so"))
        return others;
    return others && *others ? kl_format(arena, "%s:%s", library, others) : library;
}
