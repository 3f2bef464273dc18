/* Lines of UTF-8, without their ends or a byte order bom. `text/lines.py` is the original. */

enum { TERMINAL_BYTES = 4095 }; /* Linux's terminals silently drop the rest of a longer line. */

static bool ends_line(int byte) { return byte == '\n' || byte == '\r'; }

static bool read_raw_input(Text *line, Text *why) {
    int byte = 0;
    while (!ends_line(byte) && !line->exhausted && line->length < LINE_BYTES + 5) {
        if ((byte = getchar()) == EOF) return feof(stdin) || say_errno(why);
        add_repeated(line, (char)byte, 1);
    }
    if (byte != '\r') return true;
    if ((byte = getchar()) == '\n') add(line, "\n");
    else ungetc(byte, stdin);
    return true;
}

/* Read one line with its end. One over the limit is cut just past it. A null file is stdin. */
static bool read_raw_line(const File *file, int64_t offset, Text *line, Text *why) {
    clear(line);
    if (!file && !read_raw_input(line, why)) return false;
    for (bool ended = !file; !ended && !line->exhausted && line->length < LINE_BYTES + 5;) {
        char block[1025] = ""; /* Its last byte is only to see what follows a CR. */
        int64_t start = offset + (int64_t)line->length, size = file->size - start, used = 0;
        if (size > (int64_t)sizeof block) size = sizeof block;
        if (size <= 0) break;
        if (!read_at(file, start, block, size, why)) return false;
        while (!ended && used < size && used < 1024) ended = ends_line(block[used++]);
        add_bytes(line, block, (size_t)used + (block[used - 1] == '\r' && block[used] == '\n'));
    }
    return !line->exhausted || say_exhausted(why);
}

static size_t bom_length(const Text *line, int64_t offset) {
    return !offset && !strncmp(string_of(line), "\xEF\xBB\xBF", 3) ? 3 : 0;
}

/* Count the lines that start before `end`, even invalid ones. 0 if the file cannot be read. */
static int64_t lines_before(const File *file, int64_t end) {
    Text line = {0}, why = {0};
    int64_t count = 0, offset = 0;
    for (bool is_new = true; offset < end; offset += (int64_t)line.length) {
        if (!read_raw_line(file, offset, &line, &why) || !line.length) break;
        count += is_new && line.length > bom_length(&line, offset);
        is_new = ends_line(line.start[line.length - 1]);
    }
    free(line.start);
    free(why.start);
    return offset < end ? 0 : count;
}

static int64_t count_lines(const File *file) { return lines_before(file, file->size); }

static bool is_utf8(const char *cursor, const char *end) {
    while (cursor < end)
        if (is_stray_byte(next_character(&cursor, end))) return false;
    return true;
}

/* The line is the first `length` bytes of `line`. At the end, that is -1. */
static bool next_line(const File *file, int64_t *offset, Text *line, int64_t *length, Text *why) {
    static _Atomic int64_t input_lines; /* Numbering continues across loops over stdin. */
    if (!read_raw_line(file, *offset, line, why)) return false;
    const char *raw = string_of(line);
    int64_t start = *offset;
    size_t bom = bom_length(line, start), size = line->length - bom;
    if (bom) memmove(line->start, raw + bom, size);
    *offset += (int64_t)line->length;
    *length = size ? (int64_t)size : -1;
    if (!size) return true;
    input_lines += !file;
    while (*length && ends_line(raw[*length - 1])) --*length;
    bool is_cut = !file && line->length > TERMINAL_BYTES && isatty(0);
    if (!is_cut && *length <= LINE_BYTES && is_utf8(raw, raw + *length)) return true;
    say(why, "line $d ", file ? lines_before(file, start) + 1 : (int64_t)input_lines);
    if (is_cut) return say(why, "is too long for a terminal; pipe it in instead");
    if (*length <= LINE_BYTES) return say(why, "is not UTF-8 text; save it as UTF-8");
    return say(why, "is longer than the limit of $d bytes", (int64_t)LINE_BYTES);
}

/* As Python's `strip`. */
static Bytes trimmed(Bytes text) {
    const char *first = NULL, *last = NULL, *end = text.start + text.length;
    for (const char *cursor = text.start, *start; (start = cursor) < end;) {
        unsigned code = next_character(&cursor, end);
        if (is_white(code) || (code >= 0x1C && code <= 0x1F)) continue;
        first = first ? first : start;
        last = cursor;
    }
    return first ? (Bytes){first, (size_t)(last - first)} : (Bytes){"", 0};
}
