/* Whether a file is the one that a program was built with. See `shipping/fingerprints.py`. */

/* zlib's CRC-32, which the C library lacks. */
static bool crc_of(const File *file, int64_t length, uint32_t *crc, Text *why) {
    uint32_t table[256], state = ~0u;
    for (uint32_t i = 0; i < 256; i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++) table[i] = table[i] >> 1 ^ (table[i] & 1) * 0xEDB88320u;
    }
    unsigned char block[1 << 16];
    for (int64_t at = 0; at < length; at += (int64_t)sizeof block) {
        int64_t size = length - at < (int64_t)sizeof block ? length - at : (int64_t)sizeof block;
        if (!read_at(file, at, block, size, why)) return false;
        for (int64_t i = 0; i < size; i++) state = state >> 8 ^ table[(state ^ block[i]) & 0xFF];
    }
    *crc = ~state;
    return true;
}

static bool has_fingerprint(const File *file, const Fingerprint *fingerprint, Text *why) {
    uint32_t crc = 0;
    return file->size == fingerprint->size && crc_of(file, fingerprint->length, &crc, why) &&
           crc == fingerprint->crc;
}

/* Whether building with `path` would have given the same code. */
static bool is_same_choice(Session *session, const Choice *choice, const char *path) {
    const Fingerprint *fingerprint = &choice->fingerprint;
    char room[PATH_MAX + 1];
    File file;
    if (!strcmp(path, choice->built_with)) return true;
    if (fingerprint->size < 0)
        return !access(expanded(path, room), F_OK) == (fingerprint->size == WAS_PRESENT);
    if (!open_file(session->program, path, &file, &session->other)) return false;
    bool same = has_fingerprint(&file, fingerprint, &session->other);
    close_file(&file);
    return same;
}

static bool refuse_choice(Session *session, const Choice *choice, const char *path) {
    Text *why = failure(session, MG_BAD_ARGUMENT);
    say(why, "the code depends on $s, and $s is not the same\nhelp: build it again with",
        choice->built_with, path);
    for (size_t i = 0; i < choice->fingerprint.path.count; i++) {
        const Piece *piece = &choice->fingerprint.path.items[i];
        if (piece->kind == SETTING)
            say(why, " $s=$s", session->program->options.items[piece->index].short_name,
                session->settings[piece->index].text);
    }
    return false;
}
