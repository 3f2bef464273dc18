/* NumPy's .npy: a header, which is a Python dict, and one array. */

static const char NPY_MAGIC[] = "\x93NUMPY";
enum { NPY_MAGIC_BYTES = sizeof NPY_MAGIC - 1, NPY_ALIGNMENT = 64, NPY_GROWTH_DIGITS = 21 };

static char *npy_field(char *header, const char *key) {
    char *cursor = strstr(header, key);
    if (!cursor) return NULL;
    cursor += strlen(key);
    bool is_quoted = accept_text(&cursor, "'") || accept_text(&cursor, "\"");
    return is_quoted && accept_text(&cursor, ":") ? cursor : NULL;
}

/* NumPy's other spellings of a type, after the usual one. */
static const char *const NPY_SYNONYMS[] = {
    "b1 ? bool ", "f2 e float16 half ", "f4 f float32 single ", "f8 d float64 double float ",
    "i1 b int8 byte ", "i2 h int16 short ", "i4 i int32 intc ", "i8 l q p n int64 int long intp ",
    "u1 B uint8 ubyte ", "u2 H uint16 ushort ", "u4 I uint32 uintc ", "u8 L Q P N uint64 uint ",
};

/* A type such as `<f8`, `f8`, `<d` or `float64`. */
static bool npy_type(char *quoted, Stored *stored, Text *why) {
    if (!(accept_text(&quoted, "'") || accept_text(&quoted, "\"")) || !quoted[0] || !quoted[1])
        return say(why, "the tensor holds records, not reals, ints or bools");
    stored->big_endian = quoted[0] == '>';
    const char *code = quoted + (strchr("<>=|", quoted[0]) != NULL);
    char word[16];
    snprintf(word, sizeof word, " %.*s ", (int)strcspn(code, "'\""), code);
    for (size_t i = 0; i < COUNT(NPY_SYNONYMS); i++)
        if (strstr(NPY_SYNONYMS[i], word)) code = NPY_SYNONYMS[i];
    int width = stored->width = atoi(code + 1);
    /* The format has no code for bfloat16, so NumPy records it as two opaque bytes. */
    if (code[0] == 'V' && width == 2) {
        stored->encoding = BFLOAT, stored->type = "bfloat";
        return true;
    }
    switch (code[0]) {
    case 'b': stored->encoding = BOOLEAN, stored->type = "bool"; break;
    case 'i': stored->encoding = SIGNED, stored->type = "int"; break;
    case 'u': stored->encoding = UNSIGNED, stored->type = "uint"; break;
    case 'f': stored->encoding = IEEE, stored->type = "float"; break;
    case 'O': return say(why, "the tensor holds pickled objects, which are never read");
    case 'S':
    case 'U': return say(why, "the tensor holds string values, not reals, ints or bools");
    case 'c':
        return say(why, "the tensor holds complex$d values, not reals, ints or bools",
                   8 * (int64_t)width);
    default: return say(why, "the tensor holds values that are not reals, ints or bools");
    }
    return width == 2 || width == 4 || width == 8 || (width == 1 && stored->encoding != IEEE) ||
           say(why, "the tensor has elements of $d bytes, which only mgc run reads",
               (int64_t)width);
}

static bool npy_catalogue(const File *file, Catalogue *catalogue, Text *why) {
    unsigned char opening[NPY_MAGIC_BYTES + 6];
    if (file->size < (int64_t)sizeof opening) return say_damaged(why, "its header is cut short");
    if (!read_at(file, 0, opening, sizeof opening, why)) return false;
    int version = opening[NPY_MAGIC_BYTES], length_bytes = version == 1 ? 2 : 4;
    if (memcmp(opening, NPY_MAGIC, NPY_MAGIC_BYTES) || version < 1 || version > 3)
        return say_damaged(why, "it does not start as a .npy file does");
    int64_t start = NPY_MAGIC_BYTES + 2 + length_bytes;
    int64_t length = (int64_t)bits_at(opening + NPY_MAGIC_BYTES + 2, length_bytes, false);
    if (!read_header(file, start, length, catalogue, why)) return false;

    Stored *stored = catalogue->tensors = calloc(catalogue->count = 1, sizeof(Stored));
    if (!stored) return say_exhausted(why);
    char *type = npy_field(catalogue->header, "descr"),
         *shape = npy_field(catalogue->header, "shape");
    char *order = npy_field(catalogue->header, "fortran_order");
    if (!type || !order || !shape || !accept_sizes(&shape, "(", ")", &stored->shape))
        return say_damaged(why, "its header cannot be parsed");
    stored->name = "";
    stored->offset = start + length;
    stored->fortran_order = accept_text(&order, "True");
    if (!npy_type(type, stored, why)) return false;

    int64_t needed = stored_bytes(stored), present = file->size - stored->offset;
    if (needed == present) return true;
    say(why, "the file $s: $d bytes follow a header that promises $s",
        needed < 0 || needed > present ? "is cut short" : "goes on past its end", present,
        stored->type);
    if (stored->encoding != BOOLEAN) say(why, "$d", 8 * (int64_t)stored->width);
    add(why, " of shape ");
    add_shape(why, &stored->shape);
    return false;
}

/* The very bytes that NumPy writes, with the room that it leaves for the first axis to grow. */
static void add_npy_header(Text *header, const Tensor *tensor) {
    static const char *const codes[] = {
        [BOOL] = "|b1", [INT64] = "<i8", [FLOAT32] = "<f4", [FLOAT64] = "<f8"};
    enum { LENGTH_AT = NPY_MAGIC_BYTES + 2, DICT_AT = LENGTH_AT + 2 };
    const Shape *shape = &tensor->shape;
    add(header, NPY_MAGIC);
    add_bytes(header, "\1\0\0\0", 4);
    say(header, "{'descr': '$s', 'fortran_order': False, 'shape': (", codes[tensor->element]);
    add_sizes(header, shape, ", ");
    add(header, shape->rank == 1 ? ",), }" : "), }");
    if (shape->rank)
        add_repeated(header, ' ',
                     NPY_GROWTH_DIGITS - snprintf(NULL, 0, "%" PRId64, shape->sizes[0]));
    add_repeated(header, ' ', NPY_ALIGNMENT - (int)((header->length + 1) % NPY_ALIGNMENT));
    add(header, "\n");
    uint16_t length = (uint16_t)(header->length - DICT_AT);
    if (!header->exhausted) memcpy(header->start + LENGTH_AT, &length, sizeof length);
}
