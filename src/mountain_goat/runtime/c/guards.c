/* What an executable checks about its files before it runs, as `environment/interface.py` does for
 * `mgc run`. */

/* Fill in the path, in `text`, and stat it. False unless it is a regular file on the disk. */
static bool look_up(Session *session, Template path, Text *text, struct stat *facts) {
    char room[PATH_MAX + 1];
    return fill_in(session, text, path, NULL, NULL) &&
           !embedded_as(session->program, string_of(text)) &&
           !stat(expanded(string_of(text), room), facts) && S_ISREG(facts->st_mode);
}

static bool spares_inputs(Session *session, const Executable *executable) {
    struct stat written, read;
    for (size_t i = 0; i < executable->outputs.count; i++) {
        if (!look_up(session, executable->outputs.items[i], &session->text, &written)) continue;
        for (size_t j = 0; j < executable->inputs.count; j++)
            if (look_up(session, executable->inputs.items[j], &session->other, &read) &&
                read.st_dev == written.st_dev && read.st_ino == written.st_ino)
                return say(failure(session, MG_BAD_ARGUMENT),
                           "writing $s would replace a file that the program reads\n"
                           "help: give the output another name", string_of(&session->text));
    }
    return true;
}

/* Fail if a file read while building has changed. It may be missing, as the code has its values. */
static bool is_as_built(Session *session, const Fingerprint *fingerprint) {
    struct stat facts;
    if (!look_up(session, fingerprint->path, &session->text, &facts)) return true;
    const char *path = string_of(&session->text);
    File file;
    if (!open_file(session->program, path, &file, &session->other)) return true;
    bool same = has_fingerprint(&file, fingerprint, &session->other);
    close_file(&file);
    return same || say(failure(session, MG_IO_ERROR),
                       "$s is not as it was when this was built, and the code depends on it\n"
                       "help: build it again", path);
}

static bool check_files(Session *session, const Executable *executable) {
    for (size_t i = 0; i < executable->fingerprints.count; i++)
        if (!is_as_built(session, &executable->fingerprints.items[i])) return false;
    return spares_inputs(session, executable);
}
