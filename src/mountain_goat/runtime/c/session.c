/* All the state of one running program, or of one context of a library. */

typedef struct {
    char *start;
    size_t size;
} Pages;

typedef struct {
    const Program *program; /* Points to `own`, which forgets the files that the user overrides. */
    Program own;
    Embedded *files;
    Setting *settings; /* One for each option. */
    char **copies;     /* The texts that were set, which the session owns. */
    int64_t *symbols;
    int64_t threads;
    Pages pool;
    struct Gpu *gpu; /* Null in code for a CPU. */
    bool as_json;
    locale_t locale; /* C's own. In that of a library's caller, a half might be 0,5. */
    const volatile sig_atomic_t *interrupted;
    Text text, other; /* The texts of the request that is being served. */
    Text unfinished;  /* The start of a character, which the next JSON string may finish. */
    mg_status status;
    Text message;
    int output_error; /* The `errno` of a failure to print. */
    double started;
    int64_t process, processes;
    Text shared_files; /* Those that copy 0 wrote, or that were left to it. Each ends in a NUL. */
    bool (*combine)(const int64_t *frame, const Request *request);
} Session;

enum { HUGE_PAGE = 2 << 20 };

static void release(Pages *pages) {
    if (pages->start) munmap(pages->start, pages->size);
    *pages = (Pages){0};
}

/* Whether a file has a line of this `form`, with a number of `unit` bytes that is below `size`. */
static bool has_limit_below(size_t size, const char *path, const char *form, size_t unit) {
    FILE *file = fopen(path, "r");
    size_t limit = SIZE_MAX;
    for (char line[128]; file && fgets(line, sizeof line, file);) sscanf(line, form, &limit);
    if (file) fclose(file);
    return limit < size / unit;
}

/* Zeroed memory that takes no room until it is touched. */
static bool reserve(Pages *pages, size_t size) {
    release(pages);
    if (size / (size_t)sysconf(_SC_PAGESIZE) > (size_t)sysconf(_SC_PHYS_PAGES)) return false;
    if (size > 64 << 20 && (has_limit_below(size, "/proc/meminfo", "MemAvailable: %zu", 1024) ||
                            has_limit_below(size, "/sys/fs/cgroup/memory.max", "%zu", 1)))
        return false;
    size += size < HUGE_PAGE ? 1 : HUGE_PAGE;
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return false;
    if (size > HUGE_PAGE) madvise(start, size, MADV_HUGEPAGE);
    *pages = (Pages){start, size};
    return true;
}

static char *aligned(char *address, size_t alignment) {
    return address + -(uintptr_t)address % alignment;
}

static char *start_of(const Pages *pages) {
    return aligned(pages->start, pages->size > HUGE_PAGE ? HUGE_PAGE : 1);
}

/* Start the message of a failure. */
static Text *failure(Session *session, mg_status status) {
    session->status = status;
    clear(&session->message);
    return &session->message;
}

static bool out_of_memory(Session *session) {
    return say(failure(session, MG_NO_MEMORY), "out of memory");
}

static const char *message_of(const Session *session) {
    return session->message.exhausted ? "out of memory" : string_of(&session->message);
}

/* Threads start only when there is work for them. */
static bool use_threads(Session *session, int64_t count) {
    if (session->pool.start) session->program->stop_pool((int64_t *)session->pool.start);
    release(&session->pool);
    session->threads = 1;
    if (count == 1) return true;
    if (!reserve(&session->pool, POOL_WORDS * sizeof(int64_t))) return out_of_memory(session);
    /* A forked child has none of the threads, so it must find a pool that has not started. */
    madvise(session->pool.start, session->pool.size, MADV_WIPEONFORK);
    ((int64_t *)session->pool.start)[POOL_THREADS] = session->threads = count;
    return true;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* It must be closed even if this fails. */
static bool open_session(Session *session, const Program *program) {
    *session = (Session){
        .program = &session->own,
        .own = *program,
        .files = calloc(program->files.count + 1, sizeof(Embedded)),
        .settings = calloc(program->options.count + 1, sizeof(Setting)),
        .copies = calloc(program->options.count + 1, sizeof(char *)),
        .symbols = calloc(program->symbols.count + 1, sizeof(int64_t)),
        .threads = 1,
        .processes = 1,
        .started = seconds(),
        .locale = newlocale(LC_ALL_MASK, "C", NULL),
    };
    if (!session->files || !session->settings || !session->copies || !session->symbols ||
        !session->locale)
        return out_of_memory(session);
    for (size_t i = 0; i < program->options.count; i++)
        session->settings[i] = program->options.items[i].initial;
    return true;
}

static void close_session(Session *session) {
    use_threads(session, 1);
    for (size_t i = 0; session->copies && i < session->program->options.count; i++)
        free(session->copies[i]);
    if (session->locale) freelocale(session->locale);
    free(session->files);
    free(session->settings);
    free(session->copies);
    free(session->symbols);
    free(session->text.start);
    free(session->other.start);
    free(session->shared_files.start);
    free(session->unfinished.start);
    free(session->message.start);
}
