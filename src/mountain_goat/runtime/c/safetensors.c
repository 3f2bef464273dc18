/* .safetensors: a JSON header of names, types, shapes and offsets, then the data. */

enum { LENGTH_BYTES = 8 };
static const char METADATA[] = "__metadata__";

static const struct {
    const char *code;
    Encoding encoding;
    int width;
} SAFETENSORS_TYPES[] = {
    {"BOOL", BOOLEAN, 1}, {"BF16", BFLOAT, 2}, {"F16", IEEE, 2}, {"F32", IEEE, 4}, {"F64", IEEE, 8},
    {"I8", SIGNED, 1}, {"I16", SIGNED, 2}, {"I32", SIGNED, 4}, {"I64", SIGNED, 8},
    {"U8", UNSIGNED, 1}, {"U16", UNSIGNED, 2}, {"U32", UNSIGNED, 4}, {"U64", UNSIGNED, 8},
    {"F8_E4M3", E4M3, 1}, {"F8_E4M3FNUZ", E4M3FNUZ, 1}, {"F8_E8M0", E8M0, 1},
    {"F8_E5M2", E5M2, 1}, {"F8_E5M2FNUZ", E5M2FNUZ, 1},
};

static bool accept_code_unit(char **cursor, unsigned *code) {
    char digits[5] = {0};
    if (strspn(*cursor, "0123456789abcdefABCDEF") < 4) return false;
    *code = (unsigned)strtoul(memcpy(digits, *cursor, 4), NULL, 16);
    *cursor += 4;
    return true;
}

/* What follows a `\u`, as UTF-8. */
static bool unescape_character(char **cursor, char **end) {
    static const unsigned char leaders[] = {0, 0xC0, 0xE0, 0xF0};
    unsigned code, low;
    if (!accept_code_unit(cursor, &code)) return false;
    if (code >= 0xD800 && code < 0xDC00) {
        if (!accept_text(cursor, "\\u") || !accept_code_unit(cursor, &low)) return false;
        code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
    }
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *(*end)++ = (char)(leaders[more] | code >> 6 * more);
    while (more--) *(*end)++ = (char)(0x80 | (code >> 6 * more & 0x3F));
    return true;
}

/* Unescaping never lengthens a string, so it is done where the string lies. */
static bool accept_string(char **cursor, const char **string) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (!accept_text(cursor, "\"")) return false;
    char *end = *cursor;
    *string = end;
    for (char next; (next = *(*cursor)++) != '"';) {
        bool is_escape = next == '\\';
        if (is_escape) next = *(*cursor)++;
        if (!next) return false;
        if (!is_escape)
            *end++ = next;
        else if (strchr(letters, next))
            *end++ = meanings[strchr(letters, next) - letters];
        else if (next != 'u' || !unescape_character(cursor, &end))
            return false;
    }
    *end = '\0';
    return true;
}

static bool accept_metadata(char **cursor) {
    const char *unused;
    if (!accept_text(cursor, "{")) return accept_text(cursor, "null");
    for (; !accept_text(cursor, "}"); accept_text(cursor, ","))
        if (!accept_string(cursor, &unused) || !accept_text(cursor, ":") ||
            !accept_string(cursor, &unused))
            return false;
    return true;
}

/* Any JSON value, as deep as the safetensors library allows. */
static bool accept_value(char **cursor, int depth) {
    const char *unused;
    bool is_object = accept_text(cursor, "{");
    if (is_object || accept_text(cursor, "[")) {
        for (; !accept_text(cursor, is_object ? "}" : "]"); accept_text(cursor, ","))
            if (depth == 128 ||
                (is_object && !(accept_string(cursor, &unused) && accept_text(cursor, ":"))) ||
                !accept_value(cursor, depth + 1))
                return false;
        return true;
    }
    if (**cursor == '"') return accept_string(cursor, &unused);
    size_t digits = strspn(*cursor, "+-.0123456789eE");
    *cursor += digits;
    return digits || accept_text(cursor, "true") || accept_text(cursor, "false") ||
           accept_text(cursor, "null");
}

/* One tensor's fields. `span` gets where its data starts and ends. */
static bool accept_entry(char **cursor, Stored *stored, Shape *span) {
    if (!accept_text(cursor, "{")) return false;
    for (; !accept_text(cursor, "}"); accept_text(cursor, ",")) {
        const char *key;
        if (!accept_string(cursor, &key) || !accept_text(cursor, ":")) return false;
        bool accepted = !strcmp(key, "dtype")   ? accept_string(cursor, &stored->type)
                        : !strcmp(key, "shape") ? accept_sizes(cursor, "[", "]", &stored->shape)
                        : !strcmp(key, "data_offsets") ? accept_sizes(cursor, "[", "]", span)
                                                       : accept_value(cursor, 0);
        if (!accepted) return false;
    }
    /* Messages show the type unquoted. */
    for (const char *letter = stored->type; letter && *letter; letter++)
        if (*letter < '0' || *letter > 'z') return false;
    for (size_t i = 0; stored->type && i < COUNT(SAFETENSORS_TYPES); i++) {
        if (strcmp(stored->type, SAFETENSORS_TYPES[i].code)) continue;
        stored->encoding = SAFETENSORS_TYPES[i].encoding;
        stored->width = SAFETENSORS_TYPES[i].width;
    }
    return stored->type && span->rank == 2;
}

