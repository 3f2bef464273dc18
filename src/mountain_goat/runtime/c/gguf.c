/* .gguf: typed metadata, a table of tensors with their last axis first, and then aligned data. */

enum { GGUF_ALIGNMENT = 32, GGUF_STRING = 8, GGUF_ARRAY = 9, GGUF_AXES = 4, GGUF_NAME_ROOM = 256 };

static const struct {
    uint32_t code;
    Element element; /* BOOL where none is like it. */
    Encoding encoding;
    int width;
} GGUF_TYPES[] = {
    {0, FLOAT32, IEEE, 4}, {1, F16, IEEE, 2}, {28, FLOAT64, IEEE, 8}, {30, BF16, BFLOAT, 2},
    {24, BOOL, SIGNED, 1}, {25, BOOL, SIGNED, 2}, {26, BOOL, SIGNED, 4}, {27, INT64, SIGNED, 8},
    {2, Q4_0, BLOCKS, 0}, {3, Q4_1, BLOCKS, 0}, {6, Q5_0, BLOCKS, 0}, {7, Q5_1, BLOCKS, 0},
    {8, Q8_0, BLOCKS, 0}, {12, Q4_K, BLOCKS, 0}, {13, Q5_K, BLOCKS, 0}, {14, Q6_K, BLOCKS, 0},
    {10, Q2_K, BLOCKS, 0}, {11, Q3_K, BLOCKS, 0}, {20, IQ4_NL, BLOCKS, 0}, {23, IQ4_XS, BLOCKS, 0},
    {39, MXFP4, BLOCKS, 0},
};

/* A buffered reader. After a failure it gives zeros, so only loops and the end need check. */
typedef struct {
    const File *file;
    Text *why;
    bool failed;
    int64_t at, start, end; /* The window has the file from `start` to `end`. */
    char window[1 << 14];
} GgufReader;

static bool gguf_require(GgufReader *reader, bool condition, const char *complaint) {
    if (!condition && !reader->failed) reader->failed = !say_damaged(reader->why, complaint);
    return !reader->failed;
}

/* With no `target`, the bytes are skipped. */
static void gguf_take(GgufReader *reader, void *target, uint64_t size) {
    int64_t at = reader->at, left = reader->file->size - at, room = sizeof reader->window;
    if (!gguf_require(reader, size <= (uint64_t)left, "its header is cut short")) return;
    reader->at += (int64_t)size;
    if (!gguf_require(reader, reader->at <= 1 << 26, "its header is too large") || !target) return;
    if (reader->at > reader->end) {
        reader->start = at, reader->end = at + (left < room ? left : room);
        reader->failed = !read_at(reader->file, at, reader->window, reader->end - at, reader->why);
    }
    if (!reader->failed) memcpy(target, reader->window + (at - reader->start), size);
}

static uint64_t gguf_number(GgufReader *reader, size_t width) {
    uint64_t number = 0;
    gguf_take(reader, &number, width);
    return number;
}

/* Read a name into a zeroed buffer. Gives whether it fitted. */
static bool gguf_name(GgufReader *reader, char name[static GGUF_NAME_ROOM]) {
    uint64_t length = gguf_number(reader, 8);
    gguf_take(reader, length < GGUF_NAME_ROOM ? name : NULL, length);
    return strlen(name) == length;
}

