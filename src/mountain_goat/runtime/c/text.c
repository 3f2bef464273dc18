/* Text that grows. Running out of memory is remembered, so it is checked once, at the end. */

typedef struct {
    char *start;
    size_t length, capacity;
    bool exhausted;
} Text;

static const char *string_of(const Text *text) { return text->start ? text->start : ""; }

static void add_bytes(Text *text, const char *bytes, size_t length) {
    if (text->exhausted || !length) return;
    if (text->length + length >= text->capacity) {
        size_t capacity = 2 * (text->length + length) + 64;
        char *larger = realloc(text->start, capacity);
        text->exhausted = !larger;
        if (!larger) return;
        text->start = larger;
        text->capacity = capacity;
    }
    memcpy(text->start + text->length, bytes, length);
    text->start[text->length += length] = '\0';
}

static void add(Text *text, const char *string) { add_bytes(text, string, strlen(string)); }

/* Whether `string` is among those in `list`, which each end in a NUL. */
static bool is_listed(const Text *list, const char *string) {
    for (size_t at = 0; at < list->length; at += strlen(list->start + at) + 1)
        if (!strcmp(list->start + at, string)) return true;
    return false;
}

static void add_repeated(Text *text, char character, int count) {
    for (; count > 0; count--) add_bytes(text, &character, 1);
}

/* For numbers only, which are short. */
__attribute__((format(printf, 2, 3))) static void add_printed(Text *text, const char *format, ...) {
    char digits[64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(digits, sizeof digits, format, arguments);
    va_end(arguments);
    add(text, digits);
}

static void clear(Text *text) {
    if (text->start) text->start[0] = '\0';
    text->length = 0;
    text->exhausted = false;
}

/* Take one character. As in Python, a byte that is not UTF-8 becomes a lone surrogate. */
static unsigned next_character(const char **cursor, const char *end) {
    static const unsigned smallest[] = {0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)(*cursor)++;
    if (bytes[0] < 0x80) return bytes[0];
    int more = bytes[0] >= 0xF0 ? 3 : bytes[0] >= 0xE0 ? 2 : 1;
    bool valid = bytes[0] >= 0xC0 && bytes[0] < 0xF8 && end - *cursor >= more;
    unsigned code = bytes[0] & (0x3F >> more);
    for (int i = 1; valid && i <= more; i++) {
        valid = (bytes[i] & 0xC0) == 0x80;
        code = code << 6 | (bytes[i] & 0x3F);
    }
    if (!valid || code < smallest[more] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
        return 0xDC00 + bytes[0];
    *cursor += more;
    return code;
}

static bool is_stray_byte(unsigned code) { return code >= 0xDC00 && code < 0xE000; }

/* Unicode's White_Space. */
static bool is_white(int64_t code) {
    return (code >= 9 && code <= 13) || code == ' ' || code == 0x85 || code == 0xA0 ||
           code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 ||
           code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
}

/* The inside of a JSON string, in ASCII. */
static void add_escaped(Text *text, const char *bytes, size_t length) {
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    for (const char *end = bytes + length; bytes < end;) {
        unsigned code = next_character(&bytes, end);
        const char *found = code && code < 0x80 ? strchr(special, (int)code) : NULL;
        if (found)
            add_printed(text, "\\%c", letters[found - special]);
        else if (code >= ' ' && code <= '~')
            add_repeated(text, (char)code, 1);
        else if (code < 0x10000)
            add_printed(text, "\\u%04x", code);
        else
            add_printed(text, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
    }
}

/* JSON-escape only the ASCII bytes, or only the others, which must wait for whole characters. */
static void add_half_escaped(Text *text, const char *bytes, size_t length, bool ascii) {
    for (size_t start = 0, end = 0; start < length; start = end) {
        bool is_ascii = !(bytes[start] & 0x80);
        while (end < length && !(bytes[end] & 0x80) == is_ascii) end++;
        (is_ascii == ascii ? add_escaped : add_bytes)(text, bytes + start, end - start);
    }
}

static void add_ascii_escaped(Text *text, const char *bytes, size_t length) {
    add_half_escaped(text, bytes, length, true);
}

/* How many of the last bytes begin a character and do not finish it. */
static size_t unfinished_bytes(const char *bytes, size_t length) {
    for (size_t count = 1; count < 4 && count <= length; count++) {
        /* Each first byte allows at least one of these two to follow. */
        char endings[2][5] = {"\x80\x80\x80\x80", "\xBF\xBF\xBF\xBF"};
        for (int i = 0; i < 2; i++) {
            const char *cursor = memcpy(endings[i], bytes + length - count, count);
            next_character(&cursor, endings[i] + 4);
            if (cursor > endings[i] + count) return count;
        }
    }
    return 0;
}

/* In quotes, as Python's `repr` has it. */
static void add_quoted(Text *text, const char *bytes, size_t length) {
    char quote = memchr(bytes, '\'', length) && !memchr(bytes, '"', length) ? '"' : '\'';
    add_repeated(text, quote, 1);
    for (const char *end = bytes + length; bytes < end;) {
        const char *start = bytes;
        unsigned code = next_character(&bytes, end);
        if (code == '\\' || code == (unsigned)quote)
            add_printed(text, "\\%c", (int)code);
        else if (code == '\n' || code == '\r' || code == '\t')
            add(text, code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t");
        else if (code < ' ' || (code > '~' && code <= 0xA0))
            add_printed(text, "\\x%02x", code);
        else if (is_stray_byte(code))
            add_printed(text, "\\u%04x", code);
        else
            add_bytes(text, start, (size_t)(bytes - start));
    }
    add_repeated(text, quote, 1);
}

/* Add a message, and give false so that a failure can return it. In `wording`, $s is a string,
 * $q a quoted one, $t the tensor of that name and $d an int64_t. */
static bool say(Text *text, const char *wording, ...) {
    va_list arguments;
    va_start(arguments, wording);
    for (; *wording; wording++) {
        if (*wording != '$') {
            add_bytes(text, wording, 1);
        } else if (*++wording == 'd') {
            add_printed(text, "%" PRId64, va_arg(arguments, int64_t));
        } else {
            const char *string = va_arg(arguments, const char *);
            if (*wording == 't') add(text, *string ? "tensor " : "the tensor");
            if (*wording == 's')
                add(text, string);
            else if (*wording == 'q' || *string)
                add_quoted(text, string, strlen(string));
        }
    }
    va_end(arguments);
    return false;
}

/* The cause that `errno` gives, as the end of a sentence. */
static bool say_errno(Text *text) {
    const char *cause = strerror(errno);
    add_repeated(text, (char)tolower((unsigned char)cause[0]), 1);
    return say(text, "$s", cause + 1);
}
