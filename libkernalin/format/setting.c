#include "libkernalin/format/setting.h"

#include <string.h>

/* Parsed by hand, because strtod and tolower follow the host's locale. */
static bool is_digit(char letter)
{
    return letter >= '0' && letter <= '9';
}

static bool take(const char **text, char lower_case)
{
    bool is_upper_case = **text >= 'A' && **text <= 'Z';
    if ((is_upper_case ? **text - 'A' + 'a' : **text) != lower_case)
        return false;
    ++*text;
    return true;
}

const char *kl_skip_padding(const char *text)
{
    return text + strspn(text, " \t\r\n\"'");
}

bool kl_setting_is(const char *text, const char *word)
{
    text = kl_skip_padding(text ? text : "");
    while (*word && take(&text, *word))
        word++;
    return !*word && !*kl_skip_padding(text);
}

static double parse_unit(const char **text)
{
    static const char prefixes[] = "kmgt";
    unsigned power = 0;
    for (unsigned index = 0; prefixes[index] && !power; index++)
        power = take(text, prefixes[index]) ? index + 1 : 0;
    bool binary = power && take(text, 'i');
    bool decimal = take(text, 'b') && !binary;
    double unit = 1;
    for (; power; power--)
        unit *= decimal ? 1000 : 1024;
    return unit;
}

bool kl_parse_size(const char *text, uint64_t *bytes)
{
    text = kl_skip_padding(text);
    if (!is_digit(*text))
        return false;
    double value = 0;
    for (; is_digit(*text); text++)
        value = value * 10 + (*text - '0');
    double divisor = 1;
    if (*text == '.') {
        for (text++; is_digit(*text); text++) {
            value = value * 10 + (*text - '0');
            divisor *= 10;
        }
    }
    text += strspn(text, " \t");
    value = value * parse_unit(&text) / divisor;
    if (*kl_skip_padding(text) || !(value < 0x1p62))
        return false;
    *bytes = (uint64_t)value;
    return true;
}
