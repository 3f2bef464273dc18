/* Lines of bytes, without their ends or a byte order mark. `text/lines.py` is the original. */

/* As far as the next line end, or a little past the limit. A null file is standard input. */
static bool read_raw_line(const File *file, int64_t offset, Text *line, Text *why) {
    for (bool ended = false; !ended && !line->exhausted && line->length < LINE_BYTES + 5;) {
        char block[1024];
        int64_t size = file ? file->size - offset - (int64_t)line->length : 1;
        if (size > (int64_t)sizeof block) size = sizeof block;
        if (size <= 0) break;
        if (file && !read_at(file, offset + (int64_t)line->length, block, size, why)) return false;
        if (!file && !fread(block, 1, 1, stdin)) return feof(stdin) || say_errno(why);
        const char *end = memchr(block, '\n', (size_t)size);
        add_bytes(line, block, (size_t)((ended = end) ? end + 1 - block : size));
    }
    return !line->exhausted || say_exhausted(why);
}

/* The line is the first `length` bytes of `line`. At the end, that is -1. */
static bool next_line(const File *file, int64_t *offset, Text *line, int64_t *length, Text *why) {
    clear(line);
    if (!read_raw_line(file, *offset, line, why)) return false;
    const char *raw = string_of(line);
    if (!*offset && (!strncmp(raw, "\xFF\xFE", 2) || !strncmp(raw, "\xFE\xFF", 2)))
        return say(why, "it is in UTF-16; save it as UTF-8");
    size_t mark = !*offset && !strncmp(raw, "\xEF\xBB\xBF", 3) ? 3 : 0, size = line->length - mark;
    if (mark) memmove(line->start, raw + mark, size);
    *offset += (int64_t)line->length;
    *length = size ? (int64_t)size : -1;
    *length -= *length > 0 && raw[*length - 1] == '\n';
    *length -= *length > 0 && raw[*length - 1] == '\r';
    return *length <= LINE_BYTES ||
           say(why, "a line is longer than the limit of $d bytes", (int64_t)LINE_BYTES);
}

/* 0 if the file cannot be read, which is reported if and when the program reads it. */
static int64_t count_lines(const File *file) {
    Text line = {0}, why = {0};
    int64_t count = 0, offset = 0, length = 0;
    while (next_line(file, &offset, &line, &length, &why) && length >= 0) count++;
    free(line.start);
    free(why.start);
    return length < 0 ? count : 0;
}

/* As Python's `strip`. */
static Bytes trimmed(Bytes text) {
    const char *first = NULL, *last = NULL, *end = text.start + text.length;
    for (const char *cursor = text.start, *start; (start = cursor) < end;) {
        unsigned code = next_character(&cursor, end);
        if ((code >= 9 && code <= 13) || (code >= 0x1C && code <= ' ') || code == 0x85 ||
            code == 0xA0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200A) ||
            code == 0x2028 || code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000)
            continue;
        first = first ? first : start;
        last = cursor;
    }
    return first ? (Bytes){first, (size_t)(last - first)} : (Bytes){"", 0};
}
