/* Top-level values, shared by contexts that have equal settings and would read the same files. */

typedef struct Shared {
    struct Shared *next;
    Text settings, files;
    size_t users, count;
    pid_t maker;     /* The process computing them, or 0. A fork must not wait for its parent. */
    bool is_private; /* They failed, or depend on something that has no stamp. */
    void *values[];
} Shared;

static Shared *all_shared;
static pthread_mutex_t sharing = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&sharing); }
static void unlock(void) { pthread_mutex_unlock(&sharing); }
__attribute__((constructor)) static void guard_forks(void) { pthread_atfork(lock, unlock, unlock); }

/* Adds the path, a NUL and what changes with the file. Gives the time of its last change. */
static time_t add_stamp(Text *files, const char *path) {
    char room[PATH_MAX + 1];
    struct stat is;
    if (stat(expanded(path, room), &is)) memset(&is, 0, sizeof is);
    int64_t facts[] = {is.st_dev, is.st_ino, is.st_size, is.st_ctime, is.st_ctim.tv_nsec};
    add_bytes(files, path, strlen(path) + 1);
    add_bytes(files, (char *)facts, sizeof facts);
    return is.st_ctime;
}

static bool is_current(const Text *then) {
    Text now = {.exhausted = then->exhausted};
    while (!now.exhausted && now.length < then->length) add_stamp(&now, then->start + now.length);
    bool same = !now.exhausted && !memcmp(string_of(&now), string_of(then), now.length);
    return free(now.start), same;
}

static void leave_shared(const Session *session, Shared *shared) {
    lock();
    Shared **link = &all_shared;
    while (*link != shared) link = &(*link)->next;
    if (!--shared->users) {
        *link = shared->next;
        for (size_t i = 0; i < shared->count; i++) free_resident(session, shared->values[i]);
        free(shared->settings.start), free(shared->files.start), free(shared);
    }
    unlock();
}

/* Find ready values for these settings, or else add an entry for the caller to fill. Null if memory
 * runs out. */
static Shared *join_shared(const Session *session, size_t count) {
    const Program *program = session->program;
    Text key = {0};
    for (size_t i = 0; i < program->options.count; i++) {
        Setting is = session->settings[i];
        int kind = program->options.items[i].kind;
        if (kind == OF_REAL) memcpy(&is.whole, &is.real, sizeof is.whole);
        if (is.known && kind == OF_TEXT) say(&key, "$d $s", (int64_t)strlen(is.text), is.text);
        say(&key, is.known ? "=$d," : "?,", is.whole);
    }
    for (size_t i = 0; i < program->symbols.count; i++)
        if (program->symbols.items[i].source != ARGUMENT) say(&key, " $d", session->symbols[i]);
    lock();
    for (Shared *each = all_shared; each;) {
        bool matches = !key.exhausted && !strcmp(string_of(&key), string_of(&each->settings));
        if (matches && !each->maker && !each->is_private && is_current(&each->files))
            return each->users++, unlock(), free(key.start), each;
        if (matches && each->maker == getpid()) unlock(), usleep(1000), lock(), each = all_shared;
        else each = each->next;
    }
    Shared *made = key.exhausted ? NULL : calloc(1, sizeof(Shared) + count * sizeof(void *));
    if (!made) return unlock(), free(key.start), NULL;
    *made = (Shared){all_shared, key, .users = 1, .count = count, .maker = getpid()};
    return all_shared = made, unlock(), made;
}
