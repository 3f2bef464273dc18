/* A conversation in a chat template's constant pieces, as `text/chat_pieces.py` describes them. */

static void add_frame(Text *pieces, const ChatPieces *chat, int frame) {
    Template text = chat->frames[frame];
    add_bytes(pieces, (const char *)text.items, text.count * sizeof(Piece));
}

static const char *find(const char *start, const char *end, Bytes wanted) {
    return wanted.length ? memmem(start, (size_t)(end - start), wanted.start, wanted.length) : NULL;
}

/* What follows the last end of reasoning, if there is one. */
static bool drop_reasoning(const ChatPieces *chat, Bytes *answer) {
    const char *start = answer->start, *end = start + answer->length;
    for (const char *at; (at = find(start, end, chat->end));) start = at + chat->end.length;
    if (start == answer->start) return false;
    while (start < end && *start && strchr(chat->skips, *start)) start++;
    *answer = (Bytes){start, (size_t)(end - start)};
    return true;
}

static bool add_message(Text *pieces, const ChatPieces *chat, int role, Bytes message, Text *why) {
    bool is_answer = role == ANSWER;
    if (is_answer && drop_reasoning(chat, &message)) role = REASONED_ANSWER;
    for (size_t i = 0; i < chat->commands[is_answer].count; i++) {
        Bytes command = chat->commands[is_answer].items[i];
        if (find(message.start, message.start + message.length, command))
            return say(why, "a built program lacks what its chat template does with $q",
                       command.start);
    }
    const bool *trims = chat->trims[role];
    Bytes core = trimmed(message);
    const char *start = trims[0] ? core.start : message.start;
    const char *end = trims[1] ? core.start + core.length : message.start + message.length;
    Piece piece = {.kind = LITERAL, .literal = {start, (size_t)(end - start)}};
    if (core.length || !(trims[0] || trims[1])) add_bytes(pieces, (char *)&piece, sizeof piece);
    return true;
}

/* Fill `pieces`, whose literals point into `bytes`, or else say `why` not. */
static bool frame_messages(const ChatPieces *chat, Tensor said, Text *bytes, Text *pieces,
                           Text *why) {
    const int64_t *codes = said.data, length = said.shape.sizes[0];
    int64_t count = 0;
    for (int64_t i = 0; i < length; i++) {
        add_repeated(bytes, (char)codes[i], 1);
        count += codes[i] < 0;
    }
    if (bytes->exhausted) return true;
    if (!chat) return say(why, "this chat template has no switch for thinking");
    if (!count || count % 2)
        return say(why, "the messages must start with the system's, and end with a question");
    for (int64_t start = 0, end = 0, number = 0; end < length; end++) {
        if (codes[end] >= 0) continue;
        Bytes message = {bytes->start + start, (size_t)(end - start)};
        int role = !number ? SYSTEM : number % 2 ? QUESTION : ANSWER;
        if (role == SYSTEM && !message.length) {
            add_frame(pieces, chat, START);
        } else if (role == SYSTEM && !chat->takes_system) {
            return say(why, "this chat template takes no system message");
        } else {
            if (role == SYSTEM) add_frame(pieces, chat, BEFORE_SYSTEM);
            if (!add_message(pieces, chat, role, message, why)) return false;
            add_frame(pieces, chat, number == count - 1 ? PROMPT : AFTER_SYSTEM + role);
        }
        start = end + 1, number++;
    }
    return true;
}
