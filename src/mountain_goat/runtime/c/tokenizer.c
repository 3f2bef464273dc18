/* BPE and WordPiece, as `tokenizers` does them, over what `tokenizer_tables.py` writes.
 * A row is three fields in an int64_t, and rows are sorted. Other numbers in tables are int32_t. */

enum {
    CHARACTER_SETS,   /* Rows: a set, the first character of a run, and whether the set has it. */
    SPLIT_STEPS,      /* The patterns that split a text into words, one after another. */
    CHARACTER_TRAITS, /* Rows: the first character of a run, its kind, its combining class. */
    DECOMPOSITIONS,   /* Rows: a character, an index, a part of what it becomes (0 for nothing). */
    COMPOSITIONS,     /* Rows: two characters, and the one that they make. */
    FOLDINGS,         /* Like DECOMPOSITIONS, to drop case and accents. */
    MERGE_RANKS,      /* Rows: two tokens, and how soon they merge. */
    ADDED_TOKENS,     /* Rows: a node of a trie, a character, and the next node. */
    LETTER_TOKENS,    /* Rows: a character, 0, and SentencePiece's token for it. */
    MADE_TOKENS,      /* The token for each byte (-1 if dropped), then for each merge's rank. */
    SORTED_TOKENS,    /* A count, and the tokens to search for, in order of spelling. */
    SPELLING_STARTS,  /* Of each token; then, but for BYTE_LEVEL, as decoded first and later. */
    SPELLING_BYTES,
};
enum { IS_SPACE = 1, IS_ALONE = 2, IS_DROPPED = 4 };
enum { ITS_TOKEN = 0x110000, ITS_STRIPS, STRIPS_LEFT = 1, STRIPS_RIGHT = 2 };
enum { BYTE_LEVEL, WORD_PIECE, SENTENCE_PIECE };
/* SentencePiece may put its space before any text between added tokens as it normalizes. Or it may
 * put one where there is none yet: before each such text, or only before the first. */
enum { SPACE_MARK = 0x2581, MARKS_ALL = 1, MARKS_EACH, MARKS_FIRST };
enum { FIELD_BITS = 21, FIELD_MASK = (1 << FIELD_BITS) - 1, PLACE_BITS = 40 };

typedef struct {
    int64_t tokens, family, marks, unknown, longest_word;
    int64_t starts[SPELLING_BYTES + 2];
} Lexicon;

typedef struct {
    int64_t *items;
    size_t count, room, opening; /* The first `opening` ids are not the text's own. */
} Ids;

static bool add_id(Ids *ids, int64_t id) {
    if (ids->count == ids->room) {
        int64_t *larger = realloc(ids->items, (2 * ids->room + 64) * sizeof id);
        if (!larger) return false;
        ids->items = larger, ids->room = 2 * ids->room + 64;
    }
    ids->items[ids->count++] = id;
    return true;
}

static const void *table_in(const Lexicon *lexicon, int table) {
    return (const char *)lexicon + lexicon->starts[table];
}

/* The last row that is not beyond these two fields, or -1. */
static int64_t row_up_to(const Lexicon *lexicon, int table, int64_t first, int64_t second) {
    const int64_t *start = table_in(lexicon, table), *low = start;
    for (const int64_t *high = table_in(lexicon, table + 1); low < high;) {
        const int64_t *middle = low + (high - low) / 2;
        if (*middle >> FIELD_BITS <= (first << FIELD_BITS | second)) low = middle + 1;
        else high = middle;
    }
    return low > start ? low[-1] : -1;
}

static int64_t third_field(const Lexicon *lexicon, int table, int64_t first, int64_t second) {
    int64_t row = row_up_to(lexicon, table, first, second);
    return row >> FIELD_BITS == (first << FIELD_BITS | second) ? row & FIELD_MASK : -1;
}

typedef struct { int kind, order; } Traits;

