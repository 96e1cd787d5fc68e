#include "decoder/render/export/torch_snapshot.h"

#include <stdlib.h>

#include "decoder/base/units.h"
#include "decoder/model/stacks/sites.h"
#include "decoder/render/encode/pickle.h"
#include "decoder/render/record_names.h"
#include "decoder/replay/whatif.h"

enum {
    FRAME_KEYS = 1, /* these keep the memo's keys for frames and for stacks apart */
    STACK_KEYS,
};

struct writer {
    struct kl_pickle_writer pickler;
    struct kl_sites sites;
    const struct kl_model *model;
};

static const struct kl_moment *last_state(const struct kl_device_model *device)
{
    return device ? &device->memory->cache.moment[KL_AT_CHOICE] : NULL;
}

const char *kl_why_no_snapshot(const struct kl_model *model)
{
    const char *obstacle = "it holds no GPU work";
    for (unsigned index = KL_MAX_DEVICES; index--;) {
        const struct kl_device_model *device = model->device[index];
        if (device && !device->memory->cache.reports_only &&
            (device->memory->event_log.count || last_state(device)->segments.count))
            return NULL;
        obstacle = device ? kl_why_no_replay(model->trace, device->memory) : obstacle;
    }
    return obstacle;
}

static void put_number(struct writer *writer, const char *key, uint64_t number)
{
    kl_pickle_text(&writer->pickler, key);
    kl_pickle_number(&writer->pickler, (int64_t)(number & INT64_MAX));
}

static void put_text(struct writer *writer, const char *key, const char *text)
{
    kl_pickle_text(&writer->pickler, key);
    kl_pickle_text(&writer->pickler, text);
}

static void put_flag(struct writer *writer, const char *key, bool flag)
{
    kl_pickle_text(&writer->pickler, key);
    kl_pickle_flag(&writer->pickler, flag);
}

static void put_pool(struct writer *writer, const char *key, uint64_t pool)
{
    kl_pickle_text(&writer->pickler, key);
    kl_pickle_pair(&writer->pickler, (int64_t)(pool >> 32), (uint32_t)pool);
}

static void begin_list(struct writer *writer, const char *key)
{
    kl_pickle_text(&writer->pickler, key);
    kl_pickle_begin_list(&writer->pickler);
}

static void end_item(struct writer *writer)
{
    kl_pickle_end_dict(&writer->pickler);
    kl_pickle_count_item(&writer->pickler);
}

static void put_time(struct writer *writer, uint64_t ns)
{
    const struct kl_trace *trace = writer->model->trace;
    if (kl_has(trace, KL_TIMES))
        put_number(writer, "time_us", (trace->identity.start.wall_ns + ns) / KL_US);
}

static void put_frame(struct writer *writer, uint32_t frame)
{
    if (kl_pickle_recall(&writer->pickler, kl_hash_mix(FRAME_KEYS, (uint64_t)frame << 8)))
        return;
    struct kl_place place = kl_place_of(&writer->sites, frame);
    kl_pickle_begin_dict(&writer->pickler);
    put_text(writer, "name", place.function ? place.function : "??");
    put_text(writer, "filename", place.file ? place.file : "??");
    put_number(writer, "line", place.line);
    kl_pickle_end_dict(&writer->pickler);
    kl_pickle_remember(&writer->pickler, kl_hash_mix(FRAME_KEYS, (uint64_t)frame << 8));
}

static void put_frames(struct writer *writer, uint32_t stack)
{
    uint64_t key = kl_hash_mix(STACK_KEYS, (uint64_t)stack << 8);
    kl_pickle_text(&writer->pickler, "frames");
    if (kl_pickle_recall(&writer->pickler, key))
        return;
    kl_pickle_begin_list(&writer->pickler);
    for (const struct kl_name *frame = NULL;
         (frame = kl_frame(&writer->model->trace->names, stack)); stack = frame->frame.caller)
        put_frame(writer, stack);
    kl_pickle_end_list(&writer->pickler);
    kl_pickle_remember(&writer->pickler, key);
}

static void put_block(struct writer *writer, const struct kl_cache_block *block, const char *state)
{
    kl_pickle_begin_dict(&writer->pickler);
    put_number(writer, "address", block->address);
    put_number(writer, "size", block->bytes);
    put_number(writer, "requested_size", block->requested_bytes);
    put_text(writer, "state", state);
    put_frames(writer, block->stack);
    end_item(writer);
}

static void put_gap(struct writer *writer, uint64_t start, uint64_t end)
{
    if (start < end)
        put_block(writer, &(struct kl_cache_block){start, .bytes = end - start}, "inactive");
}

/* The viewer finds addresses by adding up sizes, so the blocks must tile the segment. `next` is the
 * first block that may lie in it, and moves past those that do. */
static void put_blocks(struct writer *writer, const struct kl_moment *state, uint64_t at,
                       uint64_t end, size_t *next)
{
    uint64_t allocated = 0;
    uint64_t active = 0;
    uint64_t requested = 0;
    begin_list(writer, "blocks");
    for (; *next < state->blocks.count && state->blocks.item[*next].address < end; ++*next) {
        const struct kl_cache_block *block = &state->blocks.item[*next];
        bool pending = kl_was_pending(state, block);
        put_gap(writer, at, block->address);
        put_block(writer, block, pending ? "active_pending_free" : "active_allocated");
        at = block->address + block->bytes;
        allocated += pending ? 0 : block->bytes;
        active += block->bytes;
        requested += block->requested_bytes;
    }
    put_gap(writer, at, end);
    kl_pickle_end_list(&writer->pickler);
    put_number(writer, "allocated_size", allocated);
    put_number(writer, "active_size", active);
    put_number(writer, "requested_size", requested);
}

