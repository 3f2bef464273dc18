/* `name=value`, read as `interface.py` reads it. */

/* Python allows space around a number and an underscore between digits, and has no hex reals. */
static bool plain_number(const char *written, char *plain, size_t room) {
    size_t length = 0;
    while (isspace((unsigned char)*written)) written++;
    for (const char *cursor = written; *cursor; cursor++) {
        if (length + 1 == room || strchr("xX(", *cursor)) return false;
        bool separates = *cursor == '_' && cursor > written && isdigit((unsigned char)cursor[-1]) &&
                         isdigit((unsigned char)cursor[1]);
        if (!separates) plain[length++] = *cursor;
    }
    while (length && isspace((unsigned char)plain[length - 1])) length--;
    plain[length] = '\0';
    return length > 0;
}

static bool parse_number(const char *written, bool is_whole, Setting *setting) {
    char plain[1024], *end;
    if (!plain_number(written, plain, sizeof plain)) return false;
    double real = setting->real = strtod(plain, &end);
    if (*end || !is_whole) return !*end;
    errno = 0;
    setting->whole = strtoll(plain, &end, 10);
    if (!*end) return !errno;
    bool is_scientific = strchr(plain, 'e') && !strstr(plain, "e-");
    if (!is_scientific || real != floor(real) || !(fabs(real) < 0x1p63)) return false;
    setting->whole = (int64_t)real;
    return true;
}

static bool parse_setting(const Option *option, const char *written, Setting *setting, Text *why) {
    *setting = (Setting){.known = true};
    const char *wanted = option->kind == OF_INT ? "a whole number" : "a number";
    if (option->kind == OF_TEXT) return true;
    if (option->kind == OF_BOOL) {
        setting->whole = !strcasecmp(written, "true");
        if (setting->whole || !strcasecmp(written, "false")) return true;
        wanted = "true or false";
    } else if (parse_number(written, option->kind == OF_INT, setting)) {
        return true;
    }
    say(why, "$s must be $s, not $q", option->name, wanted, written);
    if (option->kind == OF_INT && strchr(written, '.') &&
        !written[strspn(written, "+-.0123456789")])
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

static bool set_param(Session *session, const char *name, const char *written) {
    Text *why = failure(session, MG_BAD_ARGUMENT);
    size_t index = 0;
    if (!find_option(session->program, name, &index, why)) return false;
    const Option *option = &session->program->options.items[index];
    if (option->is_const)
        return say(why, "'$s' is a const, which was fixed when this was built\n"
                        "help: give $s=$s to mgc when building", name, name, written);
    Setting setting;
    locale_t callers = uselocale(session->locale);
    bool parsed = parse_setting(option, written, &setting, why);
    uselocale(callers);
    if (!parsed) return false;
    char *copy = strdup(written);
    if (!copy) return out_of_memory(session);
    free(session->copies[index]);
    setting.text = session->copies[index] = copy;
    session->settings[index] = setting;
    return true;
}
