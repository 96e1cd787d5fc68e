#include "decoder/model/builder.h"

#include <stdlib.h>

#include "decoder/base/parallel.h"
#include "decoder/model/apply_memory.h"

/* Of the time that it takes to build a model. */
#define OUTLINE_SHARE 0.25

static void end_period(void *context, const struct kl_period_end *end)
{
    struct kl_builder *builder = context;
    KL_EACH_DEVICE (builder, device) {
        kl_churn_end_period(&device->memory.churn, end->is_steady);
        kl_feed_period_end(builder->feed, device->timeline, end);
        if (end->ends_step)
            kl_script_step(&device->memory.script, &device->memory.cache);
    }
}

static void show_outline_progress(void *context, double share)
{
    const struct kl_model_options *options = context;
    if (options->progress)
        options->progress(options->context, OUTLINE_SHARE * share);
}

static void show_model_progress(void *context, double share)
{
    const struct kl_model_options *options = context;
    if (options->progress)
        options->progress(options->context, OUTLINE_SHARE + (1 - OUTLINE_SHARE) * share);
}

static struct kl_pass_options pass_options(struct kl_builder *builder, kl_progress *progress)
{
    return (struct kl_pass_options){builder->options.keeps_to_one_thread, progress,
                                    &builder->options};
}

struct kl_builder *kl_builder_new(struct kl_trace *trace, struct kl_model_options options)
{
    struct kl_builder *builder = kl_new(1, sizeof *builder);
    struct kl_run *run = &builder->run;
    struct kl_process_memory *memory = &builder->memory;
    builder->model = (struct kl_model){trace, options.when, run, memory, .builder = builder};
    builder->trace = trace;
    options.keeps_to_one_thread |= kl_core_count() < 2;
    builder->options = options;
    builder->mark_after_ns = options.when.kind == KL_WHEN_TIME ? options.when.ns : INT64_MAX;
    builder->awaits_first_event = true;
    builder->kernel_stack = kl_new(trace->names.capacity + 1, sizeof *builder->kernel_stack);
    builder->kernel_role = kl_new(trace->names.capacity + 1, sizeof *builder->kernel_role);
    run->operator_calls = kl_new(trace->names.capacity + 1, sizeof *run->operator_calls);
    builder->knows_mode = run->is_traced = kl_has(trace, KL_EXACT_GPU_TIMES);
    builder->reads_on_own_thread = kl_any_file_means(&trace->names, KL_READS_ON_OWN_THREAD, NULL);

    if (!options.ignores_time)
        kl_outline_read(&run->outline, trace, pass_options(builder, show_outline_progress));
    kl_tracker_init(&run->steps, &run->outline, &trace->names, end_period, builder);
    builder->feed = kl_feed_new(&run->steps, !options.keeps_to_one_thread &&
                                                 !options.ignores_time && !options.on_interval);
    kl_recorder_cost_open(&run->recorder_cost, &trace->names);
    kl_threads_init(&run->threads, &trace->names);
    run->last_activity.main_thread = trace->identity.pid;
    run->last_activity.pauses = KL_STACK_TOTALS;
    kl_pending_init(&run->pending);
    kl_pending_init(&run->crash.pending);
    kl_collectives_init(&run->collectives);

    memory->conf = kl_default_conf();
    memory->release = kl_parse_release(kl_fact(&trace->names, KL_FACT_TORCH_VERSION));
    memory->follows_collector = kl_fact(&trace->names, KL_FACT_PYTHON_GC) != NULL;
    memory->driver_memory_has_gap = trace->lost[KL_LOSS_DRIVER_MEMORY] != 0;
    kl_driver_memory_init(&memory->driver_memory);
    kl_products_index(&memory->products, &trace->names);
    memory->origins = kl_origins_new(trace, &memory->products);

    for (unsigned index = 0; index < KL_MAX_DEVICES; index++) {
        if (kl_device(&trace->names, index))
            kl_add_device(builder, index);
    }
    return builder;
}

struct kl_pass *kl_builder_pass(struct kl_builder *builder)
{
    return kl_pass_begin(builder->trace, pass_options(builder, show_model_progress));
}

void kl_builder_finish_timelines(struct kl_builder *builder)
{
    kl_feed_close(builder->feed);
    builder->feed = NULL;
    KL_EACH_DEVICE (builder, device) {
        kl_timeline_finish(device->timeline);
        device->time->launches = device->launches;
        device->time->graph_launches = device->graph_launches;
        device->time->utilization = device->utilization;
    }
}

struct kl_device_builder *kl_add_device(struct kl_builder *builder, unsigned index)
{
    const struct kl_model_options *options = &builder->options;
    struct kl_device_builder *device = kl_new(1, sizeof *device);
    device->memory.process = &builder->memory;
    kl_memory_open(builder, device, index);
    kl_churn_init(&device->memory.churn);
    kl_counters_init(&device->counters);
    device->timeline = kl_timeline_new(builder->trace, &builder->run.outline, index,
                                       options->on_interval, options->context);
    device->time = kl_timeline_results(device->timeline);
    kl_feed_tracing(builder->feed, device->timeline, builder->run.is_traced);
    kl_feed_period_end(builder->feed, device->timeline,
                       &(struct kl_period_end){.ns = builder->run.steps.period_start_ns});
    device->model = (struct kl_device_model){index, &device->memory, device->time,
                                             &device->counters, &device->charts};
    builder->device[index] = device;
    builder->model.device[index] = &device->model;
    return device;
}

const struct kl_device_model *kl_busiest_device(const struct kl_model *model)
{
    const struct kl_device_model *busiest = NULL;
    for (unsigned index = 0; index < KL_MAX_DEVICES; index++) {
        const struct kl_device_model *device = model->device[index];
        if (device && (!busiest || device->time->launches + device->time->graph_launches >
                                       busiest->time->launches + busiest->time->graph_launches))
            busiest = device;
    }
    return busiest;
}

void kl_model_free(struct kl_model *model)
{
    struct kl_builder *builder = model->builder;
    KL_EACH_DEVICE (builder, device) {
        kl_memory_free(device);
        kl_churn_free(&device->memory.churn);
        kl_timeline_free(device->timeline);
        kl_counters_free(&device->counters);
        free(device);
    }
    kl_driver_memory_free(&builder->memory.driver_memory);
    kl_origins_free(builder->memory.origins);
    kl_products_free(&builder->memory.products);
    kl_threads_free(&builder->run.threads);
    kl_table_free(&builder->run.last_activity.pauses);
    kl_pending_free(&builder->run.pending);
    kl_pending_free(&builder->run.crash.pending);
    kl_collectives_free(&builder->run.collectives);
    kl_whole_run_free(&builder->run.whole);
    kl_outline_free(&builder->run.outline);
    free(builder->run.steps.counts.item);
    free(builder->run.phases.list.item);
    free(builder->kernel_role);
    free(builder->run.operator_calls);
    free(builder->addresses.item);
    free(builder->run.steps_ns.item);
    free(builder->kernel_stack);
    free(builder);
}
