/* Replacing a file so that readers see the old contents or the new, never a part.
 *
 * As with a plain `open`, links are followed, a new file's permissions come from the umask and an
 * old file's are kept. Missing folders are made, and removed again on failure.
 *
 * A writer holds a lock on its temporary file, so one that can be locked is abandoned. The names
 * and locks are those of `files/atomic.py`. */

/* Folders already cleared of abandoned files. Without this, many saves take quadratic time. */
typedef struct {
    ino_t folders[13];
} CleanedFolders;

static bool write_all(int descriptor, const char *bytes, size_t size, Text *why) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(descriptor, bytes + done, size - done);
        if (written < 0 && errno != EINTR) return say_errno(why);
        done += written < 0 ? 0 : (size_t)written;
    }
    return true;
}

static bool write_tensors(int descriptor, FileFormat format, const int64_t *frame,
                          const Request *request, Text *why) {
    static const char padding[GGUF_ALIGNMENT];
    for (size_t i = 0; format != GGUF && i < request->tensors.count; i++) {
        Named named = request->tensors.items[i];
        Element element = request->operands.items[named.operand].element;
        if (element >= (format == NPY ? F16 : Q8_0))
            return say(why, "$t is $s, which a $s file cannot hold", named.name,
                       ELEMENTS[element].name, SUFFIXES[format]);
    }
    Text header = {0};
    bool done = true;
    if (format == NPY) {
        Tensor tensor =
            tensor_at(frame, &request->operands.items[request->tensors.items[0].operand]);
        add_npy_header(&header, &tensor);
    } else if (format == GGUF) {
        done = add_gguf_header(&header, frame, request, why);
    } else {
        add_safetensors_header(&header, frame, request);
    }
    done = done && (header.exhausted ? say_exhausted(why)
                                     : write_all(descriptor, header.start, header.length, why));
    free(header.start);
    for (size_t i = 0; done && i < request->tensors.count; i++) {
        Tensor tensor =
            tensor_at(frame, &request->operands.items[request->tensors.items[i].operand]);
        size_t size = tensor_bytes(&tensor);
        done = write_all(descriptor, tensor.data, size, why) &&
               write_all(descriptor, padding, format == GGUF ? -size % GGUF_ALIGNMENT : 0, why);
    }
    return done;
}

static size_t folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

/* `realpath` would refuse a link to a file that does not exist yet. */
static bool follow_links(const char *path, char destination[static PATH_MAX], Text *why) {
    enum { MOST_LINKS = 40 };
    char link[PATH_MAX];
    size_t kept = 0;
    for (int count = 0; count < MOST_LINKS; count++, path = link) {
        if (kept + strlen(path) >= PATH_MAX) return errno = ENAMETOOLONG, say_errno(why);
        strcpy(destination + kept, path);
        ssize_t length = readlink(destination, link, sizeof link - 1);
        if (length < 0) return true;
        link[length] = '\0';
        kept = link[0] == '/' ? 0 : folder_length(destination);
    }
    return errno = ELOOP, say_errno(why);
}

/* Gives the end of the first folder that it made, or NULL. Opening the file reports failures. */
static char *make_folders(char *path) {
    char *first = NULL;
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (!mkdir(path, 0777) && !first) first = slash;
        *slash = '/';
    }
    return first;
}

static void remove_folders(char *path, const char *first) {
    for (char *slash; first && (slash = strrchr(path, '/')) && slash >= first; rmdir(path))
        *slash = '\0';
}

static bool is_temporary(const char *name) {
    int first = 0, second = 0;
    sscanf(name, ".partial-%*[0-9a-f]%n-%*[0-9a-f]%n", &first, &second);
    if (second) return !name[second];
    return first == sizeof ".partial-" - 1 + 16 && (!name[first] || name[first] == '.');
}

static void remove_abandoned(const char *destination, CleanedFolders *cleaned) {
    char path[PATH_MAX + 2];
    snprintf(path, sizeof path, "%.*s.", (int)folder_length(destination), destination);
    struct stat facts;
    if (stat(path, &facts)) return;
    ino_t *known = &cleaned->folders[facts.st_ino % COUNT(cleaned->folders)];
    DIR *folder = *known == facts.st_ino ? NULL : opendir(path);
    if (!folder) return;
    *known = facts.st_ino;
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (!is_temporary(entry->d_name)) continue;
        int descriptor = openat(dirfd(folder), entry->d_name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (descriptor < 0) continue;
        if (!flock(descriptor, LOCK_SH | LOCK_NB)) unlinkat(dirfd(folder), entry->d_name, 0);
        close(descriptor);
    }
    closedir(folder);
}

/* Create a locked file beside the destination, since renaming is atomic only within a file system.
 * Its name holds the time, so a cleaner cannot lock one file and remove its successor. */
static int open_temporary(const char *destination, char *temporary, size_t room) {
    for (struct timespec now;;) {
        clock_gettime(CLOCK_REALTIME, &now);
        snprintf(temporary, room, "%.*s.partial-%x-%x", (int)folder_length(destination),
                 destination, (unsigned)getpid(), (unsigned)now.tv_nsec);
        int descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor < 0 && errno != EEXIST) return -1;
        if (descriptor < 0) continue;
        while (flock(descriptor, LOCK_EX) && errno == EINTR) continue;
        /* Another writer may have removed it before it was locked. */
        if (!access(temporary, F_OK)) return descriptor;
        close(descriptor);
    }
}

/* Save the request's tensors, or for WRITE_FILE the `text`. */
static bool save(const char *path, const int64_t *frame, const Request *request, const Text *text,
                 CleanedFolders *cleaned, Text *why) {
    char destination[PATH_MAX], temporary[PATH_MAX + 32];
    FileFormat format = NPY;
    bool is_text = request->action == WRITE_FILE;
    if (!is_text && !(format_of(path, names_a_tree(request), &format, why) &&
                      require_native(format, why)))
        return false;
    if (format == WAV) return say(why, "sounds and pictures are only read");
    if (!follow_links(expanded(path, temporary), destination, why)) return false;
    for (size_t i = 0; format != GGUF && i < request->tensors.count; i++)
        if (!strcmp(request->tensors.items[i].name, METADATA))
            return say(why, "the format reserves the name $q", METADATA);

    /* A rename would happily remove a device, a pipe or a read-only file. */
    struct stat old;
    bool exists = !stat(destination, &old);
    if (!exists && errno != ENOENT) return say_errno(why);
    if (exists && !require_regular(old.st_mode, why)) return false;
    if (exists && access(destination, W_OK)) return errno = EACCES, say_errno(why);

    char *first_new_folder = make_folders(destination);
    remove_abandoned(destination, cleaned);
    int descriptor = open_temporary(destination, temporary, sizeof temporary);
    bool done = descriptor >= 0 || say_errno(why);
    if (done) {
        done = (!exists || !fchmod(descriptor, old.st_mode & 07777) || say_errno(why)) &&
               (is_text ? write_all(descriptor, text->start, text->length, why)
                        : write_tensors(descriptor, format, frame, request, why)) &&
               /* Without this a power cut could keep the rename and lose the data. */
               (!fsync(descriptor) || say_errno(why)) &&
               (!rename(temporary, destination) || say_errno(why));
        close(descriptor);
        if (!done) unlink(temporary);
    }
    if (!done) remove_folders(destination, first_new_folder);
    return done;
}
