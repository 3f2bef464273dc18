/* `name=value`, read as `abi/settings.py` reads it. */

/* Python takes the digits and spaces of every script. Gives '?' for what no number may hold. */
static char as_ascii(unsigned code) {
    static const unsigned zeros[] = {
        0x660, 0x6F0, 0x7C0, 0x966, 0x9E6, 0xA66, 0xAE6, 0xB66, 0xBE6, 0xC66, 0xCE6, 0xD66, 0xDE6,
        0xE50, 0xED0, 0xF20, 0x1040, 0x1090, 0x17E0, 0x1810, 0x1946, 0x19D0, 0x1A80, 0x1A90, 0x1B50,
        0x1BB0, 0x1C40, 0x1C50, 0xA620, 0xA8D0, 0xA900, 0xA9D0, 0xA9F0, 0xAA50, 0xABF0, 0xFF10,
        0x104A0, 0x10D30, 0x11066, 0x110F0, 0x11136, 0x111D0, 0x112F0, 0x11450, 0x114D0, 0x11650,
        0x116C0, 0x11730, 0x118E0, 0x11950, 0x11C50, 0x11D50, 0x11DA0, 0x16A60, 0x16AC0, 0x16B50,
        0x1D7CE, 0x1D7D8, 0x1D7E2, 0x1D7EC, 0x1D7F6, 0x1E140, 0x1E2F0, 0x1E950, 0x1FBF0,
    };
    static const unsigned spaces[] = {0x85, 0xA0, 0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000};
    if (code < 0x80) return (char)code;
    for (size_t i = 0; i < COUNT(zeros); i++)
        if (code - zeros[i] < 10) return (char)('0' + code - zeros[i]);
    for (size_t i = 0; i < COUNT(spaces); i++)
        if (code == spaces[i]) return ' ';
    return code >= 0x2000 && code <= 0x200A ? ' ' : '?';
}

/* Python allows space around a number and an underscore between digits, and has no hex reals.
 * `plain` has as much room as `written` takes. */
static bool plain_number(const char *written, char *plain) {
    size_t length = 0;
    for (const char *end = written + strlen(written); written < end;) {
        char next = as_ascii(next_character(&written, end));
        if (strchr("xX(", next)) return false;
        if (isdigit(next) && length > 1 && plain[length - 1] == '_' && isdigit(plain[length - 2]))
            length--;
        plain[length++] = next;
    }
    while (length && isspace(plain[length - 1])) length--;
    plain[length] = '\0';
    return length > 0;
}

static bool parse_number(const char *plain, bool is_whole, Setting *setting) {
    char *end;
    double real = setting->real = strtod(plain, &end);
    if (*end || !is_whole) return !*end;
    errno = 0;
    setting->whole = strtoll(plain, &end, 10);
    if (!*end) return !errno;
    bool is_scientific = strchr(plain, 'e') && !strstr(plain, "e-");
    if (!is_scientific || real != floor(real) || real < -0x1p63 || real >= 0x1p63) return false;
    setting->whole = (int64_t)real;
    return true;
}

static bool is_decimal_fraction(const char *written) {
    written += *written == '+' || *written == '-';
    written += strspn(written, "0123456789");
    return *written++ == '.' && !written[strspn(written, "0123456789")];
}

static bool parse_setting(const Option *option, const char *written, char *scratch,
                          Setting *setting, Text *why) {
    *setting = (Setting){.known = true};
    const char *wanted = option->kind == OF_INT ? "a whole number" : "a number";
    if (option->kind == OF_TEXT) return true;
    if (option->kind == OF_BOOL) {
        setting->whole = !strcasecmp(written, "true");
        if (setting->whole || !strcasecmp(written, "false")) return true;
        wanted = "true or false";
    } else if (plain_number(written, scratch) &&
               parse_number(scratch, option->kind == OF_INT, setting)) {
        return true;
    }
    say(why, "$s must be $s, not $q", option->name, wanted, written);
    if (option->kind == OF_INT && is_decimal_fraction(written))
        add(why, "\nhelp: a setting takes reals when its default is written with a point");
    return false;
}

static bool say_unknown(const Program *program, const char *name, Text *why) {
    Guess guess = {0};
    for (size_t i = 0; i < program->options.count; i++)
        consider(&guess, program->options.items[i].short_name, name);
    say(why, "the program has no const or param '$s'\nhelp: ", name);
    if (guess.name) return say(why, "did you mean '$s'?", guess.name);
    add(why, program->options.count ? "it has " : "it has none");
    for (size_t i = 0; i < program->options.count; i++)
        say(why, "$s$s", i ? ", " : "", program->options.items[i].short_name);
    return false;
}

static bool is_called(const Option *option, const char *name) {
    return !strcmp(name, option->name) || !strcmp(name, option->short_name);
}

static bool find_option(const Program *program, const char *name, size_t *index, Text *why) {
    size_t meant = 0;
    for (size_t i = 0; i < program->options.count; i++)
        if (is_called(&program->options.items[i], name)) meant++, *index = i;
    if (meant < 2) return meant || say_unknown(program, name, why);
    say(why, "'$s' could mean ", name);
    for (size_t i = 0; i <= *index; i++)
        if (is_called(&program->options.items[i], name))
            say(why, "$s$s", program->options.items[i].name, i < *index ? " or " : "");
    return say(why, "\nhelp: give the name with its module");
}

/* Drop the embedded files that a newly set param names, if their paths exist on the disk. */
static void forget_embedded(Session *session, size_t option) {
    size_t kept = 0;
    for (size_t i = 0; i < session->own.files.count; i++) {
        Embedded file = session->own.files.items[i];
        bool is_named = false;
        for (size_t j = 0; j < file.options.count; j++)
            is_named |= (size_t)file.options.items[j] == option;
        if (!is_named || access(file.path, F_OK)) session->files[kept++] = file;
    }
    session->own.files.count = kept;
    session->own.files.items = session->files;
}

static bool set_param(Session *session, const char *name, const char *written) {
    Text *why = failure(session, MG_BAD_ARGUMENT);
    size_t index = 0;
    if (!find_option(session->program, name, &index, why)) return false;
    const Option *option = &session->program->options.items[index];
    if (option->is_const)
        return say(why, "'$s' is a const, which was fixed when this was built\n"
                        "help: give $s=$s to mgc when building", name, name, written);
    char *copy = malloc(strlen(written) + 1);
    if (!copy) return out_of_memory(session);
    Setting setting;
    locale_t callers = uselocale(session->locale);
    bool parsed = parse_setting(option, written, copy, &setting, why);
    uselocale(callers);
    if (!parsed) return free(copy), false;
    strcpy(copy, written);
    free(session->copies[index]);
    setting.text = session->copies[index] = copy;
    session->settings[index] = setting;
    forget_embedded(session, index);
    return true;
}
