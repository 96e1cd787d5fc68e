#include <stdlib.h>

#include "libkernalin/format/codec.h"
#include "libkernalin/format/merge.h"
#include "libkernalin/format/setting.h"
#include "test/unit/unit.h"

static struct kl_record random_record(uint64_t *seed)
{
    struct kl_record record = {
        .kind = (uint8_t)(1 + draw(seed) % (KL_MAX_KINDS - 1)),
        .op = (uint8_t)draw(seed),
        .flags = (uint8_t)draw(seed),
        .field_count = (uint8_t)(draw(seed) % (KL_MAX_FIELDS + 1)),
        .result = (uint16_t)draw(seed),
        .device = (uint8_t)draw(seed),
        .ticks = draw(seed) >> draw(seed) % 64 << KL_TICK_SHIFT,
        .duration = draw(seed) % 2 * (draw(seed) << KL_TICK_SHIFT),
        .stack = (uint32_t)draw(seed),
        .sequence = (uint32_t)draw(seed),
    };
    for (unsigned field = 0; field < record.field_count; field++)
        record.field[field] = draw(seed) % 3 ? draw(seed) >> draw(seed) % 64 : 0;
    return record;
}

/* The columns back to back in a buffer of their exact size, so that any overrun is caught. */
static uint8_t *pack(const struct kl_codec *codec, uint32_t *bytes)
{
    size_t total = 0;
    for (unsigned column = 0; column < KL_CHUNK_COLUMNS; column++)
        total += bytes[column] = (uint32_t)(codec->at[column] - codec->begin[column]);
    uint8_t *packed = malloc(total);
    uint8_t *at = packed;
    for (unsigned column = 0; column < KL_CHUNK_COLUMNS; column++)
        at = mempcpy(at, codec->begin[column], bytes[column]);
    return packed;
}

static void any_record_comes_back_the_same(void **unused)
{
    static struct kl_codec codec;
    static uint8_t buffer[3 << 16];
    uint32_t bytes[KL_CHUNK_COLUMNS] = {1 << 16, 1 << 16, 1 << 16};
    uint64_t seed = 1;
    kl_codec_start(&codec, buffer, bytes);
    while (kl_codec_has_room(&codec)) {
        struct kl_record record = random_record(&seed);
        kl_encode(&codec, &record, record.stack ^ 5);
    }
    uint32_t written = codec.record_count;
    uint8_t *packed = pack(&codec, bytes);
    struct kl_record decoded;
    uint32_t thread = 0;
    seed = 1;
    kl_codec_start(&codec, packed, bytes);
    while (kl_decode(&codec, &decoded, &thread)) {
        struct kl_record expected = random_record(&seed);
        assert_memory_equal(&decoded, &expected, sizeof expected);
        assert_int_equal(thread, expected.stack ^ 5);
    }
    assert_true(written > 500);
    assert_int_equal(codec.record_count, written);
    free(packed);
}

static void noise_decodes_within_bounds(void **unused)
{
    static struct kl_codec codec;
    uint64_t seed = 2;
    unsigned accepted = 0;
    for (int round = 0; round < 3000; round++) {
        uint32_t bytes[KL_CHUNK_COLUMNS] = {draw(&seed) % 99 + 1, draw(&seed) % 9, draw(&seed) % 9};
        size_t total = bytes[0] + bytes[1] + bytes[2];
        uint8_t *noise = malloc(total);
        for (size_t index = 0; index < total; index++)
            noise[index] = (uint8_t)(draw(&seed) >> (56 + draw(&seed) % 8));
        struct kl_record record;
        uint32_t thread = 0;
        for (kl_codec_start(&codec, noise, bytes); kl_decode(&codec, &record, &thread); accepted++)
            assert_true(record.field_count <= KL_MAX_FIELDS && record.kind < KL_MAX_KINDS);
        free(noise);
    }
    assert_true(accepted > 100);
}

static void blocks_merge_in_time_order_up_to_the_cutoff(void **unused)
{
    enum {
        BLOCKS = 40,
        RECORDS = 2000,
        CUTOFF = 1500
    };
    static struct kl_block blocks[BLOCKS];
    static struct kl_merge merge;
    uint64_t seed = 3;
    for (uint64_t ticks = 1; ticks <= RECORDS; ticks++) {
        struct kl_block *block = &blocks[draw(&seed) % BLOCKS];
        struct kl_record record = {.kind = KL_SYNC, .field_count = ticks % 2, .ticks = ticks};
        memcpy(block->data + block->used, &record, kl_record_bytes(record.field_count));
        block->used += kl_record_bytes(record.field_count);
    }
    kl_merge_start(&merge, CUTOFF);
    for (unsigned index = 0; index < BLOCKS; index++)
        kl_merge_add(&merge, &blocks[index], 0, blocks[index].used);
    uint32_t thread = 0;
    for (uint64_t ticks = 1; ticks <= CUTOFF; ticks++)
        assert_int_equal(kl_merge_next(&merge, &thread)->ticks, ticks);
    assert_null(kl_merge_next(&merge, &thread));
    assert_false(merge.damaged);
}

static void sizes_parse_as_documented(void **unused)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"64M", 64 << 20},     {"64m", 64 << 20},     {"4MiB", 4 << 20},
                {"5mb", 5000000},      {"1.5 GiB", 3U << 29}, {"8192k", 8 << 20},
                {" 2G\n", 1ULL << 31}, {"4194304", 4 << 20},  {"100B", 100}};
    static const char *const bad[] = {"", "M", "-4M", "4X", "4MM", "1e9", "4,5M", "9999999999T"};
    uint64_t bytes = 0;
    for (size_t index = 0; index < sizeof good / sizeof *good; index++) {
        assert_true(kl_parse_size(good[index].text, &bytes));
        assert_int_equal(bytes, good[index].bytes);
    }
    for (size_t index = 0; index < sizeof bad / sizeof *bad; index++)
        assert_false(kl_parse_size(bad[index], &bytes));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_record_comes_back_the_same),
        cmocka_unit_test(noise_decodes_within_bounds),
        cmocka_unit_test(blocks_merge_in_time_order_up_to_the_cutoff),
        cmocka_unit_test(sizes_parse_as_documented),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
