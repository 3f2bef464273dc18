/* Calling a compiled function, and serving its requests: output, files and params. */

#include "terminal.c"

/* One call of a compiled function. `host` gets only the frame, and finds this by `offsetof`. */
typedef struct Call {
    Session *session;
    const Function *function;
    bool (*serve)(struct Call *call, const Request *request);
    CleanedFolders cleaned;
    Text typed; /* The lines that a terminal can recall. */
    volatile sig_atomic_t *ctrl_c; /* What the next Ctrl-C does. Null in a library. */
    int64_t frame[];
} Call;

/* One of a function's buffers. A resident one is already where the function runs. */
typedef struct {
    enum { GIVEN, TAKEN, RESIDENT } role;
    void *data;
    size_t bytes;
} Passed;

enum { CTRL_C_STOPS, CTRL_C_IS_AWAITED, CTRL_C_HAS_COME };

static bool poll_ctrl_c(const Call *call, int next) {
    return call->ctrl_c &&
           __atomic_exchange_n(call->ctrl_c, next, __ATOMIC_SEQ_CST) == CTRL_C_HAS_COME;
}

/* `request` may be null for a template that has no operands. */
static bool fill_in(Session *session, Text *text, Template template, const int64_t *frame,
                    const Request *request) {
    clear(text);
    for (size_t i = 0; i < template.count; i++) {
        const Piece *piece = &template.items[i];
        void (*put)(Text *, const char *, size_t) = piece->escaped ? add_ascii_escaped : add_bytes;
        if (piece->kind == LITERAL) {
            add_bytes(text, piece->literal.start, piece->literal.length);
        } else if (piece->kind == SETTING) {
            const char *value = session->settings[piece->index].text;
            put(text, value, strlen(value));
        } else if (piece->kind == RAW || piece->kind == DECODED) {
            Tensor ids = tensor_at(frame, &request->operands.items[piece->index]);
            Text raw = {0};
            size_t count = (size_t)elements_from(&ids.shape, 0);
            if (piece->kind == DECODED)
                decode_ids(piece->tokenizer, ids.data, count, !ids.shape.rank, &raw);
            for (size_t j = 0; piece->kind == RAW && j < count; j++)
                add_repeated(&raw, (char)((const int64_t *)ids.data)[j], 1);
            put(text, string_of(&raw), raw.length);
            text->exhausted |= raw.exhausted;
            free(raw.start);
        } else {
            Tensor tensor = tensor_at(frame, &request->operands.items[piece->index]);
            add_tensor(text, &tensor, piece);
        }
    }
    return !text->exhausted || out_of_memory(session);
}

static int64_t length_in(const File *file, const Symbol *symbol, Text *why) {
    if (symbol->source == FILE_LENGTH) return file->size;
    if (symbol->source == LINES_LENGTH) return count_lines(file);
    Stored samples;
    int64_t rate;
    if (!wav_samples(file, &samples, &rate, why)) return 0;
    return symbol->source == RATE_LENGTH ? rate : samples.shape.sizes[symbol->source - FRAMES_LENGTH];
}

static bool check_choices(Session *session) {
    for (size_t i = 0; i < session->program->choices.count; i++) {
        const Choice *choice = &session->program->choices.items[i];
        if (!fill_in(session, &session->text, choice->fingerprint.path, NULL, NULL)) return false;
        const char *path = string_of(&session->text);
        if (!is_same_choice(session, choice, path)) return refuse_choice(session, choice, path);
    }
    return true;
}

/* Find the sizes that params and files fix. */
static bool find_symbols(Session *session) {
    const Program *program = session->program;
    if (!check_choices(session)) return false;
    for (size_t i = 0; i < program->symbols.count; i++) {
        const Symbol *symbol = &program->symbols.items[i];
        int64_t *value = &session->symbols[i];
        File file = {0};
        if (!fill_in(session, &session->text, symbol->text, NULL, NULL)) return false;
        switch (symbol->source) {
        case PARAM_VALUE: *value = session->settings[symbol->option].whole; break;
        case PARAM_GIVEN: *value = session->settings[symbol->option].known; break;
        case TEXT_LENGTH: *value = (int64_t)session->text.length; break;
        case PROCESS_LENGTH: *value = session->process; break;
        case PROCESSES_LENGTH: *value = session->processes; break;
        case ARGUMENT: break;
        default:
            /* A file that cannot be read is reported if and when the program reads it. */
            *value = 0;
            if (!open_file(program, string_of(&session->text), &file, &session->other)) break;
            *value = length_in(&file, symbol, &session->other);
            close_file(&file);
        }
    }
    return true;
}

static bool fail_at(Session *session, mg_status status, const Request *request, const Text *cause) {
    Text *message = failure(session, status);
    add_bytes(message, request->before.start, request->before.length);
    add_bytes(message, cause->start, cause->length);
    add_bytes(message, request->after.start, request->after.length);
    return false;
}

