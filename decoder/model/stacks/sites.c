#include "decoder/model/stacks/sites.h"

#include "decoder/base/units.h"
#include "decoder/model/stacks/demangle.h"

enum {
    MAX_INLINED = 8,
    MAX_SYMBOLIZED = 2000, /* each is a process; a trace should not be able to ask for millions */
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

struct kl_sites kl_sites_new(const struct kl_trace *trace, struct kl_arena *arena)
{
    return (struct kl_sites){trace, arena, KL_TABLE_OF(struct known_site),
                             KL_TABLE_OF(struct known_address), KL_TABLE_OF(struct known_name)};
}

void kl_sites_free(struct kl_sites *sites)
{
    kl_table_free(&sites->by_stack);
    kl_table_free(&sites->by_address);
    kl_table_free(&sites->by_name);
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

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static const char *package_path(const char *file)
{
    const char *found = strstr(file, "/site-packages/");
    if (!found)
        found = strstr(file, "/dist-packages/");
    return found ? strchr(found + 1, '/') + 1 : NULL;
}

static bool is_in_torch(const char *file)
{
    static const char *const places[] = {"/torch/nn/",   "/torch/optim/", "/torch/autograd/",
                                         "/torch/cuda/", "/torch/utils/", "/torch/distributed/",
                                         "/torch/amp/",  "/torch/_",      "/torch/functional.py"};
    for (size_t index = 0; index < KL_COUNT(places); index++) {
        if (strstr(file, places[index]))
            return true;
    }
    return false;
}

/* torch.profiler takes the folders of sys.path off, so a package is known only by its name. */
static enum owner relative_owner(const char *file)
{
    static const char *const runtime[] = {
        "torch/",   "triton/", "threading.py",     "contextlib.py", "runpy.py", "functools.py",
        "queue.py", "copy.py", "multiprocessing/", "concurrent/",   "asyncio/", "logging/"};
    static const char *const libraries[] = {
        "transformers/", "diffusers/", "accelerate/",        "deepspeed/", "torchvision/",
        "timm/",         "lightning/", "pytorch_lightning/", "peft/",      "tqdm/"};
    for (size_t index = 0; index < KL_COUNT(runtime); index++) {
        if (starts_with(file, runtime[index]))
            return OWNER_RUNTIME;
    }
    for (size_t index = 0; index < KL_COUNT(libraries); index++) {
        if (starts_with(file, libraries[index]))
            return OWNER_LIBRARY;
    }
    return OWNER_USER;
}

static enum owner python_owner(const struct kl_sites *sites, const char *file)
{
    const char *torch_folder = kl_fact(&sites->trace->names, KL_FACT_TORCH_FOLDER);
    file = with_slashes(sites->arena, file);
    const char *package = package_path(file);
    if (torch_folder && starts_with(file, torch_folder))
        return OWNER_RUNTIME;
    if (package)
        return starts_with(package, "torch/") || starts_with(package, "triton/") ? OWNER_RUNTIME
                                                                                 : OWNER_LIBRARY;
    /* Without a recording's word for it, PyTorch outside site-packages is known by its folders. */
    if (!torch_folder && is_in_torch(file))
        return OWNER_RUNTIME;
    if (sites->trace->profile && *file != '/' && *file != '<')
        return relative_owner(file);
    if (strstr(file, "/lib/python3") || strstr(file, "/Lib/") || strstr(file, "/lib64/python3") ||
        strstr(file, "/torchinductor_") || strstr(file, "/torch_compile_cache/"))
        return OWNER_RUNTIME;
    /* "python -c" and a prompt are the user's, but so named are many things made by exec. */
    if (file[0] == '<')
        return starts_with(file, "<ipython") || starts_with(file, "<stdin") ||
                       starts_with(file, "<python-input")
                   ? OWNER_USER
                   : (strcmp(file, "<string>") == 0 ? OWNER_LIBRARY : OWNER_RUNTIME);
    return OWNER_USER;
}

static bool is_runtime_module(const char *module)
{
    static const char *const prefixes[] = {
        "libcuda",   "libcublas", "libcudnn", "libcufft",   "libcurand",  "libcusolver",
        "libcuspar", "libcupti",  "libnccl",  "libnv",      "libtorch",   "libc10",
        "libc.so",   "ld-linux",  "libstdc+", "libgomp",    "libpthread", "libpython",
        "python",    "libffi",    "_ctypes",  "libkernalin"};
    for (size_t index = 0; index < KL_COUNT(prefixes); index++) {
        if (starts_with(base_name(module), prefixes[index]))
            return true;
    }
    return false;
}

static struct known_address symbolized(struct kl_sites *sites, const struct kl_frame *frame)
{
    const char *module = text_of(sites, frame->file, FORM_PLAIN);
    struct known_address *known =
        kl_table_get(&sites->by_address, (uint64_t)frame->file << 32 | frame->line);
    if (known->count || !module)
        return *known;
    if (!is_runtime_module(module) && sites->by_address.count <= MAX_SYMBOLIZED)
        known->count = kl_symbolize(sites->arena, &sites->trace->names, frame,
                                    (time_t)(sites->trace->identity.start.wall_ns / KL_SECOND),
                                    known->place, MAX_INLINED);
    if (!known->count)
        known->place[known->count++] = (struct kl_place){module, NULL, 0};
    for (struct kl_place *place = known->place; place < known->place + known->count; place++)
        place->function = place->function ? kl_short_name(sites->arena, place->function)
                                          : kl_format(sites->arena, "+%#x", frame->line);
    return *known;
}

/* A profile's are not mangled, and some would pass for a mangled type. */
static const char *node_name(struct kl_sites *sites, uint32_t id)
{
    const char *name = text_of(sites, id, sites->trace->profile ? FORM_PLAIN : FORM_TYPE);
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
        if (!*module || starts_with(module, "libffi") || starts_with(module, "_ctypes"))
            return NULL;
        if (!starts_with(module, "libcudart"))
            return module;
    }
    return NULL;
}

struct search {
    struct kl_site site;
    enum owner best;
    bool after_device_stub;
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

static bool is_runtime_header(const char *file)
{
    static const char *const folders[] = {"/usr/include/",  "/include/c10/",    "/include/ATen/",
                                          "/include/cccl/", "/include/thrust/", "/include/cub/",
                                          "/include/crt/",  "/include/cuda"};
    for (size_t index = 0; index < KL_COUNT(folders); index++) {
        if (strstr(file, folders[index]))
            return true;
    }
    return false;
}

bool kl_is_users(const struct kl_sites *sites, const struct kl_place *place)
{
    return place->line && place->file && !is_runtime_header(place->file) &&
           python_owner(sites, place->file) == OWNER_USER;
}

/* nvcc launches through a stub, called by a function that has the kernel's own name and line. The
 * static runtime has no lines, and is known only by its names. */
static enum owner native_owner(struct search *search, const struct kl_place *place)
{
    const char *function = place->function;
    bool was_after_stub = search->after_device_stub;
    search->after_device_stub = strstr(function, "__device_stub_") != NULL;
    if (search->after_device_stub || was_after_stub)
        return OWNER_RUNTIME;
    if (place->line)
        return is_runtime_header(place->file) ? OWNER_RUNTIME : OWNER_USER;
    return *function == '+' || strstr(function, "cuda") || strcmp(function, "_start") == 0
               ? OWNER_RUNTIME
               : OWNER_LIBRARY;
}

static struct kl_site find_site(struct kl_sites *sites, uint32_t stack)
{
    struct search search = {0};
    const struct kl_name *name = NULL;
    for (; search.best < OWNER_USER && (name = kl_frame(&sites->trace->names, stack));
         stack = name->frame.caller) {
        if (name->kind == KL_NAME_NATIVE_FRAME) {
            struct known_address known = symbolized(sites, &name->frame);
            for (size_t index = 0; index < known.count; index++)
                consider(&search, known.place[index], native_owner(&search, &known.place[index]));
            continue;
        }
        struct kl_place place = kl_place_of(sites, stack);
        if (name->kind == KL_NAME_PYTHON_FRAME && place.file) {
            consider(&search, place,
                     kl_is_operator(&place) ? OWNER_OPERATOR : python_owner(sites, place.file));
        } else if (!search.site.backward_node) {
            search.site.backward_node = place.function;
            search.site.forward_stack = name->kind == KL_NAME_BACKWARD_NODE ? name->frame.line : 0;
        }
    }
    const struct kl_place *place = &search.site.place;
    const char *within = place->line || !place->function ? "" : place->function;
    if (place->file)
        search.site.key = kl_hash_bytes(kl_hash_bytes(place->line, within, strlen(within)),
                                        place->file, strlen(place->file));
    return search.site;
}

struct kl_site kl_site_of(struct kl_sites *sites, uint32_t stack)
{
    struct known_site *known = kl_table_find(&sites->by_stack, stack);
    if (!known) {
        known = kl_table_get(&sites->by_stack, stack);
        known->site = find_site(sites, stack);
        known->site.forward = find_site(sites, known->site.forward_stack).place;
    }
    return known->site;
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