static int by_place(const void *first, const void *second) {
    const Stored *a = first, *b = second;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static bool safetensors_catalogue(const File *file, Catalogue *catalogue, Text *why) {
    const char *unparsed = "its header cannot be parsed", *uncovered = "its tensors do not fill it";
    int64_t length;
    if (file->size < LENGTH_BYTES) return say_damaged(why, "its header is cut short");
    if (!read_at(file, 0, &length, LENGTH_BYTES, why)) return false;
    if (!read_header(file, LENGTH_BYTES, length, catalogue, why)) return false;
    int64_t data_start = LENGTH_BYTES + length, data_bytes = file->size - data_start;

    char *cursor = catalogue->header;
    if (!accept_text(&cursor, "{")) return say_damaged(why, unparsed);
    for (size_t room = 0; !accept_text(&cursor, "}"); accept_text(&cursor, ",")) {
        Stored stored = {.encoding = UNSUPPORTED};
        Shape span = {0};
        if (!accept_string(&cursor, &stored.name) || !accept_text(&cursor, ":"))
            return say_damaged(why, unparsed);
        bool is_metadata = !strcmp(stored.name, METADATA);
        if (is_metadata ? !accept_metadata(&cursor) : !accept_entry(&cursor, &stored, &span))
            return say_damaged(why, unparsed);
        if (is_metadata) continue;
        for (Element each = Q8_0; file->memory && each < COUNT(ELEMENTS); each++)
            if (!strcmp(stored.type, ELEMENTS[each].name))
                stored.encoding = BLOCKS, stored.blocks = each, stored.width = ELEMENTS[each].bytes;
        int64_t size = span.sizes[1] - span.sizes[0];
        if (size < 0 || span.sizes[1] > data_bytes ||
            (stored.encoding != UNSUPPORTED && size != stored_bytes(&stored)))
            return say_damaged(why, uncovered);
        if (stored.encoding == BLOCKS)
            stored.shape.sizes[stored.shape.rank - 1] *= ELEMENTS[stored.blocks].block;
        stored.offset = data_start + span.sizes[0];
        stored.end = stored.offset + size;
        if (catalogue->count == room) {
            Stored *larger = realloc(catalogue->tensors, (room = 2 * room + 16) * sizeof(Stored));
            if (!larger) return say_exhausted(why);
            catalogue->tensors = larger;
        }
        catalogue->tensors[catalogue->count++] = stored;
    }
    if (catalogue->count) qsort(catalogue->tensors, catalogue->count, sizeof(Stored), by_place);
    int64_t end = data_start;
    for (size_t i = 0; i < catalogue->count; end = catalogue->tensors[i++].end)
        if (catalogue->tensors[i].offset != end)
            return say_damaged(why, "its tensors overlap or leave a gap");
    return end == file->size || say_damaged(why, uncovered);
}

static void add_safetensors_header(Text *header, const int64_t *frame, const Request *request) {
    static const char *const codes[] = {
        [BOOL] = "BOOL", [INT64] = "I64", [FLOAT32] = "F32", [FLOAT64] = "F64",
        [F16] = "F16", [BF16] = "BF16"};
    int64_t offset = 0;
    add_repeated(header, '\0', LENGTH_BYTES);
    add(header, "{");
    for (size_t i = 0; i < request->tensors.count; i++) {
        Named named = request->tensors.items[i];
        Tensor tensor = tensor_at(frame, &request->operands.items[named.operand]);
        int64_t end = offset + (int64_t)tensor_bytes(&tensor);
        add(header, i ? ",\"" : "\"");
        add_escaped(header, named.name, strlen(named.name));
        say(header, "\":{\"dtype\":\"$s\",\"shape\":[", codes[tensor.element]);
        add_sizes(header, &tensor.shape, ",");
        say(header, "],\"data_offsets\":[$d,$d]}", offset, end);
        offset = end;
    }
    add(header, "}");
    add_repeated(header, ' ', (int)(-header->length % LENGTH_BYTES));
    uint64_t length = header->length - LENGTH_BYTES;
    if (!header->exhausted) memcpy(header->start, &length, LENGTH_BYTES);
}
