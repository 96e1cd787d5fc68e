#include "decoder/base/units.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "decoder/base/memory.h"

static struct kl_quantity three_digits(double value, const char *unit)
{
    struct kl_quantity out;
    int decimals = (value < 99.95) + (value < 9.995);
    snprintf(out.text, sizeof out.text, "%.*f %s", decimals, value, unit);
    return out;
}

struct kl_quantity kl_bytes(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    struct kl_quantity out;
    if (bytes < 1024) {
        snprintf(out.text, sizeof out.text, "%u B", (unsigned)bytes);
        return out;
    }
    double value = (double)bytes / 1024;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < KL_COUNT(units); unit++)
        value /= 1024;
    return three_digits(value, units[unit]);
}

struct kl_quantity kl_bytes_clamped(double bytes)
{
    return kl_bytes((uint64_t)fmin(fmax(bytes, 0), 0x1p62));
}

struct kl_quantity kl_time(double ns)
{
    if (ns < KL_MS)
        return three_digits(ns / KL_US, "us");
    if (ns < KL_SECOND)
        return three_digits(ns / KL_MS, "ms");
    double seconds = ns / KL_SECOND;
    if (seconds < 120)
        return three_digits(seconds, "s");
    return seconds < 7200 ? three_digits(seconds / 60, "min") : three_digits(seconds / 3600, "h");
}

struct kl_quantity kl_flops(double flops)
{
    if (flops < 1e9)
        return three_digits(flops / 1e6, "MFLOP");
    return flops < 1e12 ? three_digits(flops / 1e9, "GFLOP") : three_digits(flops / 1e12, "TFLOP");
}

struct kl_quantity kl_number(double count)
{
    struct kl_quantity out = {""};
    char digits[24];
    if (count < 9.95 && fabs(count - round(count)) >= 0.05) {
        snprintf(out.text, sizeof out.text, "%.1f", count);
        return out;
    }
    if (count > 0 && count < 0.05)
        return (struct kl_quantity){"under 0.1"};
    snprintf(digits, sizeof digits, "%.0f", count);
    char *at = out.text;
    for (size_t index = 0, length = strlen(digits); index < length; index++) {
        if (index && (length - index) % 3 == 0)
            *at++ = ',';
        *at++ = digits[index];
    }
    return out;
}

struct kl_quantity kl_percent(double share)
{
    struct kl_quantity out;
    snprintf(out.text, sizeof out.text, share >= 0.0005 && share < 0.0095 ? "%.1f%%" : "%.0f%%",
             100 * share);
    return out;
}
