#include <assert.h>
#include <fnmatch.h>
#include <string.h>

#include "decoder/frameworks/frameworks.h"

#define LINE_MARK "{line}"
#define AT_LINE_MARK "{at line}"

static bool holds(const struct kl_name_test *test, const char *const names[KL_SUBJECTS])
{
    const char *name = names[test->subject];
    if (!name)
        return false;
    if (test->how == KL_CONTAINS)
        return strstr(name, test->text) != NULL;
    if (test->how == KL_STARTS_WITH)
        return strncmp(name, test->text, strlen(test->text)) == 0;
    if (test->how == KL_GLOB)
        return fnmatch(test->text, name, 0) == 0;
    return strcmp(name, test->text) == 0;
}

static const struct kl_framework_row *match(const char *const names[KL_SUBJECTS],
                                            enum kl_meaning meaning)
{
    for (const struct kl_framework_row *row = kl_framework_rows[meaning]; row->framework; row++) {
        if (holds(&row->test[0], names) && (!row->test[1].subject || holds(&row->test[1], names)))
            return row;
    }
    return NULL;
}

const struct kl_framework_row *kl_frame_means(const char *file, const char *function,
                                              enum kl_meaning meaning)
{
    const char *names[KL_SUBJECTS] = {[KL_OF_FILE] = file, [KL_OF_FUNCTION] = function};
    return match(names, meaning);
}

const struct kl_framework_row *kl_file_means(const char *file, enum kl_meaning meaning)
{
    return kl_frame_means(file, NULL, meaning);
}

const struct kl_framework_row *kl_range_means(const char *name, enum kl_meaning meaning)
{
    const char *names[KL_SUBJECTS] = {[KL_OF_RANGE] = name};
    return match(names, meaning);
}

const struct kl_framework_row *kl_kernel_means(const char *name, enum kl_meaning meaning)
{
    const char *names[KL_SUBJECTS] = {[KL_OF_KERNEL] = name};
    return match(names, meaning);
}

const struct kl_framework_row *kl_library_means(const char *name, enum kl_meaning meaning)
{
    const char *names[KL_SUBJECTS] = {[KL_OF_LIBRARY] = name};
    return match(names, meaning);
}

const struct kl_framework_row *kl_module_means(const char *name, enum kl_meaning meaning)
{
    const char *names[KL_SUBJECTS] = {[KL_OF_MODULE] = name};
    return match(names, meaning);
}

const struct kl_framework_row *kl_setting_means(const char *name, const char *value,
                                                enum kl_meaning meaning)
{
    const char *names[KL_SUBJECTS] = {[KL_OF_SETTING] = name, [KL_OF_VALUE] = value};
    return match(names, meaning);
}

const char *kl_after_prefix(const struct kl_framework_row *row, const char *name)
{
    return row->test[0].how == KL_STARTS_WITH ? name + strlen(row->test[0].text) : name;
}

/* With no framework given, the first there is. */
static const char *general_fix(enum kl_meaning meaning, const char *framework)
{
    for (const struct kl_framework_row *row = kl_framework_rows[meaning]; row->framework; row++) {
        if (!row->test[0].subject && (!framework || strcmp(row->framework, framework) == 0))
            return row->fix;
    }
    return NULL;
}

bool kl_has_fix(enum kl_meaning meaning, const char *framework)
{
    return general_fix(meaning, framework) != NULL;
}

static const char *replace_mark(struct kl_arena *arena, const char *fix, const char *mark,
                                const char *text)
{
    const char *at = strstr(fix, mark);
    return at ? kl_format(arena, "%.*s%s%s", (int)(at - fix), fix, text, at + strlen(mark)) : fix;
}

const char *kl_fix_of(struct kl_arena *arena, const struct kl_framework_row *matched,
                      enum kl_meaning meaning, const char *framework, const char *line)
{
    const char *fix = matched ? matched->fix : NULL;
    const char *const frameworks[] = {framework, KL_CUDA, KL_PYTORCH, NULL};
    for (size_t index = 0; !fix && index < KL_COUNT(frameworks); index++)
        fix = general_fix(meaning, frameworks[index]);
    assert(fix);
    if (strstr(fix, AT_LINE_MARK))
        return replace_mark(arena, fix, AT_LINE_MARK, line ? kl_format(arena, " at %s", line) : "");
    return replace_mark(arena, fix, LINE_MARK, line ? line : "an unknown line");
}
