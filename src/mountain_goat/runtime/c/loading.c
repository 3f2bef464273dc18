/* Filling a request's tensors from a file, in any format. */

typedef enum { NPY, CSV, TSV, TXT, NPZ, SAFETENSORS, SHARDS, GGUF, WAV, FORMATS } FileFormat;

static const char *const SUFFIXES[] = {
    ".npy", ".csv", ".tsv", ".txt", ".npz", ".safetensors", ".safetensors.index.json", ".gguf",
    ".wav"};

static bool holds_trees(FileFormat format) { return format >= NPZ; }

static bool is_table(FileFormat format) { return format >= CSV && format <= TXT; }

static bool names_a_tree(const Request *request) {
    return request->tensors.count != 1 || *request->tensors.items[0].name;
}

static bool format_of(const char *path, bool is_tree, FileFormat *format, Text *why) {
    static const char *const pickles[] = {".pt", ".pth", ".pkl", ".pickle", ".ckpt"};
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *suffix = strrchr(name + strspn(name, "."), '.');
    const char *known = "the formats are .npy, .csv, .tsv, .txt, .npz, .safetensors, "
                        ".safetensors.index.json, .gguf, .wav, .flac, .mp3, .ogg, .png, .jpg, .jpeg";
    const char *index = strcasestr(name, SUFFIXES[SHARDS]);
    if (index && !strcasecmp(index, SUFFIXES[SHARDS])) suffix = index;
    if (!suffix) return say(why, "the name has no suffix; $s", known);
    for (size_t i = 0; i < COUNT(pickles); i++)
        if (!strcasecmp(suffix, pickles[i]))
            return say(why, "a $s file is a pickle, which is never read; use .safetensors",
                       pickles[i]);
    for (*format = 0; *format < FORMATS; ++*format)
        if (!strcasecmp(suffix, SUFFIXES[*format]))
            return !is_tree || holds_trees(*format) ||
                   say(why, "a $s file holds one tensor; for a tree use .safetensors or .npz",
                       SUFFIXES[*format]);
    if (!strcasecmp(suffix, ".png") || !strcasecmp(suffix, ".jpg") || !strcasecmp(suffix, ".jpeg"))
        return say(why, "a built program cannot read pictures");
    static const char *const sounds[] = {".flac", ".mp3", ".ogg", ".opus", ".aiff", ".aif", ".caf"};
    for (size_t i = 0; i < COUNT(sounds); i++)
        if (!strcasecmp(suffix, sounds[i]))
            return say(why, "a built program cannot read compressed sound; convert it to .wav");
    return say(why, "the suffix $q is unknown; $s", suffix, known);
}

static bool require_native(FileFormat format, Text *why) {
    return format == NPY || format == SAFETENSORS || format >= GGUF ||
           say(why, "a built program cannot use $s files while it runs; use .npy or .safetensors",
               SUFFIXES[format]);
}

/* Natural order, with `h.2` before `h.10`. */
static int by_name(const void *a, const void *b) {
    return strverscmp(((const Stored *)a)->name, ((const Stored *)b)->name);
}

static const Stored *stored_as(const Catalogue *catalogue, const char *name) {
    Stored key = {.name = name};
    if (!catalogue->count) return NULL;
    return bsearch(&key, catalogue->tensors, catalogue->count, sizeof key, by_name);
}

static void add_listing(Text *why, const Catalogue *catalogue, const char *if_none) {
    enum { SHOWN = 6 };
    for (size_t i = 0; i < catalogue->count && i < SHOWN; i++)
        say(why, "$s$q", i ? ", " : "", catalogue->tensors[i].name);
    add(why, catalogue->count > SHOWN ? ", ..." : catalogue->count ? "" : if_none);
}

static const char *closest_name(const Catalogue *catalogue, const Request *request, const char *name) {
    Guess guess = {0};
    for (size_t i = 0; i < catalogue->count; i++) {
        /* A name that the program also asks for is spoken for, however alike it looks. */
        const char *other = catalogue->tensors[i].name;
        bool is_spare = true;
        for (size_t j = 0; j < request->tensors.count; j++)
            is_spare &= strcmp(other, request->tensors.items[j].name) != 0;
        if (!is_spare) continue;
        const char *tail =
            strlen(other) > strlen(name) ? other + strlen(other) - strlen(name) : NULL;
        if (tail && tail[-1] == '.' && !strcmp(tail, name)) return other;
        consider(&guess, other, name);
    }
    return guess.name;
}

static bool say_missing(const Catalogue *catalogue, const Request *request, const char *name,
                        Text *why) {
    if (catalogue->count == 1 && !*catalogue->tensors[0].name)
        return say(why, "it holds one unnamed tensor, not a tree with $q", name);
    if (!*name) {
        add(why, "it holds a tree (");
        add_listing(why, catalogue, "empty");
        return say(why, "), but the program expects one tensor");
    }
    const char *guess = closest_name(catalogue, request, name);
    if (guess) return say(why, "it has no tensor $q; did you mean $q?", name, guess);
    say(why, "it has no tensor $q; it holds ", name);
    add_listing(why, catalogue, "none");
    return false;
}

static bool has_shape(const Shape *found, const Shape *wanted, FileFormat format) {
    /* A CSV file records no rank: a single row or column is also a vector, and a cell a scalar. */
    if (is_table(format) && wanted->rank < 2 && (found->sizes[0] == 1 || found->sizes[1] == 1))
        return elements_from(found, 0) == elements_from(wanted, 0);
    return found->rank == wanted->rank &&
           !memcmp(found->sizes, wanted->sizes, found->rank * sizeof(int64_t));
}

