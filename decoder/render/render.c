#include "decoder/render/render.h"

const char *const kl_severity_names[] = {"info", "warning", "critical"};
const char *const kl_evidence_names[] = {"measured", "estimated", "static"};
const char *const kl_status_names[] = {"unavailable", "clean", "unavailable", "found"};
const char *const kl_ending_names[] = {NULL, "exit", "killed", "running"};
const char *const kl_category_names[KL_TIME_CATEGORIES] = {
    "compute",        "communication", "copies",     "idle_launches",   "idle_syncs",
    "idle_allocator", "idle_no_calls", "idle_ranks", "idle_unexplained"};