/* Gives a number's bits, and skips anything else. */
static uint64_t gguf_value(GgufReader *reader, uint64_t type, int depth) {
    static const size_t widths[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    if (!gguf_require(reader, type < COUNT(widths), "its metadata has an unknown type")) return 0;
    if (type == GGUF_STRING) gguf_take(reader, NULL, gguf_number(reader, 8));
    if (type != GGUF_ARRAY) return gguf_number(reader, widths[type]);
    uint64_t item = gguf_number(reader, 4), count = gguf_number(reader, 8);
    gguf_require(reader, count <= 1 << 22 && depth < 8, "its header is too large");
    while (!reader->failed && count--) gguf_value(reader, item, depth + 1);
    return 0;
}

/* Read a tensor's entry. For now `offset` counts from the data's start, and `end` is a size. */
static void gguf_entry(GgufReader *reader, Stored *stored, char *name) {
    const char *impossible = "a tensor's shape is impossible";
    *stored = (Stored){.name = name, .encoding = UNSUPPORTED};
    gguf_require(reader, gguf_name(reader, name), "a tensor's name is impossible");
    size_t rank = stored->shape.rank = gguf_number(reader, 4);
    if (!gguf_require(reader, rank <= GGUF_AXES, impossible)) return;
    for (size_t axis = rank; axis--;) {
        stored->shape.sizes[axis] = (int64_t)gguf_number(reader, 8);
        gguf_require(reader, stored->shape.sizes[axis] >= 0, impossible);
    }
    uint64_t code = gguf_number(reader, 4);
    stored->offset = (int64_t)gguf_number(reader, 8);
    for (size_t i = 0; i < COUNT(GGUF_TYPES); i++) {
        if (GGUF_TYPES[i].code != code) continue;
        Element element = stored->blocks = GGUF_TYPES[i].element;
        stored->encoding = GGUF_TYPES[i].encoding;
        stored->width = GGUF_TYPES[i].width ? GGUF_TYPES[i].width : (int)bytes_of(element);
        int64_t size = stored_bytes(stored), last = rank ? stored->shape.sizes[rank - 1] : 1;
        gguf_require(reader, size >= 0 && last % ELEMENTS[element].block == 0, impossible);
        stored->end = size / ELEMENTS[element].block;
    }
}

/* What a part of a split file says: its place from 0, and how many parts and tensors there are. */
typedef struct { uint64_t place, parts, tensors; } GgufSplit;

static bool gguf_catalogue(const File *file, Catalogue *catalogue, GgufSplit *split, Text *why) {
    GgufReader *reader = &(GgufReader){.file = file, .why = why};
    gguf_require(reader, gguf_number(reader, 4) == 0x46554747, "it does not start as a .gguf file does");
    gguf_require(reader, gguf_number(reader, 4) / 2 == 1, "it is not of version 2 or 3, little-endian");
    uint64_t count = gguf_number(reader, 8), keys = gguf_number(reader, 8);
    gguf_require(reader, count <= 1 << 16 && keys <= 1 << 16, "its header is too large");
    int64_t alignment = GGUF_ALIGNMENT;
    while (!reader->failed && keys--) {
        char key[GGUF_NAME_ROOM] = {0};
        if (!gguf_name(reader, key)) *key = 0;
        uint64_t value = gguf_value(reader, gguf_number(reader, 4), 0);
        if (!strcmp(key, "general.alignment")) alignment = value >> 32 ? 0 : (int64_t)value;
        if (!strcmp(key, "split.no")) split->place = value;
        if (!strcmp(key, "split.count")) split->parts = value;
        if (!strcmp(key, "split.tensors.count")) split->tensors = value;
    }
    if (!gguf_require(reader, alignment > 0, "its alignment is impossible")) return false;
    catalogue->header = calloc(count + 1, GGUF_NAME_ROOM);
    Stored *tensors = catalogue->tensors = calloc(count + 1, sizeof(Stored));
    if (!catalogue->header || !tensors) return say_exhausted(why);
    for (size_t i = 0; !reader->failed && i < count; i++)
        gguf_entry(reader, &tensors[i], catalogue->header + i * GGUF_NAME_ROOM);
    if (reader->failed) return false;
    qsort(tensors, catalogue->count = count, sizeof(Stored), by_place);
    int64_t start = (reader->at + alignment - 1) / alignment * alignment, end = 0;
    for (Stored *stored = tensors; stored < tensors + count; stored++) {
        if (stored->offset < end || stored->offset % alignment)
            return say_damaged(why, "its tensors overlap or are misaligned");
        if (__builtin_add_overflow(stored->offset, stored->end, &end) || end > file->size - start)
            return say(why, "the file is cut short");
        stored->offset += start, stored->end = start + end;
    }
    return true;
}

typedef struct GgufPart {
    File file;
    Catalogue catalogue;
    struct GgufPart *next;
} GgufPart;

static bool gguf_add_part(const Program *program, const char *path, GgufSplit expected,
                          Catalogue *whole, GgufPart **parts, Text *why) {
    GgufPart *part = calloc(1, sizeof *part);
    GgufSplit split = {0};
    if (!part) return say_exhausted(why);
    if (!open_file(program, path, &part->file, why)) return free(part), false;
    part->next = *parts, *parts = part;
    if (!gguf_catalogue(&part->file, &part->catalogue, &split, why)) return false;
    if (memcmp(&split, &expected, sizeof split))
        return say(why, "it is not part $d of the same split", (int64_t)expected.place + 1);
    Stored *all = realloc(whole->tensors, (whole->count + part->catalogue.count + 1) * sizeof *all);
    if (!all) return say_exhausted(why);
    whole->tensors = all;
    for (size_t i = 0; i < part->catalogue.count; i++)
        all[whole->count] = part->catalogue.tensors[i], all[whole->count++].part = &part->file;
    return true;
}

/* The tensors of a file and of any later parts, which stay open until `gguf_close_parts`. */
static bool gguf_whole(const Program *program, const char *path, const File *file, Catalogue *whole,
                       GgufPart **parts, Text *why) {
    GgufSplit split = {0};
    if (!gguf_catalogue(file, whole, &split, why)) return false;
    if (split.place) return say(why, "it is a later part of a split file; name the first");
    if (split.parts < 2) return true;
    char ending[64], other[PATH_MAX + 64];
    int stem = (int)strlen(path) - sprintf(ending, "-00001-of-%05" PRIu64 ".gguf", split.parts);
    if (stem < 0 || strcmp(path + stem, ending))
        return say(why, "it is the first of $d parts, so its name must end in $s",
                   (int64_t)split.parts, ending);
    for (size_t said = why->length; ++split.place < split.parts; why->length = said) {
        snprintf(other, sizeof other, "%.*s-%05" PRIu64 "%s", stem, path, split.place + 1, ending + 6);
        say(why, "its part $q: ", other);
        if (!gguf_add_part(program, other, split, whole, parts, why)) return false;
    }
    return whole->count == split.tensors ||
           say(why, "its parts hold $d tensors, and should hold $d", (int64_t)whole->count,
               (int64_t)split.tensors);
}

/* Gives whether the load is still `done`, which it is not if a part has changed meanwhile. */
static bool gguf_close_parts(GgufPart *part, bool done, Text *why) {
    for (GgufPart *next; part; part = next) {
        done = done && require_unchanged(&part->file, why), next = part->next;
        close_file(&part->file);
        free(part->catalogue.header), free(part->catalogue.tensors), free(part);
    }
    return done;
}

static void add_little_endian(Text *text, uint64_t number, size_t width) {
    add_bytes(text, (const char *)&number, width);
}

static bool add_gguf_header(Text *header, const int64_t *frame, const Request *request, Text *why) {
    add_bytes(header, "GGUF\3\0\0\0", 8);
    add_little_endian(header, request->tensors.count, 8);
    add_little_endian(header, 0, 8);
    for (size_t i = 0, offset = 0; i < request->tensors.count; i++) {
        Named named = request->tensors.items[i];
        Tensor tensor = tensor_at(frame, &request->operands.items[named.operand]);
        Shape shape = shape_in_elements(&tensor);
        if (tensor.element == BOOL || shape.rank > GGUF_AXES || strlen(named.name) > 63)
            return say(why, "$t does not fit a .gguf file, which holds reals and ints of up to 4 "
                            "axes, under names of up to 63 bytes; use .safetensors", named.name);
        add_little_endian(header, strlen(named.name), 8);
        add(header, named.name);
        add_little_endian(header, shape.rank, 4);
        while (shape.rank--) add_little_endian(header, (uint64_t)shape.sizes[shape.rank], 8);
        for (size_t j = 0; j < COUNT(GGUF_TYPES); j++)
            if (GGUF_TYPES[j].element == tensor.element)
                add_little_endian(header, GGUF_TYPES[j].code, 4);
        add_little_endian(header, offset, 8);
        offset += tensor_bytes(&tensor) + -tensor_bytes(&tensor) % GGUF_ALIGNMENT;
    }
    add_repeated(header, '\0', (int)(-header->length % GGUF_ALIGNMENT));
    return true;
}