static bool continues_run(const struct kl_segment *page)
{
    const struct kl_segment *before = page - 1;
    return page->is_page && before->is_page && before->address + before->bytes == page->address &&
           before->bytes == page->bytes && before->stream == page->stream &&
           before->pool == page->pool;
}

static int by_address(const void *left, const void *right)
{
    return KL_DESCENDING(((const struct kl_cache_block *)right)->address,
                         ((const struct kl_cache_block *)left)->address);
}

/* PyTorch shows each run of mapped pages as one segment. */
static void put_segments(struct writer *writer, const struct kl_moment *state, unsigned device)
{
    size_t next_block = 0;
    kl_sort(state->blocks.item, state->blocks.count, sizeof *state->blocks.item, by_address);
    for (size_t index = 0; index < state->segments.count;) {
        const struct kl_segment *first = &state->segments.item[index++];
        uint64_t bytes = first->bytes;
        for (; index < state->segments.count && continues_run(&state->segments.item[index]);
             index++)
            bytes += first->bytes;
        kl_pickle_begin_dict(&writer->pickler);
        put_number(writer, "device", device);
        put_number(writer, "address", first->address);
        put_number(writer, "total_size", bytes);
        put_number(writer, "stream", first->stream);
        put_text(writer, "segment_type",
                 first->bytes == KL_SMALL_SEGMENT_BYTES ? "small" : "large");
        put_pool(writer, "segment_pool_id", first->pool);
        put_flag(writer, "is_expandable", first->is_page);
        put_frames(writer, first->stack);
        put_blocks(writer, state, first->address, first->address + bytes, &next_block);
        end_item(writer);
    }
}

static void put_event(struct writer *writer, const struct kl_event_log_entry *entry)
{
    kl_pickle_begin_dict(&writer->pickler);
    put_text(writer, "action",
             kl_op_name(&(struct kl_record){KL_ALLOCATOR, .op = (uint8_t)entry->op}));
    put_number(writer, entry->op == KL_ALLOCATOR_OOM ? "device_free" : "addr", entry->address);
    put_number(writer, "size", entry->bytes);
    put_number(writer, "stream", entry->stream);
    put_time(writer, entry->ns);
    if (entry->pool)
        put_pool(writer, "pool_id", entry->pool);
    put_frames(writer, (uint32_t)entry->stack);
    end_item(writer);
}

static uint64_t put_events(struct writer *writer, const struct kl_event_log *event_log,
                           uint64_t most)
{
    struct kl_spool_cursor *cursor = kl_new(1, sizeof *cursor);
    uint64_t written = 0;
    cursor->spool = &event_log->spool;
    for (uint64_t left = event_log->count; left; left--) {
        struct kl_event_log_entry entry = kl_next_entry(cursor);
        if (left > most)
            continue;
        put_event(writer, &entry);
        written++;
    }
    free(cursor);
    return written;
}

static void put_settings(struct writer *writer)
{
    const struct kl_conf *conf = &writer->model->memory->conf;
    const char *text =
        kl_string(&writer->model->trace->names, kl_settings_id(writer->model->memory));
    kl_pickle_text(&writer->pickler, "allocator_settings");
    kl_pickle_begin_dict(&writer->pickler);
    put_text(writer, "PYTORCH_CUDA_ALLOC_CONF", text ? text : "");
    kl_pickle_text(&writer->pickler, "max_split_size");
    kl_pickle_number(&writer->pickler, (int64_t)conf->max_split_bytes);
    kl_pickle_text(&writer->pickler, "garbage_collection_threshold");
    kl_pickle_real(&writer->pickler, conf->collection_threshold);
    put_flag(writer, "expandable_segments", conf->expandable);
    kl_pickle_end_dict(&writer->pickler);
}

/* Only a step's start is recorded, so its range is empty. */
static void put_steps(struct writer *writer)
{
    begin_list(writer, "external_annotations");
    for (size_t index = 0; index < 2 * writer->model->run->steps_ns.count; index++) {
        kl_pickle_begin_dict(&writer->pickler);
        put_text(writer, "stage", index % 2 ? "END" : "START");
        put_text(writer, "name", "Optimizer.step#step");
        put_number(writer, "device", 0);
        put_time(writer, (uint64_t)writer->model->run->steps_ns.item[index / 2]);
        end_item(writer);
    }
    kl_pickle_end_list(&writer->pickler);
}

uint64_t kl_render_snapshot(FILE *out, struct kl_model *model, uint64_t most_events)
{
    struct kl_arena arena = {0};
    struct writer writer = {kl_pickle_writer_open(out), kl_sites_new(model->trace, NULL, &arena),
                            model};
    unsigned device_count = 0;
    uint64_t written = 0;
    kl_pickle_begin_dict(&writer.pickler);
    begin_list(&writer, "segments");
    for (unsigned index = 0; index < KL_MAX_DEVICES; index++) {
        device_count = model->device[index] ? index + 1 : device_count;
        if (model->device[index])
            put_segments(&writer, last_state(model->device[index]), index);
    }
    kl_pickle_end_list(&writer.pickler);
    begin_list(&writer, "device_traces");
    for (unsigned index = 0; index < device_count; index++) {
        kl_pickle_begin_list(&writer.pickler);
        if (model->device[index])
            written += put_events(&writer, &model->device[index]->memory->event_log, most_events);
        kl_pickle_end_list(&writer.pickler);
    }
    kl_pickle_end_list(&writer.pickler);
    put_settings(&writer);
    put_steps(&writer);
    kl_pickle_end_dict(&writer.pickler);
    kl_pickle_writer_close(&writer.pickler);
    kl_sites_free(&writer.sites);
    kl_arena_free(&arena);
    return written;
}
