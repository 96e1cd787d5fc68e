#include "decoder/render/json/json.h"

#include <inttypes.h>
#include <math.h>

#include "decoder/render/safe_text.h"

static void print(void *out, const char *text, size_t length)
{
    fwrite_unlocked(text, 1, length, out);
}

yajl_gen kl_json_open(FILE *out, bool indented)
{
    yajl_gen json = yajl_gen_alloc(NULL);
    yajl_gen_config(json, yajl_gen_print_callback, print, out);
    yajl_gen_config(json, yajl_gen_beautify, indented);
    yajl_gen_config(json, yajl_gen_indent_string, "  ");
    return json;
}

static void put_string(yajl_gen json, const char *text)
{
    if (text)
        yajl_gen_string(json, (const unsigned char *)text, strlen(text));
}

void kl_json_begin_object(yajl_gen json, const char *key)
{
    put_string(json, key);
    yajl_gen_map_open(json);
}

void kl_json_begin_array(yajl_gen json, const char *key)
{
    put_string(json, key);
    yajl_gen_array_open(json);
}

void kl_json_null(yajl_gen json, const char *key)
{
    put_string(json, key);
    yajl_gen_null(json);
}

void kl_json_text(yajl_gen json, const char *key, const char *text)
{
    struct kl_arena arena = {0};
    if (!text) {
        kl_json_null(json, key);
        return;
    }
    put_string(json, key);
    put_string(json, kl_valid_text(&arena, text));
    kl_arena_free(&arena);
}

void kl_json_number(yajl_gen json, const char *key, double number)
{
    char text[32];
    if (!isfinite(number)) {
        kl_json_null(json, key);
        return;
    }
    bool is_whole = fabs(number) < 0x1p63 && (number == floor(number) || fabs(number) >= 1e6);
    int length = snprintf(text, sizeof text, is_whole ? "%.0f" : "%.6g", number);
    put_string(json, key);
    yajl_gen_number(json, text, (size_t)length);
}

void kl_json_count(yajl_gen json, const char *key, uint64_t count)
{
    char text[32];
    int length = snprintf(text, sizeof text, "%" PRIu64, count);
    put_string(json, key);
    yajl_gen_number(json, text, (size_t)length);
}

void kl_json_flag(yajl_gen json, const char *key, bool flag)
{
    put_string(json, key);
    yajl_gen_bool(json, flag);
}

static void put_place(yajl_gen json, const struct kl_place *place)
{
    kl_json_text(json, "file", kl_is_operator(place) ? NULL : place->file);
    kl_json_number(json, "line", place->line ? (double)place->line : NAN);
    kl_json_text(json, "function", place->function);
}

void kl_json_place(yajl_gen json, const char *key, const struct kl_place *place)
{
    if (!place->file) {
        kl_json_null(json, key);
        return;
    }
    kl_json_begin_object(json, key);
    put_place(json, place);
    yajl_gen_map_close(json);
}

void kl_json_site(yajl_gen json, const char *key, const struct kl_site *site)
{
    if (!site->place.file) {
        kl_json_null(json, key);
        return;
    }
    kl_json_begin_object(json, key);
    put_place(json, &site->place);
    kl_json_place(json, "inside", &site->inside);
    kl_json_text(json, "backward_node", site->backward_node);
    kl_json_place(json, "forward", &site->forward);
    yajl_gen_map_close(json);
}