static Traits traits_of(const Lexicon *lexicon, int64_t code) {
    int64_t row = row_up_to(lexicon, CHARACTER_TRAITS, code, FIELD_MASK);
    return (Traits){row >> FIELD_BITS & FIELD_MASK, row & FIELD_MASK};
}

static Bytes token_spelling(const Lexicon *lexicon, int64_t id) {
    const int32_t *starts = table_in(lexicon, SPELLING_STARTS);
    const char *bytes = table_in(lexicon, SPELLING_BYTES);
    return (Bytes){bytes + starts[id], (size_t)(starts[id + 1] - starts[id])};
}

static int64_t token_spelled(const Lexicon *lexicon, const char *bytes, size_t length) {
    const int32_t *sorted = table_in(lexicon, SORTED_TOKENS);
    for (int32_t low = 1, high = sorted[0] + 1, middle; low < high;) {
        Bytes token = token_spelling(lexicon, sorted[middle = (low + high) / 2]);
        int order = memcmp(token.start, bytes, token.length < length ? token.length : length);
        if (!order && token.length == length) return sorted[middle];
        if (order ? order < 0 : token.length < length) low = middle + 1;
        else high = middle;
    }
    return -1;
}

static bool add_replaced(const Lexicon *lexicon, int table, int64_t code, Ids *codes) {
    int64_t index = 0;
    for (int64_t part; (part = third_field(lexicon, table, code, index)) >= 0; index++)
        if (part && !add_id(codes, part)) return false;
    return index || add_id(codes, code);
}

static int compare_marks(const void *left, const void *right) {
    return *(const int64_t *)left < *(const int64_t *)right ? -1 : 1;
}

static bool normalize_text(const Lexicon *lexicon, const int64_t *text, size_t count, Ids *codes) {
    Ids parts = {0};
    bool fits = lexicon->marks != MARKS_ALL || add_id(&parts, SPACE_MARK);
    for (size_t i = 0; fits && i < count; i++) {
        int kind = traits_of(lexicon, text[i]).kind;
        int64_t code = lexicon->family == WORD_PIECE && kind == IS_SPACE ? ' ' : text[i];
        if (kind != IS_DROPPED) fits = add_replaced(lexicon, DECOMPOSITIONS, code, &parts);
    }
    /* Sort each run of marks by class. The place is part of the key, as qsort is not stable. */
    for (size_t start = 0, end = 0; start < parts.count; start = ++end) {
        for (int order; end < parts.count && (order = traits_of(lexicon, parts.items[end]).order);)
            parts.items[end] |= (int64_t)order << 55 | (int64_t)end << FIELD_BITS, end++;
        qsort(parts.items + start, end - start, sizeof *parts.items, compare_marks);
    }
    /* A character joins the last base, unless one left between them has as high a class. */
    for (int64_t i = 0, base = -1, between = -1; fits && i < (int64_t)parts.count; i++) {
        int64_t code = parts.items[i] & FIELD_MASK, order = traits_of(lexicon, code).order;
        bool reaches = base >= 0 && base < (int64_t)codes->count && between < order;
        int64_t whole = reaches ? third_field(lexicon, COMPOSITIONS, codes->items[base], code) : -1;
        if (whole >= 0) {
            codes->items[base] = whole;
            continue;
        }
        if (!order) base = (int64_t)codes->count;
        between = order ? order : -1;
        fits = add_replaced(lexicon, FOLDINGS, code, codes);
    }
    free(parts.items);
    return fits;
}

/* See `split_patterns.py`. A SPLIT opens a pattern: its operand is the distance to the next, and
 * `least` says whether the text between matches is kept. */
enum { SPLIT, MATCHED, FORK, JUMP, AVOID, REPEAT };
typedef struct { int32_t action, operand, least, most; } SplitStep;

static bool is_in_set(const Lexicon *lexicon, int64_t set, int64_t code) {
    int64_t row = row_up_to(lexicon, CHARACTER_SETS, set, code);
    return row >> 2 * FIELD_BITS == set && row & 1;
}

