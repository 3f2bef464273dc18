/* A tensor as it is stored in a file, and the copy from there into memory. Files are read and never
 * mapped, so that one that shrinks gives an error and not SIGBUS. A failure appends only its cause
 * to `why`, which already holds the action and the path. */

typedef struct {
    int descriptor;     /* -1 for a file that is embedded, */
    const char *memory; /* which is here. */
    int64_t size;
    struct timespec modified;
} File;

typedef enum {
    BOOLEAN, SIGNED, UNSIGNED, IEEE, BFLOAT, E4M3, E4M3FNUZ, E5M2, E5M2FNUZ, E8M0,
    SAMPLE, BLOCKS, UNSUPPORTED,
} Encoding;

typedef struct {
    const char *name;
    const char *type; /* For messages. */
    Encoding encoding;
    Element blocks; /* Their format, if that is the encoding. */
    int width;      /* In bytes. */
    bool big_endian, fortran_order;
    Shape shape;
    int64_t offset, end;
    const File *part; /* Of a split file, if not the first. */
} Stored;

typedef struct {
    char *header; /* The names point into this. */
    Stored *tensors;
    size_t count;
} Catalogue;

static bool say_exhausted(Text *why) { return say(why, "there is not enough memory"); }

static bool say_damaged(Text *why, const char *detail) {
    return say(why, "the file is damaged or in another format ($s)", detail);
}

static const Embedded *embedded_as(const Program *program, const char *path) {
    for (size_t i = 0; i < program->files.count; i++)
        if (!strcmp(program->files.items[i].path, path)) return &program->files.items[i];
    return NULL;
}

static bool require_regular(mode_t mode, Text *why) {
    return S_ISREG(mode) || say(why, S_ISDIR(mode) ? "it is a folder" : "it is not a regular file");
}

/* Expand a leading `~` to the home folder. A path that is too long stays too long. */
static const char *expanded(const char *path, char room[static PATH_MAX + 1]) {
    const char *home = getenv("HOME");
    if (!home || path[0] != '~' || (path[1] && path[1] != '/')) return path;
    return snprintf(room, PATH_MAX + 1, "%s%s", home, path + 1) < 0 ? path : room;
}

static bool open_file(const Program *program, const char *path, File *file, Text *why) {
    const Embedded *embedded = embedded_as(program, path);
    if (embedded) {
        *file = (File){-1, embedded->content.start, (int64_t)embedded->content.length, {0}};
        return true;
    }
    char room[PATH_MAX + 1];
    path = expanded(path, room);
    /* Checked first, because opening a pipe waits for a writer. */
    struct stat facts;
    if (stat(path, &facts)) return say_errno(why);
    if (!require_regular(facts.st_mode, why)) return false;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return say_errno(why);
    fstat(descriptor, &facts);
    *file = (File){descriptor, NULL, facts.st_size, facts.st_mtim};
    return true;
}

/* Refuse a file that changed while it was read, since the data may mix two versions. */
static bool require_unchanged(const File *file, Text *why) {
    struct stat now;
    return file->memory || fstat(file->descriptor, &now) ||
           (now.st_size == file->size && !memcmp(&now.st_mtim, &file->modified, sizeof now.st_mtim)) ||
           say(why, "it changed while it was being read");
}

static void close_file(const File *file) {
    if (!file->memory) close(file->descriptor);
}

static bool read_at(const File *file, int64_t offset, void *target, int64_t size, Text *why) {
    if (size > file->size - offset) return say(why, "the file is cut short");
    for (int64_t done = 0, step = 1 << 22; file->memory && done < size; done += step) {
        size_t length = (size_t)(size - done < step ? size - done : step);
        uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), start = (uintptr_t)(file->memory + offset);
        memcpy((char *)target + done, file->memory + offset + done, length);
        /* The weights need not be resident twice. These pages would be read in again if touched. */
        uintptr_t first = (start + page - 1) & -page, end = (start + (uintptr_t)done + length) & -page;
        if (first < end) madvise((void *)first, end - first, MADV_DONTNEED);
    }
    for (int64_t done = 0; !file->memory && done < size;) {
        ssize_t got =
            pread(file->descriptor, (char *)target + done, (size_t)(size - done), offset + done);
        if (got == 0) return say(why, "the file is cut short");
        if (got < 0 && errno != EINTR) return say_errno(why);
        done += got < 0 ? 0 : got;
    }
    return true;
}

static bool read_header(const File *file, int64_t offset, int64_t size, Catalogue *catalogue,
                        Text *why) {
    if (size < 0 || size > file->size - offset) return say_damaged(why, "its header is cut short");
    catalogue->header = calloc((size_t)size + 1, 1);
    return catalogue->header ? read_at(file, offset, catalogue->header, size, why)
                             : say_exhausted(why);
}

/* The tensor's size in bytes, or -1 on overflow. */
static int64_t stored_bytes(const Stored *stored) {
    int64_t size = stored->width;
    for (size_t axis = 0; axis < stored->shape.rank; axis++)
        if (__builtin_mul_overflow(size, stored->shape.sizes[axis], &size)) return -1;
    return size;
}

static uint64_t bits_at(const unsigned char *bytes, int width, bool big_endian) {
    uint64_t bits = 0;
    for (int i = 0; i < width; i++) bits = bits << 8 | bytes[big_endian ? i : width - 1 - i];
    return bits;
}

