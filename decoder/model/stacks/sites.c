#include "decoder/model/stacks/sites.h"

#include "decoder/base/units.h"
#include "decoder/model/stacks/demangle.h"

enum {
    MAX_INLINED = 8,
    MAX_LAUNCHER_FRAMES = 12,
};

/* Whose code a frame is, from the least useful to blame to the most. */
enum owner {
    OWNER_NONE,
    OWNER_OPERATOR,
    OWNER_RUNTIME, /* PyTorch, Python itself, CUDA, generated code */
    OWNER_LIBRARY,
    OWNER_USER,
};

struct known_site {
    uint64_t stack;
    struct kl_site site;
};

struct known_address {
    uint64_t key;
    size_t count;
    bool is_missing;
    struct kl_place place[MAX_INLINED];
};

struct known_name {
    uint64_t key;
    const char *text;
};

enum name_form {
    FORM_PLAIN,
    FORM_SHORT,
    FORM_WHOLE,
    FORM_TYPE,
};

struct kl_sites kl_sites_new(const struct kl_trace *trace, struct kl_symbol_cache *symbols,
                             struct kl_arena *arena)
{
    struct kl_symbol_cache *own_symbols = symbols ? NULL : kl_symbol_cache_new();
    return (struct kl_sites){
        .trace = trace,
        .arena = arena,
        .by_stack = KL_TABLE_OF(struct known_site),
        .by_address = KL_TABLE_OF(struct known_address),
        .by_name = KL_TABLE_OF(struct known_name),
        .symbolizer = {symbols ? symbols : own_symbols, &trace->names,
                       .recorded = (time_t)(trace->identity.start.wall_ns / KL_SECOND)},
        .own_symbols = own_symbols,
    };
}

void kl_sites_free(struct kl_sites *sites)
{
    kl_table_free(&sites->by_stack);
    kl_table_free(&sites->by_address);
    kl_table_free(&sites->by_name);
    kl_symbol_cache_free(sites->own_symbols);
}

static const char *text_of(struct kl_sites *sites, uint32_t id, enum name_form form)
{
    static const char *(*const convert[])(struct kl_arena *, const char *) = {
        kl_keep, kl_short_name, kl_demangle, kl_short_type};
    const char *raw = kl_string(&sites->trace->names, id);
    if (!raw)
        return NULL;
    struct known_name *known = kl_table_get(&sites->by_name, (uint64_t)form << 32 | id);
    if (!known->text)
        known->text = convert[form](sites->arena, raw);
    return known->text;
}

const char *kl_kernel_name(struct kl_sites *sites, uint32_t kernel, bool whole)
{
    const struct kl_name *name = kl_name(&sites->trace->names, kernel, KL_NAME_KERNEL);
    return name ? text_of(sites, name->kernel.name, whole ? FORM_WHOLE : FORM_SHORT) : NULL;
}

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* A snapshot may come from Windows. */
static const char *with_slashes(struct kl_arena *arena, const char *path)
{
    if (*path == '/' || !strchr(path, '\\'))
        return path;
    char *copy = kl_format(arena, "%s", path);
    for (char *at = copy; (at = strchr(at, '\\'));)
        *at = '/';
    return copy;
}

static const char *package_path(const char *file)
{
    const char *found = strstr(file, "/site-packages/");
    if (!found)
        found = strstr(file, "/dist-packages/");
    return found ? strchr(found + 1, '/') + 1 : NULL;
}

/* torch.profiler takes the folders of sys.path off, so a package is known only by its name. */
static enum owner relative_owner(const char *file)
{
    if (kl_file_means(file, KL_RUNTIME_PACKAGE) || kl_file_means(file, KL_RUNTIME_IMPORT))
        return OWNER_RUNTIME;
    return kl_file_means(file, KL_LIBRARY_IMPORT) ? OWNER_LIBRARY : OWNER_USER;
}

static enum owner python_owner(const struct kl_sites *sites, const char *file)
{
    const char *torch_folder = kl_fact(&sites->trace->names, KL_FACT_TORCH_FOLDER);
    file = with_slashes(sites->arena, file);
    const char *package = package_path(file);
    if (torch_folder && strncmp(file, torch_folder, strlen(torch_folder)) == 0)
        return OWNER_RUNTIME;
    if (package)
        return kl_file_means(package, KL_RUNTIME_PACKAGE) ? OWNER_RUNTIME : OWNER_LIBRARY;
    /* Where the trace does not name PyTorch's folder, PyTorch outside site-packages is known by its
     * subfolders. */
    if (!torch_folder && kl_file_means(file, KL_TORCH_SOURCE))
        return OWNER_RUNTIME;
    if (!kl_has(sites->trace, KL_FULL_PATHS) && *file != '/' && *file != '<')
        return relative_owner(file);
    if (kl_file_means(file, KL_RUNTIME_FILE))
        return OWNER_RUNTIME;
    if (file[0] != '<' || kl_file_means(file, KL_INTERACTIVE_INPUT))
        return OWNER_USER;
    /* Code from "python -c" is the user's, but much that exec() makes has the same name. */
    return strcmp(file, "<string>") == 0 ? OWNER_LIBRARY : OWNER_RUNTIME;
}