static bool check_fit(const Stored *stored, const Tensor *target, FileFormat format, Text *why) {
    /* A kind may fill a target of its own kind or of a later one. */
    static const char *const kinds[] = {"bools", "ints", "reals"};
    int found = stored->encoding == BOOLEAN ? 0 : stored->encoding <= UNSIGNED ? 1 : 2;
    int expected = target->element == BOOL ? 0 : target->element == INT64 ? 1 : 2;
    Shape shape = shape_in_elements(target);
    if (target->element >= F16 && !is_stored_as(stored, target->element))
        return say(why, "$t is not $s in the file, as it was when the program was compiled",
                   stored->name, ELEMENTS[target->element].name);
    if (target->element < F16 && stored->encoding == BLOCKS)
        return say(why, "$t is $s, which a built program reads only where it took the shapes from "
                        "such a file", stored->name, ELEMENTS[stored->blocks].name);
    if (stored->encoding == UNSUPPORTED && format == GGUF)
        return say(why, "$t has an unsupported GGUF type", stored->name);
    if (stored->encoding == UNSUPPORTED)
        return say(why, "$t has the unsupported type $s; save it with 8 bits or more", stored->name,
                   stored->type);
    if (!has_shape(&stored->shape, &shape, format)) {
        say(why, "$t has shape ", stored->name);
        add_shape(why, &stored->shape);
        add(why, " in the file, but the program expects ");
        add_shape(why, &shape);
        return false;
    }
    return found <= expected || say(why, "$t holds $s in the file, but the program expects $s",
                                    stored->name, kinds[found], kinds[expected]);
}

/* Refuse a file whose tuple is longer than the program's, such as a model with more layers. The
 * message replaces all of `why`. */
static bool check_ends(const Catalogue *catalogue, const Request *request, const char *path,
                       Text *why) {
    for (size_t i = 0; i < catalogue->count; i++) {
        for (size_t j = 0; j < request->beyond.count; j++) {
            const char *name = catalogue->tensors[i].name;
            Bytes item = request->beyond.items[j];
            if (strncmp(name, item.start, item.length)) continue;
            if (name[item.length] && name[item.length] != '.') continue;
            clear(why);
            return say(why, "$s holds $q, past the end of the tuple it is read into", path,
                       item.start);
        }
    }
    return true;
}

/* Names, shapes and kinds are all checked before the first tensor is touched. */
static bool fill_all(const File *file, const Catalogue *catalogue, FileFormat format,
                     const int64_t *frame, const Request *request, Text *why) {
    for (int checked = false; checked <= true; checked++) {
        for (size_t i = 0; i < request->tensors.count; i++) {
            Named named = request->tensors.items[i];
            Tensor target = tensor_at(frame, &request->operands.items[named.operand]);
            const Stored *stored = stored_as(catalogue, named.name);
            if (!stored) return say_missing(catalogue, request, named.name, why);
            const Stored *indexed = is_table(format) ? stored_as(catalogue, "indexed") : NULL;
            Stored whole;
            if (indexed && has_shape(&indexed->shape, &target.shape, format))
                whole = *indexed, whole.name = "", stored = &whole;
            if (checked ? !fill(&target, stored->part ? stored->part : file, stored, why)
                        : !check_fit(stored, &target, format, why))
                return false;
        }
    }
    return true;
}

static bool load_tensors(const Program *program, const char *path, const int64_t *frame,
                         const Request *request, Text *why) {
    FileFormat format = NPY;
    File file = {0};
    const Embedded *embedded = embedded_as(program, path);
    bool is_repacked = embedded && embedded->is_repacked;
    bool is_tree = !is_repacked && request->tensors.count && names_a_tree(request);
    if (!format_of(path, is_tree, &format, why)) return false;
    if (!is_repacked && !require_native(format, why)) return false;
    if (!open_file(program, path, &file, why)) return false;
    Catalogue catalogue = {0};
    GgufPart *parts = NULL;
    bool done = is_repacked      ? safetensors_catalogue(&file, &catalogue, why)
                : format == NPY  ? npy_catalogue(&file, &catalogue, why)
                : format == WAV  ? wav_catalogue(&file, &catalogue, why)
                : format == GGUF ? gguf_whole(program, path, &file, &catalogue, &parts, why)
                                 : safetensors_catalogue(&file, &catalogue, why);
    if (done && catalogue.count) qsort(catalogue.tensors, catalogue.count, sizeof(Stored), by_name);
    for (size_t i = 1; done && format == GGUF && i < catalogue.count; i++)
        done = by_name(&catalogue.tensors[i - 1], &catalogue.tensors[i]) ||
               say_damaged(why, "two tensors have one name");
    done = done && check_ends(&catalogue, request, path, why) &&
           fill_all(&file, &catalogue, format, frame, request, why) &&
           require_unchanged(&file, why);
    free(catalogue.header);
    free(catalogue.tensors);
    close_file(&file);
    return gguf_close_parts(parts, done, why);
}

static bool load_bytes(const Program *program, const char *path, const Tensor *target, Text *why) {
    File file = {0};
    if (!open_file(program, path, &file, why)) return false;
    Stored stored = {.name = "", .encoding = UNSIGNED, .width = 1, .shape = target->shape};
    int64_t expected = target->shape.sizes[0];
    bool done = file.size == expected
                    ? fill(target, &file, &stored, why) && require_unchanged(&file, why)
                    : say(why, "it has $d bytes, but the program expects $d", file.size, expected);
    close_file(&file);
    return done;
}