/* Where the match that starts at `at` ends, or NULL. It is greedy, and backtracks. */
static const int64_t *match_end(const Lexicon *lexicon, const SplitStep *step, const int64_t *at,
                                const int64_t *end) {
    if (step->action == MATCHED) return at;
    if (step->action == AVOID)
        return at < end && is_in_set(lexicon, step->operand, *at) ? NULL
                                                                  : match_end(lexicon, step + 1, at, end);
    const int64_t *found = step->action == FORK ? match_end(lexicon, step + 1, at, end) : NULL;
    if (step->action != REPEAT) return found ? found : match_end(lexicon, step + step->operand, at, end);
    int64_t count = 0;
    while (count < step->most && at + count < end && is_in_set(lexicon, step->operand, at[count]))
        count++;
    for (; !found && count >= step->least; count--)
        found = match_end(lexicon, step + 1, at + count, end);
    return found;
}

/* Set the rank of the merge at `place` in a tournament tree, whose root is the next to apply. */
static void offer_merge(int64_t *tree, int64_t leaves, int64_t place, int64_t rank) {
    tree[leaves + place] = rank < 0 ? INT64_MAX : rank << PLACE_BITS | place;
    for (int64_t i = (leaves + place) / 2; i; i /= 2)
        tree[i] = tree[2 * i] < tree[2 * i + 1] ? tree[2 * i] : tree[2 * i + 1];
}

static bool add_byte_pairs(const Lexicon *lexicon, const Text *word, Ids *ids) {
    int64_t whole = token_spelled(lexicon, word->start, word->length), count = 0;
    if (whole >= 0) return add_id(ids, whole);
    const int32_t *made = table_in(lexicon, MADE_TOKENS);
    /* A linked list of tokens, between two that merge with nothing. */
    size_t room = word->length + 2;
    int64_t *tokens = calloc(5 * room, sizeof *tokens);
    if (!tokens) return false;
    int64_t *before = tokens + room, *after = before + room, *tree = after + room;
    for (const char *cursor = word->start, *end = cursor + word->length, *byte; cursor < end;) {
        byte = cursor;
        int64_t letter = third_field(lexicon, LETTER_TOKENS, next_character(&cursor, end), 0);
        if (letter >= 0) tokens[++count] = letter;
        for (; letter < 0 && byte < cursor; byte++)
            if (made[(uint8_t)*byte] >= 0) tokens[++count] = made[(uint8_t)*byte];
    }
    tokens[0] = tokens[++count] = FIELD_MASK;
    for (int64_t i = 0; i < count; i++) {
        before[i + 1] = i, after[i] = i + 1;
        offer_merge(tree, count, i, third_field(lexicon, MERGE_RANKS, tokens[i], tokens[i + 1]));
    }
    while (tree[1] != INT64_MAX) {
        int64_t place = tree[1] & ((INT64_C(1) << PLACE_BITS) - 1);
        tokens[place] = made[256 + (tree[1] >> PLACE_BITS)];
        offer_merge(tree, count, after[place], -1);
        after[place] = after[after[place]], before[after[place]] = place;
        for (int64_t i = before[place]; i <= place; i = after[i]) {
            int64_t rank = third_field(lexicon, MERGE_RANKS, tokens[i], tokens[after[i]]);
            offer_merge(tree, count, i, rank);
        }
    }
    bool fits = true;
    for (int64_t i = after[0]; fits && i < count; i = after[i]) fits = add_id(ids, tokens[i]);
    free(tokens);
    return fits;
}

/* `word` starts with "##", which moves along to stand before each piece after the first. */
static bool add_word_pieces(const Lexicon *lexicon, Text *word, Ids *ids) {
    int64_t id;
    for (size_t before = ids->count, start = 2, end; start < word->length; start = end) {
        size_t from = start == 2 ? start : start - 2;
        memcpy(word->start + start - 2, "##", 2);
        for (end = word->length; (id = token_spelled(lexicon, word->start + from, end - from)) < 0;)
            if (--end == start) return ids->count = before, add_id(ids, lexicon->unknown);
        if (!add_id(ids, id)) return false;
    }
    return true;
}

