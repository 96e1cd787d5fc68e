/* The field names are a promise: docs/json.md. */
#include <math.h>

#include "decoder/render/text/time.h"

const char *const kl_part_names[KL_PARTS] = {"compute",       "communication", "copies",
                                             "idle_launches", "idle_syncs",    "idle_allocator",
                                             "idle_no_calls", "idle_ranks",    "idle_unexplained"};

static void put_parts(yajl_gen json, const struct kl_time_account *account)
{
    kl_json_begin_object(json, "parts_ns");
    for (unsigned part = 0; part < KL_PARTS; part++)
        kl_json_number(json, kl_part_names[part], round(account->part_ns[part]));
    yajl_gen_map_close(json);
}

static void put_top(yajl_gen json, const char *key, const struct kl_time_account *account,
                    const struct kl_top *top)
{
    if (isnan(account->work_ns)) {
        kl_json_null(json, key);
        return;
    }
    kl_json_begin_array(json, key);
    for (const struct kl_consumer *item = top->item; item < top->item + top->count; item++) {
        kl_json_begin_object(json, NULL);
        kl_json_text(json, top == &account->lines ? "kernel" : "name", item->name);
        if (top == &account->kernels)
            kl_json_text(json, "signature", item->signature);
        if (top != &account->ranges)
            kl_json_site(json, "site", &item->site);
        kl_json_number(json, "gpu_ns", round(item->ns));
        kl_json_number(json, "backward_ns", round(item->backward_ns));
        kl_json_number(json, "share", item->ns / account->work_ns);
        kl_json_number(json, "runs", item->count);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

static void put_slow_steps(yajl_gen json, const struct kl_time_account *account)
{
    kl_json_begin_array(json, "slow_steps");
    for (const struct kl_slow_step *slow = account->slow;
         slow < account->slow + account->slow_count; slow++) {
        kl_json_begin_object(json, NULL);
        kl_json_count(json, "step", slow->number);
        kl_json_number(json, "start_ns", slow->start_ns);
        kl_json_number(json, "ns", slow->ns);
        kl_json_text(json, "part", kl_part_names[slow->part]);
        kl_json_number(json, "extra_ns", round(slow->extra_ns));
        kl_json_site(json, "site", &slow->site);
        kl_json_number(json, "launches", slow->launches);
        kl_json_number(json, "usual_launches", slow->usual_launches);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

static void put_throttling(yajl_gen json, const struct kl_time_account *account)
{
    if (!account->throttle_cause) {
        kl_json_null(json, "throttling");
        return;
    }
    kl_json_begin_object(json, "throttling");
    kl_json_text(json, "cause", account->throttle_cause);
    kl_json_number(json, "share", account->throttled_share);
    kl_json_number(json, "sm_mhz", account->throttled_mhz);
    kl_json_number(json, "highest_sm_mhz", account->top_mhz);
    yajl_gen_map_close(json);
}

void kl_json_time_account(yajl_gen json, const struct kl_time_account *account)
{
    if (!account) {
        kl_json_null(json, "time");
        return;
    }
    kl_json_begin_object(json, "time");
    kl_json_text(json, "basis", kl_basis_name(account->basis));
    kl_json_number(json, "steady_ns", account->total_ns);
    kl_json_number(json, "steps", account->steps);
    kl_json_number(json, "median_step_ns", account->median_step_ns);
    kl_json_number(json, "p95_step_ns", account->p95_step_ns);
    put_parts(json, account);
    put_slow_steps(json, account);
    put_throttling(json, account);
    kl_json_number(json, "neighbour_share", account->neighbour_share);
    kl_json_flag(json, "lists_are_warm_up", account->lists_are_warm_up);
    put_top(json, "kernels", account, &account->kernels);
    put_top(json, "lines", account, &account->lines);
    put_top(json, "ranges", account, &account->ranges);
    yajl_gen_map_close(json);
}