static struct known_address symbolized(struct kl_sites *sites, const struct kl_frame *frame)
{
    const char *module = text_of(sites, frame->file, FORM_PLAIN);
    struct known_address *known =
        kl_table_get(&sites->by_address, (uint64_t)frame->file << 32 | frame->line);
    if (known->count || !module)
        return *known;
    if (!kl_library_means(base_name(module), KL_RUNTIME_LIBRARY))
        known->count = kl_symbolize(&sites->symbolizer, sites->arena, frame, known->place,
                                    MAX_INLINED, &known->is_missing);
    if (!known->count)
        known->place[known->count++] = (struct kl_place){module, NULL, 0};
    for (struct kl_place *place = known->place; place < known->place + known->count; place++)
        place->function = place->function ? kl_short_name(sites->arena, place->function)
                                          : kl_format(sites->arena, "+%#x", frame->line);
    return *known;
}

/* Some plain names would parse as a mangled type, so the reader says whether names are mangled. */
static const char *node_name(struct kl_sites *sites, uint32_t id)
{
    const char *name =
        text_of(sites, id, sites->trace->source.has_mangled_nodes ? FORM_TYPE : FORM_PLAIN);
    const char *colon = name ? strrchr(name, ':') : NULL;
    return colon ? colon + 1 : name;
}

struct kl_place kl_place_of(struct kl_sites *sites, uint32_t frame)
{
    const struct kl_name *name = kl_frame(&sites->trace->names, frame);
    if (!name)
        return (struct kl_place){0};
    if (name->kind == KL_NAME_NATIVE_FRAME)
        return symbolized(sites, &name->frame).place[0];
    if (name->kind == KL_NAME_BACKWARD_NODE)
        return (struct kl_place){"<backward>", node_name(sites, name->frame.function), 0};
    return (struct kl_place){text_of(sites, name->frame.file, FORM_PLAIN),
                             text_of(sites, name->frame.function, FORM_PLAIN), name->frame.line};
}

const char *kl_library_of(struct kl_sites *sites, uint32_t native_stack)
{
    const struct kl_name *name = NULL;
    for (; (name = kl_frame(&sites->trace->names, native_stack));
         native_stack = name->frame.caller) {
        const char *path = text_of(sites, name->frame.file, FORM_PLAIN);
        const char *module = path ? base_name(path) : "";
        if (!*module || kl_library_means(module, KL_FOREIGN_FUNCTION_CALL))
            return NULL;
        if (!kl_library_means(module, KL_CUDA_RUNTIME))
            return module;
    }
    return NULL;
}

struct search {
    struct kl_site site;
    enum owner best;
    bool after_device_stub;
    const char *missing; /* the innermost module that is not here */
};

static void consider(struct search *search, struct kl_place place, enum owner owner)
{
    /* Of nested operators, the outermost is the one that the user called. */
    if (owner + (owner == OWNER_OPERATOR) <= search->best || !place.file)
        return;
    if (search->best == OWNER_LIBRARY && search->site.place.line &&
        search->site.place.file[0] != '<')
        search->site.inside = search->site.place;
    search->best = owner;
    search->site.place = place;
}

bool kl_is_users(const struct kl_sites *sites, const struct kl_place *place)
{
    return place->line && place->file && !kl_file_means(place->file, KL_RUNTIME_HEADER) &&
           python_owner(sites, place->file) == OWNER_USER;
}

/* nvcc launches through a stub, called by a function that has the kernel's own name and line. The
 * static runtime has no lines, and is known only by its names. */
static enum owner native_owner(struct search *search, const struct kl_place *place)
{
    const char *function = place->function;
    bool was_after_stub = search->after_device_stub;
    search->after_device_stub = kl_frame_means(NULL, function, KL_KERNEL_STUB) != NULL;
    if (search->after_device_stub || was_after_stub)
        return OWNER_RUNTIME;
    if (place->line)
        return kl_file_means(place->file, KL_RUNTIME_HEADER) ? OWNER_RUNTIME : OWNER_USER;
    return *function == '+' || strstr(function, "cuda") || strcmp(function, "_start") == 0
               ? OWNER_RUNTIME
               : OWNER_LIBRARY;
}