static bool print(Session *session, const Text *text) {
    if (fwrite(string_of(text), 1, text->length, stdout) == text->length && !fflush(stdout))
        return true;
    session->output_error = errno;
    return say(failure(session, MG_IO_ERROR), "cannot write the output: $s", strerror(errno));
}

static bool print_unfinished(Session *session) {
    Text *line = &session->other, *rest = &session->unfinished;
    if (!rest->length) return true;
    clear(line);
    add(line, "\"");
    add_escaped(line, rest->start, rest->length);
    add(line, "\"\n");
    clear(rest);
    return line->exhausted ? out_of_memory(session) : print(session, line);
}

/* Print a line of JSON, holding back the partial character that may end a `write`. Only a `write`
 * has a template that ends in an interpolation. */
static bool print_json(Session *session, const Request *request) {
    Text *text = &session->text, *line = &session->other, *rest = &session->unfinished;
    bool is_string = text->start[0] == '"';
    if (!is_string && !print_unfinished(session)) return false;
    clear(line);
    if (is_string) {
        size_t pieces = request->text.count;
        bool continues = pieces && request->text.items[pieces - 1].kind != LITERAL;
        add_bytes(rest, text->start + 1, text->length - strlen("\"\"\n"));
        size_t held = continues ? unfinished_bytes(rest->start, rest->length) : 0;
        add(line, "\"");
        add_half_escaped(line, rest->start, rest->length - held, false);
        add(line, "\"\n");
        if (held) memmove(rest->start, rest->start + rest->length - held, held);
        rest->length = held;
    } else {
        add_half_escaped(line, text->start, text->length, false);
    }
    return line->exhausted || rest->exhausted ? out_of_memory(session) : print(session, line);
}

static Tensor from_end(const int64_t *frame, const Request *request, size_t place) {
    return tensor_at(frame, &request->operands.items[request->operands.count - place]);
}

static bool read_prompted(Call *call, Tensor bytes, Text *line, int64_t *length, Text *why) {
    Text *prompt = &call->session->text;
    for (int64_t i = 0; i < bytes.shape.sizes[0]; i++)
        add_repeated(prompt, (char)(bytes.element == UINT8 ? ((const uint8_t *)bytes.data)[i]
                                                           : ((const int64_t *)bytes.data)[i]), 1);
    return read_typed(string_of(prompt), &call->typed, line, length, why);
}

/* A null path is standard input. */
static bool read_line(Call *call, const Request *request, const char *path, Text *why) {
    int64_t offset = *(int64_t *)from_end(call->frame, request, 4).data;
    File file = {0};
    if (path && !open_file(call->session->program, path, &file, why)) return false;
    Text line = {0};
    int64_t length = -1;
    bool done = !path && request->operands.count > 4 && isatty(0)
                    ? read_prompted(call, from_end(call->frame, request, 5), &line, &length, why)
                    : next_line(path ? &file : NULL, &offset, &line, &length, why);
    Tensor room = from_end(call->frame, request, 3);
    for (int64_t i = 0; done && i < length; i++)
        store_whole(&room, i, (unsigned char)line.start[i]);
    *(int64_t *)from_end(call->frame, request, 2).data = length;
    *(int64_t *)from_end(call->frame, request, 1).data = offset;
    if (path) close_file(&file);
    free(line.start);
    return done;
}

static bool encode(Session *session, const int64_t *frame, const Request *request, Template text) {
    Text *plain = &session->text, *part = &session->other;
    Ids ids = {.opening = request->opening};
    bool fits = true;
    for (size_t i = 0; fits && i <= text.count; i++) {
        if (i == text.count || text.items[i].kind == TOKEN) {
            int64_t next = i < text.count - request->closing ? (int64_t)text.items[i].index : -1;
            Bytes bytes = {plain->start, plain->length};
            fits = !plain->exhausted && encode_plain(request->tokenizer, bytes, next, &ids) &&
                   (i == text.count || add_id(&ids, (int64_t)text.items[i].index));
            clear(plain);
        } else {
            fits = fill_in(session, part, (Template){1, &text.items[i]}, frame, request);
            Bytes bytes = {string_of(part), part->length};
            if (request->trims && text.items[i].kind != LITERAL) bytes = trimmed(bytes);
            add_bytes(plain, bytes.start, bytes.length);
        }
    }
    Tensor room = from_end(frame, request, 2);
    size_t kept = ids.count < (size_t)room.shape.sizes[0] ? ids.count : (size_t)room.shape.sizes[0];
    size_t head = kept > request->closing ? kept - request->closing : 0;
    for (size_t i = 0; fits && i < kept; i++)
        store_whole(&room, (int64_t)i,
                    ids.items[i < head ? i : ids.count - request->closing + i - head]);
    *(int64_t *)from_end(frame, request, 1).data = (int64_t)ids.count;
    free(ids.items);
    return fits || out_of_memory(session);
}