static void add_utf8(Text *text, int64_t code) {
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    add_repeated(text, (char)("\0\xC0\xE0\xF0"[more] | code >> 6 * more), 1);
    while (more--) add_repeated(text, (char)(0x80 | (code >> 6 * more & 0x3F)), 1);
}

/* SentencePiece merges across spaces, so the whole text is one word. */
static bool add_sentence(const Lexicon *lexicon, const int64_t *codes, size_t count, Ids *ids) {
    Text word = {0};
    bool is_first = ids->count == ids->opening;
    bool marks = lexicon->marks == MARKS_EACH || (lexicon->marks == MARKS_FIRST && is_first);
    if (marks && codes[0] != ' ' && codes[0] != SPACE_MARK) add_utf8(&word, SPACE_MARK);
    for (size_t i = 0; i < count; i++) add_utf8(&word, codes[i] == ' ' ? SPACE_MARK : codes[i]);
    bool fits = !word.exhausted && add_byte_pairs(lexicon, &word, ids);
    free(word.start);
    return fits;
}

/* Split a text at the matches of this pattern, and each piece at those of the next. */
static bool add_split(const Lexicon *lexicon, const SplitStep *split, const int64_t *start,
                      const int64_t *end, Ids *ids) {
    if (start == end) return true;
    if (split == table_in(lexicon, SPLIT_STEPS + 1)) {
        Text word = {0};
        while (start < end) add_utf8(&word, *start++);
        bool fits = !word.exhausted && add_byte_pairs(lexicon, &word, ids);
        free(word.start);
        return fits;
    }
    const SplitStep *next = split + split->operand;
    for (const int64_t *at = start, *found; at < end; at = found ? (start = found) : at + 1) {
        if (!(found = match_end(lexicon, split + 1, at, end))) continue;
        if (split->least && !add_split(lexicon, next, start, at, ids)) return false;
        if (!add_split(lexicon, next, at, found, ids)) return false;
    }
    return !split->least || add_split(lexicon, next, start, end, ids);
}

static bool add_words(const Lexicon *lexicon, const int64_t *codes, size_t count, Ids *ids) {
    if (lexicon->family == SENTENCE_PIECE) return add_sentence(lexicon, codes, count, ids);
    if (lexicon->family == BYTE_LEVEL)
        return add_split(lexicon, table_in(lexicon, SPLIT_STEPS), codes, codes + count, ids);
    Text word = {0};
    bool fits = true;
    for (size_t start = 0, end; fits && start < count; start = end) {
        int kind = traits_of(lexicon, codes[start]).kind, breaks = IS_ALONE | IS_SPACE;
        for (end = start + 1; !(kind & breaks) && end < count; end++)
            if (traits_of(lexicon, codes[end]).kind & breaks) break;
        if (kind == IS_SPACE) continue;
        clear(&word);
        add(&word, "##");
        for (size_t i = start; i < end; i++) add_utf8(&word, codes[i]);
        if (word.exhausted) fits = false;
        else if (end - start > (size_t)lexicon->longest_word) fits = add_id(ids, lexicon->unknown);
        else fits = add_word_pieces(lexicon, &word, ids);
    }
    free(word.start);
    return fits;
}

typedef struct { size_t length; int64_t id, strips; } Added;

/* The longest added token that the text starts with, in the trie whose root is `node`. */
static Added added_token_at(const Lexicon *lexicon, int64_t node, const int64_t *codes,
                            size_t count) {
    Added found = {0};
    for (size_t i = 0; i < count; i++) {
        if ((node = third_field(lexicon, ADDED_TOKENS, node, codes[i])) < 0) break;
        int64_t id = third_field(lexicon, ADDED_TOKENS, node, ITS_TOKEN);
        if (id < 0) continue;
        found = (Added){i + 1, id, third_field(lexicon, ADDED_TOKENS, node, ITS_STRIPS)};
    }
    return found;
}