/* Generated code may be cached in any folder, and is known by what calls it. */
static enum owner frame_owner(struct kl_sites *sites, const struct kl_frame *frame,
                              const struct kl_place *place)
{
    if (kl_is_operator(place))
        return OWNER_OPERATOR;
    struct kl_place caller = kl_place_of(sites, frame->caller);
    return kl_frame_means(caller.file, caller.function, KL_COMPILED_CODE)
               ? OWNER_RUNTIME
               : python_owner(sites, place->file);
}

bool kl_is_runtime_frame(struct kl_sites *sites, uint32_t frame)
{
    const struct kl_name *name = kl_name(&sites->trace->names, frame, KL_NAME_PYTHON_FRAME);
    struct kl_place place = kl_place_of(sites, frame);
    return !name || !place.file || frame_owner(sites, &name->frame, &place) <= OWNER_RUNTIME;
}

static void search_frames(struct kl_sites *sites, struct search *search, uint32_t stack)
{
    const struct kl_name *name = NULL;
    for (; search->best < OWNER_USER && (name = kl_frame(&sites->trace->names, stack));
         stack = name->frame.caller) {
        if (name->kind == KL_NAME_NATIVE_FRAME) {
            struct known_address known = symbolized(sites, &name->frame);
            if (known.is_missing && !search->missing)
                search->missing = known.place->file;
            for (size_t index = 0; index < known.count; index++)
                consider(search, known.place[index], native_owner(search, &known.place[index]));
            continue;
        }
        struct kl_place place = kl_place_of(sites, stack);
        if (name->kind == KL_NAME_PYTHON_FRAME && place.file) {
            consider(search, place, frame_owner(sites, &name->frame, &place));
        } else if (!search->site.backward_node) {
            search->site.backward_node = place.function;
            search->site.forward_stack = name->kind == KL_NAME_BACKWARD_NODE ? name->frame.line : 0;
        }
    }
}

/* The frames of `inner`, which may be 0, count as called by `stack`. */
static struct kl_site find_site(struct kl_sites *sites, uint32_t inner, uint32_t stack)
{
    struct search search = {0};
    search_frames(sites, &search, inner);
    search_frames(sites, &search, stack);
    const struct kl_place *place = &search.site.place;
    if (search.missing && !place->line && !sites->missing_module)
        sites->missing_module = search.missing;
    const char *within = place->line || !place->function ? "" : place->function;
    if (place->file)
        search.site.key = kl_hash_bytes(kl_hash_bytes(place->line, within, strlen(within)),
                                        place->file, strlen(place->file));
    return search.site;
}

/* Generated code launches through Triton's and PyTorch's frames. It may also call a custom operator
 * of the job's, which has lines of its own. */
static uint32_t compiled_from(struct kl_sites *sites, uint32_t stack)
{
    const struct kl_names *names = &sites->trace->names;
    for (unsigned depth = 0; names->generated_lines.count && depth < MAX_LAUNCHER_FRAMES; depth++) {
        const struct kl_name *name = kl_name(names, stack, KL_NAME_PYTHON_FRAME);
        uint32_t source = name ? kl_source_of_generated(names, &name->frame) : 0;
        struct kl_place place = kl_place_of(sites, stack);
        if (source || !name || kl_is_users(sites, &place))
            return source;
        stack = name->frame.caller;
    }
    return 0;
}

struct kl_site kl_site_of(struct kl_sites *sites, uint32_t stack)
{
    struct known_site *known = kl_table_find(&sites->by_stack, stack);
    if (known)
        return known->site;
    uint32_t source = compiled_from(sites, stack);
    struct kl_site site = find_site(sites, 0, stack);
    if (site.backward_node)
        site.forward = find_site(sites, source, site.forward_stack).place;
    else if (source)
        site = find_site(sites, source, stack);
    site.compiled_from = source;
    ((struct known_site *)kl_table_get(&sites->by_stack, stack))->site = site;
    return site;
}

struct kl_site kl_forward_site_of(struct kl_sites *sites, uint32_t stack)
{
    struct kl_site site = kl_site_of(sites, stack);
    if (site.forward.file)
        site = site.compiled_from ? find_site(sites, site.compiled_from, site.forward_stack)
                                  : kl_site_of(sites, site.forward_stack);
    site.backward_node = NULL;
    return site;
}

const char *kl_where(struct kl_arena *arena, const struct kl_place *place)
{
    if (!place->file)
        return "an unknown line";
    if (kl_is_operator(place) && place->function)
        return place->function;
    const char *path = with_slashes(arena, place->file);
    const char *package = package_path(path);
    const char *file = base_name(path);
    if (!place->line)
        return kl_format(arena, "%s (%s)", file, place->function ? place->function : "no line");
    if (package && strchr(package, '/'))
        return kl_format(arena, "%.*s/%s%s:%u", (int)strcspn(package, "/"), package,
                         strchr(package, '/') + 1 == file ? "" : ".../", file, place->line);
    return kl_format(arena, "%s:%u", file, place->line);
}