/* A real of 16 bits or fewer. With `infinities`, its highest exponent is IEEE's. */
static double narrow_real(uint64_t bits, int exponent_bits, int fraction_bits, int bias,
                          bool infinities) {
    int top = (1 << exponent_bits) - 1, one = 1 << fraction_bits;
    int exponent = (int)(bits >> fraction_bits) & top, fraction = (int)bits & (one - 1);
    double size = ldexp(exponent ? one + fraction : 2 * fraction, exponent - bias - fraction_bits);
    if (infinities && exponent == top) size = fraction ? NAN : INFINITY;
    return bits >> (exponent_bits + fraction_bits) ? -size : size;
}

static double real_of(uint64_t bits, const Stored *stored) {
    union { uint64_t bits; double real; } wide = {bits};
    union { uint32_t bits; float real; } single = {(uint32_t)(stored->width == 2 ? bits << 16 : bits)};
    switch (stored->encoding) {
    case SAMPLE: /* Of sound. Only a single byte is unsigned. */
        if (stored->width == 1) bits ^= 0x80;
        return ldexp((double)(int64_t)(bits << (64 - 8 * stored->width)), -63);
    case BFLOAT: return single.real;
    case E4M3: return (bits & 0x7F) == 0x7F ? NAN : narrow_real(bits, 4, 3, 7, false);
    case E4M3FNUZ: return bits == 0x80 ? NAN : narrow_real(bits, 4, 3, 8, false);
    case E5M2: return narrow_real(bits, 5, 2, 15, true);
    case E5M2FNUZ: return bits == 0x80 ? NAN : narrow_real(bits, 5, 2, 16, false);
    case E8M0: return bits == 0xFF ? NAN : ldexp(1, (int)bits - 127);
    default:
        if (stored->width == 2) return narrow_real(bits, 5, 10, 15, true);
        return stored->width == 4 ? single.real : wide.real;
    }
}

/* Where the element that is `index`th in Fortran's order is in C's. */
static int64_t from_fortran(const Shape *shape, int64_t index) {
    int64_t place = 0;
    for (size_t axis = 0; axis < shape->rank; index /= shape->sizes[axis++])
        place = place * shape->sizes[axis] + index % shape->sizes[axis];
    return place;
}

static bool convert(const Tensor *target, int64_t place, uint64_t bits, const Stored *stored,
                    Text *why) {
    int spare = 64 - 8 * stored->width;
    if (stored->encoding == BOOLEAN) {
        store_whole(target, place, bits != 0);
    } else if (stored->encoding == SIGNED) {
        store_whole(target, place, (int64_t)(bits << spare) >> spare);
    } else if (stored->encoding != UNSIGNED) {
        store_real(target, place, real_of(bits, stored));
    } else if (bits <= INT64_MAX) {
        store_whole(target, place, (int64_t)bits);
    } else if (target->element != INT64) {
        store_real(target, place, (double)bits);
    } else {
        say(why, "$t holds ", stored->name);
        add_printed(why, "%" PRIu64 ", too large for an int", bits);
        return false;
    }
    return true;
}

static bool is_stored_as(const Stored *stored, Element narrow) {
    if (stored->big_endian || stored->fortran_order) return false;
    if (stored->encoding == BLOCKS) return narrow == stored->blocks;
    if (stored->encoding == BFLOAT) return narrow == BF16;
    return stored->encoding == IEEE && stored->width == 2 && narrow == F16;
}

/* Convert the stored elements into `target`, which has as many. */
static bool fill(const Tensor *target, const File *file, const Stored *stored, Text *why) {
    if (target->element >= F16)
        return read_at(file, stored->offset, target->data, (int64_t)tensor_bytes(target), why);
    int64_t count = elements_from(&stored->shape, 0), width = stored->width;
    bool is_alike = stored->encoding == (target->element == INT64 ? SIGNED : IEEE) &&
                    (size_t)width == bytes_of(target->element);
    if (is_alike && !stored->big_endian && !stored->fortran_order)
        return read_at(file, stored->offset, target->data, count * width, why);
    unsigned char block[1 << 14];
    int64_t step = (int64_t)sizeof block / width;
    for (int64_t first = 0; first < count; first += step) {
        int64_t length = count - first < step ? count - first : step;
        if (!read_at(file, stored->offset + first * width, block, length * width, why))
            return false;
        for (int64_t i = 0; i < length; i++) {
            uint64_t bits = bits_at(block + i * width, stored->width, stored->big_endian);
            int64_t place =
                stored->fortran_order ? from_fortran(&stored->shape, first + i) : first + i;
            if (!convert(target, place, bits, stored, why)) return false;
        }
    }
    return true;
}

/* Reading headers. Each of these moves past what it accepts. */

static bool accept_text(char **cursor, const char *wanted) {
    *cursor += strspn(*cursor, " \t\r\n");
    if (strncmp(*cursor, wanted, strlen(wanted))) return false;
    *cursor += strlen(wanted);
    return true;
}

static bool accept_sizes(char **cursor, const char *opening, const char *closing, Shape *shape) {
    if (!accept_text(cursor, opening)) return false;
    for (shape->rank = 0; !accept_text(cursor, closing); accept_text(cursor, ",")) {
        if (!isdigit((unsigned char)**cursor) || shape->rank == MOST_AXES) return false;
        errno = 0;
        shape->sizes[shape->rank++] = strtoll(*cursor, cursor, 10);
        if (errno) return false;
        accept_text(cursor, "L"); /* Python 2 wrote this. */
    }
    return true;
}
