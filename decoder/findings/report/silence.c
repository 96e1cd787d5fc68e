#include "decoder/findings/report/silence.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "decoder/base/spelling.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define PADDING " \t\r\n\"'"
/* How reports shorten a library's path. */
#define ELISION "/.../"

enum {
    MAX_FILE_BYTES = 1 << 20,
    MAX_QUOTED_BYTES = 60,
    MAX_ERRORS = 10,
    MAX_FOLDERS = 4096,
};

static char *trimmed(char *text)
{
    text += strspn(text, PADDING);
    for (size_t length = strlen(text); length && strchr(PADDING, text[length - 1]);)
        text[--length] = '\0';
    return text;
}

static void replace_all(char *text, char old, char new)
{
    while ((text = strchr(text, old)))
        *text = new;
}

static size_t distance_to(const struct kl_rule *rule, const char *name)
{
    size_t distance = kl_edit_distance(name, rule->name);
    return distance && strcasestr(rule->name, name) ? 1 : distance;
}

static const struct kl_rule *nearest_rule(const char *name)
{
    const struct kl_rule *nearest = kl_rules;
    for (const struct kl_rule *rule = kl_rules; rule < kl_rules + KL_RULE_COUNT; rule++)
        nearest = distance_to(rule, name) < distance_to(nearest, name) ? rule : nearest;
    return nearest;
}

const char *kl_add_silence(struct kl_silences *silences, const char *text)
{
    char *rest = trimmed(kl_format(&silences->arena, "%s", text));
    char *name = trimmed(strsep(&rest, ":"));
    name = kl_format(&silences->arena, "%.*s", MAX_QUOTED_BYTES, name);
    replace_all(name, '_', '-');
    struct kl_silence silence = {.rule = nearest_rule(name)};
    if (strcasecmp(name, silence.rule->name) != 0)
        return kl_format(&silences->arena,
                         "\"%s\" is not a rule; write RULE[:FILE[:LINE]], such as %s:train.py:12",
                         name, silence.rule->name);
    char *colon = rest ? strrchr(rest, ':') : NULL;
    if (colon && !strpbrk(colon, "/\\")) {
        char *end = NULL;
        const char *number = trimmed(colon + 1);
        unsigned long line = strtoul(number, &end, 10);
        if (!isdigit((unsigned char)*number) || *end || !line || line > UINT32_MAX)
            return kl_format(&silences->arena, "\"%.*s\" is not a line's number; give one, or none",
                             MAX_QUOTED_BYTES, number);
        silence.line = (unsigned)line;
        *colon = '\0';
    }
    if (rest) {
        char *file = trimmed(rest);
        replace_all(file, '\\', '/');
        silence.file = strstr(file, ELISION) ? strstr(file, ELISION) + strlen(ELISION) : file;
        silence.file += strncmp(silence.file, "./", 2) == 0 ? 2 : 0;
        if (!*silence.file)
            return "the file's name is missing after the colon; give one, or the rule alone";
    }
    *KL_PUSH(&silences->list) = silence;
    return NULL;
}

static void add_error(struct kl_silences *silences, const char *error)
{
    if (silences->errors.count < MAX_ERRORS)
        *KL_PUSH(&silences->errors) = error;
}

static void add_lines(struct kl_silences *silences, const char *path, char *text)
{
    text += strncmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    for (unsigned number = 1; text; number++) {
        char *line = strsep(&text, "\n");
        while (line) {
            char *commented = strsep(&line, "\r");
            const char *entry = trimmed(strsep(&commented, "#"));
            const char *error = *entry ? kl_add_silence(silences, entry) : NULL;
            if (error)
                add_error(silences, kl_format(&silences->arena, "%s:%u: %s", path, number, error));
        }
    }
}

static void read_file(struct kl_silences *silences, const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return;
    FILE *file = fopen(path, "re");
    const char *error = file ? NULL : strerror(errno);
    char *text = kl_new(MAX_FILE_BYTES + 2, 1);
    size_t bytes = file ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    if (bytes > MAX_FILE_BYTES)
        error = "it is over 1 MiB; keep one RULE[:FILE[:LINE]] on each line, and nothing else";
    else if (strlen(text) < bytes)
        error = "it is not UTF-8 text; save it as UTF-8";
    if (error)
        add_error(silences, kl_format(&silences->arena, "%s: %s", path, error));
    else
        add_lines(silences, path, text);
    if (file)
        fclose(file);
    free(text);
}

static bool was_searched(const struct kl_silences *silences, const char *folder)
{
    for (size_t index = 0; index < silences->searched.count; index++) {
        if (strcmp(silences->searched.item[index], folder) == 0)
            return true;
    }
    return silences->searched.count >= MAX_FOLDERS;
}

/* From the folder that holds `path`, to the root. */
static void search_above(struct kl_silences *silences, const char *path)
{
    char *folder = kl_format(&silences->arena, "%s", path);
    for (char *slash = NULL; *path == '/' && (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        if (was_searched(silences, folder))
            return;
        *KL_PUSH(&silences->searched) = kl_keep(&silences->arena, folder);
        read_file(silences, kl_format(&silences->arena, "%s/" KL_IGNORE_FILE, folder));
    }
}

void kl_read_silences_here(struct kl_silences *silences)
{
    char *here = silences->searched.count ? NULL : getcwd(NULL, 0);
    if (here)
        search_above(silences, kl_format(&silences->arena, "%s/", here[1] ? here : ""));
    free(here);
}

/* A profile may give only the end of a path. */
static bool is_at(const struct kl_silence *silence, const struct kl_place *place)
{
    if (!place->file || (silence->line && silence->line != place->line))
        return false;
    bool is_cut = *place->file != '/' && strlen(place->file) < strlen(silence->file);
    const char *whole = is_cut ? silence->file : place->file;
    const char *end = is_cut ? place->file : silence->file;
    const char *tail = whole + strlen(whole) - strnlen(end, strlen(whole));
    return strcmp(tail, end) == 0 && (tail == whole || strchr("/\\", tail[-1]));
}

bool kl_is_silenced(struct kl_silences *silences, const struct kl_finding *finding)
{
    const struct kl_site *site = &finding->site;
    if (finding->severity == KL_CRITICAL || kl_rule_named(finding->rule)->area == KL_ABOUT_ENDING)
        return false;
    if (site->place.file)
        search_above(silences, site->place.file);
    for (size_t index = 0; index < silences->list.count; index++) {
        const struct kl_silence *silence = &silences->list.item[index];
        if (strcmp(silence->rule->name, finding->rule) == 0 &&
            (!silence->file || is_at(silence, &site->place) || is_at(silence, &site->inside) ||
             is_at(silence, &site->forward)))
            return true;
    }
    return false;
}

void kl_silences_free(struct kl_silences *silences)
{
    free(silences->list.item);
    free(silences->searched.item);
    free(silences->errors.item);
    kl_arena_free(&silences->arena);
}