static bool add_stretch(const Lexicon *, bool, const int64_t *, size_t, Ids *);

/* Split at added tokens. Some are matched in the raw text, and the rest after normalising it. */
static bool add_text(const Lexicon *lexicon, bool normal, const int64_t *codes, size_t count,
                     Ids *ids) {
    size_t done = 0;
    for (size_t place = 0; place < count;) {
        Added token = added_token_at(lexicon, normal, codes + place, count - place);
        size_t start = place;
        place += token.length ? token.length : 1;
        if (!token.length) continue;
        while (token.strips & STRIPS_LEFT && start > done && is_white(codes[start - 1])) start--;
        if (start > done && !add_stretch(lexicon, normal, codes + done, start - done, ids))
            return false;
        if (!add_id(ids, token.id)) return false;
        done = place;
        while (token.strips & STRIPS_RIGHT && done < count && is_white(codes[done])) done++;
    }
    return done == count || add_stretch(lexicon, normal, codes + done, count - done, ids);
}

/* Tokenise the text between two added tokens. */
static bool add_stretch(const Lexicon *lexicon, bool normal, const int64_t *codes, size_t count,
                        Ids *ids) {
    if (normal) return add_words(lexicon, codes, count, ids);
    Ids made = {0};
    bool fits = normalize_text(lexicon, codes, count, &made) &&
                add_text(lexicon, true, made.items, made.count, ids);
    free(made.items);
    return fits;
}

/* Whether a special token has `lstrip` or `rstrip`. These flags have a trie node of their own. */
static bool special_strips(const Lexicon *lexicon, int64_t id, int side) {
    int64_t strips = id < 0 ? -1 : third_field(lexicon, ADDED_TOKENS, FIELD_MASK, id);
    return strips >= 0 && strips & side;
}

/* Append the ids of ordinary text. `next` is the special token after it, or -1. */
static bool encode_plain(const char *tables, Bytes text, int64_t next, Ids *ids) {
    const Lexicon *lexicon = (const void *)tables;
    if (!text.length) return true;
    Ids codes = {0};
    bool fits = true;
    for (const char *cursor = text.start, *end = cursor + text.length; fits && cursor < end;) {
        const char *start = cursor;
        unsigned code = next_character(&cursor, end);
        if (is_stray_byte(code)) /* One U+FFFD stands for all that began a character. */
            for (size_t n = 2; code = 0xFFFD, cursor < end && unfinished_bytes(start, n) == n; n++)
                cursor++;
        fits = add_id(&codes, code);
    }
    size_t start = 0, end = codes.count;
    int64_t last = ids->count > ids->opening ? ids->items[ids->count - 1] : -1;
    if (special_strips(lexicon, last, STRIPS_RIGHT))
        while (start < end && is_white(codes.items[start])) start++;
    if (special_strips(lexicon, next, STRIPS_LEFT))
        while (start < end && is_white(codes.items[end - 1])) end--;
    fits = fits && add_text(lexicon, false, codes.items + start, end - start, ids);
    free(codes.items);
    return fits;
}

/* Decode a whole text or, if it `continues`, a piece, which keeps its leading space. */
static void decode_ids(const char *tables, const int64_t *ids, size_t count, bool continues,
                       Text *out) {
    const Lexicon *lexicon = (const void *)tables;
    int64_t later = lexicon->family == BYTE_LEVEL ? 0 : 2;
    for (int64_t form = continues ? later : later / 2; count--; ids++) {
        if (*ids < 0 || *ids >= lexicon->tokens || !token_spelling(lexicon, *ids).length) continue;
        Bytes spelling = token_spelling(lexicon, form * lexicon->tokens + *ids);
        add_bytes(out, spelling.start, spelling.length);
        form = later;
    }
}
