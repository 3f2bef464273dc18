/* What stands behind a library's functions: contexts, and the checking of a caller's arguments. */

#include "runtime.c"
#include "sharing.c"

typedef struct {
    const char *name;
    size_t symbol;
    bool is_extent; /* As opposed to an int parameter, which may be anything. */
} Size;

typedef struct {
    const char *name;
    Element element;
    size_t rank;
} Buffer;

typedef struct {
    const char *name;
    const Function *function;
    LIST(Size) sizes;
    LIST(Buffer) buffers; /* The arguments, and then the results. */
    size_t arguments;
    Words bindings; /* The top-level values that it uses. */
    bool draws;
    size_t axes; /* Of all the buffers together. */
    void (*measure)(const int64_t *symbols, int64_t *extents);
} Export;

typedef struct {
    const Program *program;
    const Export *bindings; /* Gives the top-level values that defs use. */
    int64_t stream[2];
    const Export *first_stream; /* Gives the stream instead, where only running can tell it. */
    int threads;
} Library;

typedef struct {
    Session session;
    const Library *library;
    bool has_processor, has_symbols, has_stream; /* Each is seen to when needed. */
    Shared *bindings;
    int64_t stream[2];
    Pages workspace; /* For callers who bring none. */
} Context;

/* The operations of sizes, for `measure`. */

