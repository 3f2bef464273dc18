/* Values as text: the default ("book") format, JSON, and string interpolation. */

/* A number's digits, signed and padded as Python's `format` does it. */
static void add_padded(Text *text, bool negative, const char *digits, Format format) {
    char sign = negative ? '-' : format.sign, fill = format.zeros ? '0' : ' ';
    int room = format.width - (int)strlen(digits) - (sign != 0);
    char align = format.align ? format.align : format.zeros ? '=' : '>';
    add_repeated(text, fill, align == '>' ? room : 0);
    add_repeated(text, sign, sign != 0);
    add_repeated(text, fill, align == '=' ? room : 0);
    add(text, digits);
    add_repeated(text, fill, align == '<' ? room : 0);
}

static void add_real(Text *text, double value, Format format) {
    char digits[512]; /* The largest double has 309 digits, and the precision at most 99. */
    int precision = format.precision < 0 ? 6 : format.precision;
    double size = fabs(value);
    switch (format.style) {
    case 'e': snprintf(digits, sizeof digits, "%.*e", precision, size); break;
    case 'f': snprintf(digits, sizeof digits, "%.*f", precision, size); break;
    case '%': snprintf(digits, sizeof digits, "%.*f%%", precision, size * 100); break;
    default: snprintf(digits, sizeof digits, "%.*g", precision, size);
    }
    add_padded(text, signbit(value) && !isnan(value), digits, format);
}

/* The fewest digits that read back as `size`, in the form d.ddde+XX. */
static void shortest_digits(char digits[static 32], double size) {
    /* A normal double keeps 15 digits, so anything shorter shows as those with zeros at the end. */
    for (int decimals = isnormal(size) ? 14 : 0; decimals <= 16; decimals++) {
        snprintf(digits, 32, "%.*e", decimals, size);
        if (strtod(digits, NULL) == size) return;
        /* At a power of two, the next decimal up may read back where the nearest does not. */
        char *last = strchr(digits, 'e') - 1;
        if (++*last <= '9' && strtod(digits, NULL) == size) return;
    }
}

static void add_json_real(Text *text, double value) {
    if (isnan(value)) return add(text, "NaN");
    add_repeated(text, '-', signbit(value) != 0);
    if (isinf(value)) return add(text, "Infinity");
    char written[32], digits[32];
    shortest_digits(written, fabs(value));
    const char *mark = strchr(written, 'e');
    int exponent = atoi(mark + 1), count = 0;
    for (const char *cursor = written; cursor < mark; cursor++)
        if (isdigit((unsigned char)*cursor)) digits[count++] = *cursor;
    while (count > 1 && digits[count - 1] == '0') count--;
    digits[count] = '\0';

    if (exponent < -4 || exponent >= 16) {
        add_bytes(text, digits, 1);
        say(text, "$s$s$s", count > 1 ? "." : "", digits + 1, mark);
    } else if (exponent < 0) {
        add(text, "0.");
        add_repeated(text, '0', -exponent - 1);
        add(text, digits);
    } else {
        int whole = exponent + 1;
        add_bytes(text, digits, (size_t)(count < whole ? count : whole));
        add_repeated(text, '0', whole - count);
        say(text, ".$s", count > whole ? digits + whole : "0");
    }
}

static void add_element(Text *text, const Tensor *tensor, int64_t index, const Piece *piece) {
    if (tensor->element == BOOL) {
        add(text, ((const char *)tensor->data)[index] ? "true" : "false");
    } else if (tensor->element == INT64) {
        int64_t value = ((const int64_t *)tensor->data)[index];
        char digits[24];
        snprintf(digits, sizeof digits, "%" PRIu64, value < 0 ? -(uint64_t)value : (uint64_t)value);
        add_padded(text, value < 0, digits, piece->format);
    } else {
        double value = tensor->element == FLOAT32 ? ((const float *)tensor->data)[index]
                                                  : ((const double *)tensor->data)[index];
        if (piece->kind == JSON)
            add_json_real(text, value);
        else
            add_real(text, value, piece->format);
    }
}

static void add_nested(Text *text, const Tensor *tensor, size_t axis, int64_t first,
                       const Piece *piece) {
    const Shape *shape = &tensor->shape;
    if (axis == shape->rank) return add_element(text, tensor, first, piece);
    bool is_book = piece->kind == BOOK, breaks = is_book && axis + 1 < shape->rank;
    int gap = breaks ? (int)axis + 1 : is_book ? (int)shape->rank + 1 : 1;
    int64_t stride = elements_from(shape, axis + 1);
    add(text, "[");
    for (int64_t index = 0; index < shape->sizes[axis]; index++) {
        if (index) {
            add(text, breaks ? ", \n" : ",");
            add_repeated(text, ' ', gap);
        }
        add_nested(text, tensor, axis + 1, first + index * stride, piece);
    }
    add(text, "]");
}

static void add_tensor(Text *text, const Tensor *tensor, const Piece *piece) {
    const Shape *shape = &tensor->shape;
    if (piece->kind == BOOK && shape->rank) {
        say(text, "Unranked Memref base@ = 0x0 rank = $d offset = 0 sizes = [",
            (int64_t)shape->rank);
        add_sizes(text, shape, ", ");
        add(text, "] strides = [");
        for (size_t axis = 0; axis < shape->rank; axis++)
            say(text, "$s$d", axis ? ", " : "", elements_from(shape, axis + 1));
        add(text, "] data = \n");
    }
    add_nested(text, tensor, 0, 0, piece);
}

/* A number of bytes. */
static void add_amount(Text *text, double size) {
    static const char *const units[] = {"bytes", "kB", "MB", "GB", "TB"};
    size_t unit = 0;
    for (; size >= 999.5 && unit + 1 < COUNT(units); unit++) size /= 1000;
    if (size < 999.5) return add_printed(text, "%.3g %s", size, units[unit]);
    char digits[320];
    int count = snprintf(digits, sizeof digits, "%.0f", size);
    for (int i = 0; i < count; i++)
        add_printed(text, i && (count - i) % 3 == 0 ? ",%c" : "%c", digits[i]);
    add(text, " TB");
}