static bool encode_chat(Session *session, const int64_t *frame, const Request *request) {
    const ChatPieces *chat = request->chats[*(const bool *)from_end(frame, request, 3).data];
    Text bytes = {0}, pieces = {0}, *why = &session->other;
    clear(why);
    bool done = frame_messages(chat, from_end(frame, request, 4), &bytes, &pieces, why);
    Template text = {pieces.length / sizeof(Piece), (const Piece *)pieces.start};
    done = !done                                 ? fail_at(session, MG_CHECK_FAILED, request, why)
           : bytes.exhausted || pieces.exhausted ? out_of_memory(session)
                                                 : encode(session, frame, request, text);
    free(bytes.start), free(pieces.start);
    return done;
}

static bool use_file(Call *call, const Request *request, const Tensor *last) {
    Session *session = call->session;
    const int64_t *frame = call->frame;
    const char *path = string_of(&session->text);
    Text *why = &session->other, content = {0};
    bool writes = request->action == SAVE || request->action == WRITE_FILE;
    if (!fill_in(session, &content, request->other, frame, request))
        return free(content.start), false;
    clear(why);
    add(why, writes ? "cannot write " : "cannot read ");
    add_quoted(why, path, session->text.length);
    add(why, ": ");
    bool done = strlen(path) < session->text.length ? say(why, "a path cannot hold a NUL character")
                : writes ? save(path, frame, request, &content, &call->cleaned, why)
                : request->action == READ_LINE ? read_line(call, request, path, why)
                : request->action == LOAD
                    ? load_tensors(session->program, path, frame, request, why)
                    : load_bytes(session->program, path, last, why);
    free(content.start);
    return done || fail_at(session, MG_IO_ERROR, request, why);
}

static bool serve(Call *call, const Request *request) {
    Session *session = call->session;
    const int64_t *frame = call->frame;
    char room[PATH_MAX + 1];
    Text *text = &session->text, *other = &session->other;
    int action = request->action;
    if ((action == PRINT || action == PRINT_ERROR) && session->process) return true;
    bool as_json = action == PRINT && session->as_json;
    if (!fill_in(session, text, as_json ? request->other : request->text, frame, request))
        return false;
    const char *string = string_of(text);
    bool writes = action == SAVE || action == WRITE_FILE;
    if (writes && session->processes > 1 && !(session->process && request->is_own)) {
        if (!is_listed(&session->shared_files, string))
            add_bytes(&session->shared_files, string, strlen(string) + 1);
        if (session->process) return true;
    }
    const Setting *setting = &session->settings[request->option];
    size_t count = request->operands.count;
    Tensor last = count ? tensor_at(frame, &request->operands.items[count - 1]) : (Tensor){0};
    switch (request->action) {
    case PRINT: return as_json ? print_json(session, request) : print(session, text);
    case CHECK: return fail_at(session, MG_CHECK_FAILED, request, text);
    case SAVE:
    case WRITE_FILE:
    case LOAD:
    case READ_LINE:
    case READ_BYTES: return use_file(call, request, &last);
    case INTERRUPTED: store_whole(&last, 0, poll_ctrl_c(call, CTRL_C_IS_AWAITED)); break;
    case READ_INPUT:
        poll_ctrl_c(call, CTRL_C_STOPS);
        clear(other);
        add(other, "cannot read 'standard input': ");
        return read_line(call, request, NULL, other) ||
               fail_at(session, MG_IO_ERROR, request, other);
    case COMBINE:
        return session->combine(frame, request) || fail_at(session, MG_CHECK_FAILED, request, text);
    case ENCODE: return encode(session, frame, request, request->other);
    case ENCODE_CHAT: return encode_chat(session, frame, request);
    case PRINT_ERROR: fwrite(string, 1, text->length, stderr); break;
    case CLOCK: store_real(&last, 0, seconds() - session->started); break;
    case IS_TERMINAL: store_whole(&last, 0, isatty(request->stream)); break;
    case TEXT_BYTES: {
        Tensor room = tensor_at(frame, &request->operands.items[request->operands.count - 2]);
        for (int64_t i = 0; i < (int64_t)text->length && i < room.shape.sizes[0]; i++)
            store_whole(&room, i, (unsigned char)string[i]);
        store_whole(&last, 0, (int64_t)text->length);
        break;
    }
    case READ_PARAM:
        if (last.element == BOOL)
            store_whole(&last, 0, setting->whole);
        else
            store_real(&last, 0, setting->real);
        break;
    case IS_EMBEDDED: store_whole(&last, 0, embedded_as(session->program, string) != NULL); break;
    case EXISTS:
        store_whole(&last, 0, strlen(string) == text->length &&
                                  (embedded_as(session->program, string) ||
                                   !access(expanded(string, room), F_OK)));
        break;
    case SAME_TEXT:
        if (!fill_in(session, other, request->other, frame, request)) return false;
        store_whole(&last, 0, text->length == other->length &&
                                  !memcmp(string, string_of(other), text->length));
        break;
    }
    return true;
}