static inline int64_t size_dynamic(int64_t a) { return a; }
static inline int64_t size_minimum(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t size_maximum(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t size_floordiv(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? -a : a / b - (a % b && (a < 0) != (b < 0));
}

static void forget_bindings(Context *context) {
    if (context->bindings) leave_shared(&context->session, context->bindings);
    context->bindings = NULL;
    context->has_symbols = context->has_stream = false;
}

static void destroy_context(Context *context) {
    if (!context) return;
    forget_bindings(context);
    release(&context->workspace);
    close_gpu(&context->session);
    close_session(&context->session);
    free(context);
}

static bool require_processor(Context *context) {
    Session *session = &context->session;
    if (!context->has_processor)
        context->has_processor =
            check_processor(session->program, failure(session, MG_WRONG_CPU)) && open_gpu(session);
    return context->has_processor;
}

static Context *create_context(const Library *library) {
    Context *context = calloc(1, sizeof(Context));
    if (!context) return NULL;
    context->library = library;
    memcpy(context->stream, library->stream, sizeof context->stream);
    /* On the wrong CPU there is no pool, since even stopping one is generated code. */
    if (open_session(&context->session, library->program) &&
        (!require_processor(context) || use_threads(&context->session, library->threads)))
        return context;
    destroy_context(context);
    return NULL;
}

static mg_status conclude(Context *context, bool done) {
    if (done) failure(&context->session, MG_OK);
    return context->session.status;
}

static bool refuse_null(Context *context, const char *name) {
    return say(failure(&context->session, MG_BAD_ARGUMENT), "$s is null", name);
}

static const char *context_message(const Context *context) {
    return context ? message_of(&context->session) : "there is no context";
}

static mg_status set_context_param(Context *context, const char *name, const char *value) {
    if (!context) return MG_BAD_ARGUMENT;
    if (!name || !value) return conclude(context, refuse_null(context, name ? "value" : "name"));
    bool done = set_param(&context->session, name, value);
    if (done) forget_bindings(context);
    return conclude(context, done);
}

static mg_status set_context_threads(Context *context, int count) {
    if (!context) return MG_BAD_ARGUMENT;
    Session *session = &context->session;
    if (count >= 1 && count <= MOST_THREADS)
        return conclude(context, require_processor(context) && use_threads(session, count));
    return conclude(context, say(failure(session, MG_BAD_ARGUMENT),
                                 "threads must be from 1 to $d, not $d", (int64_t)MOST_THREADS,
                                 (int64_t)count));
}

/* Bind an export's sizes, and find the extents and the bytes of each of its buffers. */
static bool measure(Context *context, const Export *export, const int64_t *sizes, int64_t *extents,
                    size_t *bytes) {
    Session *session = &context->session;
    if (!require_processor(context)) return false;
    if (!(context->has_symbols = context->has_symbols || find_symbols(session))) return false;
    for (size_t i = 0; i < export->sizes.count; i++) {
        const Size *size = &export->sizes.items[i];
        if (size->is_extent && (sizes[i] < 0 || sizes[i] > MOST_ELEMENTS))
            return say(failure(session, MG_BAD_ARGUMENT), "$s: the size $s cannot be $d",
                       export->name, size->name, sizes[i]);
        session->symbols[size->symbol] = sizes[i];
    }
    export->measure(session->symbols, extents);
    for (size_t i = 0; i < export->buffers.count; i++) {
        const Buffer *buffer = &export->buffers.items[i];
        double count = 1; /* A negative size is refused where the program uses it. */
        for (size_t axis = 0; axis < buffer->rank; axis++, extents++)
            count *= (double)(*extents = size_maximum(*extents, 0));
        if (count > MOST_ELEMENTS)
            return say(failure(session, MG_BAD_ARGUMENT), "$s: $s would have over $d elements",
                       export->name, buffer->name, (int64_t)MOST_ELEMENTS);
        bytes[i] = (size_t)count * bytes_of(buffer->element);
    }
    return true;
}

/* Kernels write results while they still read arguments, so no result may share memory. */
static bool check_buffers(Context *context, const Export *export, void *const *buffers,
                          const size_t *bytes) {
    const Buffer *named = export->buffers.items;
    for (size_t i = 0; i < export->buffers.count; i++) {
        if (!bytes[i]) continue;
        if (!buffers[i]) return refuse_null(context, named[i].name);
        for (size_t j = 0; i >= export->arguments && j < i; j++) {
            uintptr_t a = (uintptr_t)buffers[i], b = (uintptr_t)buffers[j];
            if (bytes[j] && a < b + bytes[j] && b < a + bytes[i])
                return say(failure(&context->session, MG_BAD_ARGUMENT), "$s: $s overlaps $s",
                           export->name, named[i].name, named[j].name);
        }
    }
    return true;
}

/* A function takes its arguments, the bindings and the stream, and gives results and the stream. */
static void place_buffers(Call *call, Context *context, const Export *export, void *const *buffers,
                          const size_t *bytes, int64_t stream_after[2], Passed *passed) {
    Passed *next = passed;
    for (size_t i = 0; i < export->arguments; i++) *next++ = (Passed){GIVEN, buffers[i], bytes[i]};
    for (size_t i = 0; i < export->bindings.count; i++)
        *next++ = (Passed){RESIDENT, context->bindings->values[export->bindings.items[i]], 0};
    for (int i = 0; export->draws && i < 2; i++)
        *next++ = (Passed){GIVEN, &context->stream[i], sizeof(int64_t)};
    for (size_t i = export->arguments; i < export->buffers.count; i++)
        *next++ = bytes ? (Passed){TAKEN, buffers[i], bytes[i]} : (Passed){RESIDENT, buffers[i], 0};
    for (int i = 0; export->draws && i < 2; i++)
        *next++ = (Passed){TAKEN, &stream_after[i], sizeof(int64_t)};
    for (const int64_t *slot = export->function->buffers.items; passed < next;)
        call->frame[*slot++] = (intptr_t)passed++->data;
}

/* Serves the top level, and notes the files that its values come from. */
static bool serve_noting(Call *call, const Request *request) {
    Shared *shared = ((Context *)call->session)->bindings;
    Text *path = &call->session->text;
    int does = request->action;
    if (does != LOAD && does != READ_BYTES && does != EXISTS)
        shared->is_private |= does != TEXT_BYTES && does != READ_PARAM && does != SAME_TEXT;
    else if (fill_in(call->session, path, request->text, call->frame, request) &&
             !embedded_as(call->session->program, string_of(path)) &&
             add_stamp(&shared->files, string_of(path)) >= time(NULL) - 1)
        usleep(15000); /* Times move in ticks, and a second change within one would not show. */
    return serve(call, request);
}

/* `bytes` has the size of each buffer. It is null for the top level, whose values are resident. */
static bool invoke(Context *context, const Export *export, void *const *buffers,
                   const size_t *bytes, char *workspace, size_t room) {
    int64_t storage[call_bytes(export->function) / sizeof(int64_t)], stream[2];
    Passed passed[export->function->buffers.count + 1];
    Call *call = (Call *)storage;
    int64_t size = begin_call(call, &context->session, export->function);
    if (!bytes) call->serve = serve_noting;
    place_buffers(call, context, export, buffers, bytes, stream, passed);
    bool is_lent = workspace && size >= 0 && !context->session.gpu;
    if (is_lent && room < (size_t)size + ALIGNMENT)
        return say(failure(&context->session, MG_BAD_ARGUMENT),
                   "$s: the workspace has $d bytes, but $d are needed", export->name, (int64_t)room,
                   size + ALIGNMENT);
    bool done = context->session.gpu ? finish_on_gpu(call, passed, !bytes)
                : is_lent            ? finish_call(call, aligned(workspace, ALIGNMENT))
                                     : finish_in_pages(call, &context->workspace, size);
    if (done && export->draws) memcpy(context->stream, stream, sizeof stream);
    return done;
}

static bool find_bindings(Context *context) {
    const Export *export = context->library->bindings;
    int64_t extents[export->axes + 1];
    size_t bytes[export->buffers.count + 1];
    if (!measure(context, export, NULL, extents, bytes)) return forget_bindings(context), false;
    Shared *shared = context->bindings = join_shared(&context->session, export->buffers.count);
    bool done = shared || out_of_memory(&context->session);
    if (!done || !shared->maker) return done;
    for (size_t i = 0; done && i < export->buffers.count; i++)
        done = allocate_resident(&context->session, &shared->values[i], bytes[i] + 1);
    done = done && invoke(context, export, shared->values, NULL, NULL, 0);
    release(&context->workspace);
    lock(), shared->is_private |= !done, shared->maker = 0, unlock();
    if (!done) forget_bindings(context);
    return done;
}

static bool find_stream(Context *context) {
    const Export *export = context->library->first_stream;
    void *halves[] = {&context->stream[0], &context->stream[1]};
    size_t bytes[] = {sizeof(int64_t), sizeof(int64_t)};
    context->has_stream =
        context->has_stream || !export || invoke(context, export, halves, bytes, NULL, 0);
    return context->has_stream;
}

static mg_status call_export(Context *context, const Export *export, const int64_t *sizes,
                             void *const *buffers, void *workspace, size_t room) {
    if (!context) return MG_BAD_ARGUMENT;
    int64_t extents[export->axes + 1];
    size_t bytes[export->buffers.count + 1];
    return conclude(context, measure(context, export, sizes, extents, bytes) &&
                                 check_buffers(context, export, buffers, bytes) &&
                                 (!export->bindings.count || context->bindings ||
                                  find_bindings(context)) &&
                                 (!export->draws || find_stream(context)) &&
                                 invoke(context, export, buffers, bytes, workspace, room));
}

static mg_status query_export(Context *context, const Export *export, const int64_t *sizes,
                              size_t *workspace_bytes, int64_t *wanted_extents) {
    if (!context) return MG_BAD_ARGUMENT;
    int64_t extents[export->axes + 1], storage[call_bytes(export->function) / sizeof(int64_t)];
    size_t bytes[export->buffers.count + 1];
    if (!measure(context, export, sizes, extents, bytes)) return conclude(context, false);
    if (wanted_extents) memcpy(wanted_extents, extents, export->axes * sizeof *extents);
    if (!workspace_bytes) return conclude(context, true);
    int64_t size = begin_call((Call *)storage, &context->session, export->function);
    *workspace_bytes = size < 0 || context->session.gpu ? 0 : (size_t)size + ALIGNMENT;
    return conclude(context, size >= 0 || arena_too_large((Call *)storage, size, "memory"));
}