static bool answer(Call *call, const Request *request) {
    locale_t callers = uselocale(call->session->locale);
    bool served = call->serve(call, request);
    return uselocale(callers), served;
}

static Call *call_of(int64_t *frame) { return (Call *)((char *)frame - offsetof(Call, frame)); }

static bool is_interrupted(const Session *session) {
    return session->interrupted && *session->interrupted;
}

static int64_t host(int64_t *frame) {
    Call *call = call_of(frame);
    int64_t number = frame[SLOT_REQUEST];
    if (is_interrupted(call->session)) return !DONE;
    return number == POLL || answer(call, &call->function->requests.items[number]) ? DONE : !DONE;
}

static size_t call_bytes(const Function *function) {
    return sizeof(Call) + function->slots * sizeof(int64_t);
}

/* Gives the size of the arena that the function needs, or -1 if that is absurd. */
static int64_t begin_call(Call *call, Session *session, const Function *function) {
    memset(call, 0, call_bytes(function));
    call->session = session;
    call->function = function;
    call->serve = serve;
    call->frame[SLOT_IMAGE] = (intptr_t)function->image;
    call->frame[SLOT_HOST] = (intptr_t)host;
    call->frame[SLOT_POOL] = (intptr_t)session->pool.start;
    call->frame[SLOT_THREADS] = session->threads;
    for (size_t i = 0; i < function->symbols.count; i++) {
        SymbolSlot pair = function->symbols.items[i];
        call->frame[pair.slot] = session->symbols[pair.symbol];
    }
    return function->prepare(call->frame);
}

static bool walk(Call *call) {
    bool done = call->session->program->run(call->frame) == DONE;
    free(call->typed.start);
    return done;
}

static bool finish_call(Call *call, char *arena) {
    call->frame[SLOT_ARENA] = (intptr_t)arena;
    call->function->prepare(call->frame);
    return walk(call);
}

/* The tensor's size in bytes, as a double so that it cannot overflow. */
static double bytes_taken(const Call *call, const LargeTensor *large) {
    Tensor tensor = tensor_at(call->frame, &large->tensor);
    double size = (double)bytes_of(tensor.element);
    for (size_t axis = 0; axis < tensor.shape.rank; axis++)
        size *= (double)tensor.shape.sizes[axis];
    return size;
}

static bool is_larger(const Call *call, const LargeTensor *a, const LargeTensor *b) {
    double excess = bytes_taken(call, a) - bytes_taken(call, b);
    int order = strcmp(a->place, b->place);
    return excess ? excess > 0 : order ? order > 0 : a > b;
}

/* The largest tensor after `previous`, which may be null. */
static const LargeTensor *next_largest(const Call *call, const LargeTensor *previous) {
    const LargeTensor *best = NULL;
    for (size_t i = 0; i < call->function->largest.count; i++) {
        const LargeTensor *large = &call->function->largest.items[i];
        if (previous && !is_larger(call, previous, large)) continue;
        if (!best || is_larger(call, large, best)) best = large;
    }
    return best;
}

static bool arena_too_large(const Call *call, int64_t size, const char *kind) {
    const LargeTensor *large = next_largest(call, NULL);
    Text *message = failure(call->session, MG_NO_MEMORY);
    if (!large) return say(message, "out of $s", kind);
    say(message, "$s: error: out of $s: the program needs $s", large->place, kind,
        size > 0 ? "" : "over ");
    add_amount(message, size > 0 ? (double)size : bytes_taken(call, large));
    double negligible = bytes_taken(call, large) / 100;
    for (int shown = 0; large && shown < 3; shown++, large = next_largest(call, large)) {
        if (bytes_taken(call, large) <= negligible) break;
        Tensor tensor = tensor_at(call->frame, &large->tensor);
        say(message, "\n$s: note: a tensor of ", large->place);
        add_sizes(message, &tensor.shape, "x");
        add(message, " takes ");
        add_amount(message, bytes_taken(call, large));
    }
    return false;
}

/* Run in an arena that is kept in `pages`, and that grows if it must. */
static bool finish_in_pages(Call *call, Pages *pages, int64_t size) {
    if (size < 0) return arena_too_large(call, size, "memory");
    bool fits =
        pages->start && (size_t)size <= pages->size - (size_t)(start_of(pages) - pages->start);
    if (!fits && !reserve(pages, (size_t)size)) return arena_too_large(call, size, "memory");
    return finish_call(call, start_of(pages));
}
