/* Reading a line from a terminal, with editing. `text/terminal.py` is the original. */

#include <sys/ioctl.h>
#include <termios.h>

#define CONTROL(letter) ((letter) & 31)

enum { NO_KEY = -1, OTHER_KEY = 256, DELETE_KEY, PASTE_START, PASTE_END };

typedef struct {
    FILE *screen;
    const char *prompt;
    Text *line, *history; /* Each line of the history ends in a NUL. */
    Text draft;           /* The new line, while an old one is shown. */
    size_t cursor, chosen;
} Editor;

static int next_byte(void) {
    unsigned char byte;
    return read(0, &byte, 1) == 1 ? byte : NO_KEY;
}

/* Read one key. The arrows, Home and End are translated to the equivalent control keys. */
static int next_key(void) {
    int key = next_byte(), number = 0;
    if (key != '\033') return key;
    if ((key = next_byte()) != '[' && key != 'O') return key == NO_KEY ? key : OTHER_KEY;
    while ((key = next_byte()) >= ' ' && key < '@')
        number = isdigit(key) && number < 1000 ? number * 10 + key - '0' : 1000;
    const char *arrows = "ABCDHF", *arrow = key > 0 && !number ? strchr(arrows, key) : NULL;
    if (arrow) return CONTROL("PNFBAE"[arrow - arrows]);
    switch (key == '~' ? number : 0) {
    case 1: case 7: return CONTROL('A');
    case 4: case 8: return CONTROL('E');
    case 3: return DELETE_KEY;
    case 200: return PASTE_START;
    case 201: return PASTE_END;
    default: return key == NO_KEY ? key : OTHER_KEY;
    }
}

static bool is_text_key(int key) {
    return key == '\t' || key == '\n' || (key >= ' ' && key < OTHER_KEY && key != 0x7F);
}

static int columns_of(unsigned code) {
    static const unsigned wide[][2] = {
        {0x1100, 0x115F}, {0x2E80, 0xA4CF},   {0xAC00, 0xD7A3},   {0xF900, 0xFAFF},
        {0xFF01, 0xFF60}, {0x1F300, 0x1FAFF}, {0x20000, 0x3FFFD},
    };
    for (size_t i = 0; i < COUNT(wide); i++)
        if (code >= wide[i][0] && code <= wide[i][1]) return 2;
    return code != '\n' && (code < 0x300 || code > 0x36F);
}

/* The screen row on which the line's first `length` bytes end. The prompt's row is 0. */
static int row_of(const Editor *editor, size_t length) {
    struct winsize size;
    int columns = ioctl(0, TIOCGWINSZ, &size) || !size.ws_col ? 80 : size.ws_col;
    int row = 0, column = 0;
    Bytes parts[] = {{editor->prompt, strlen(editor->prompt)}, {string_of(editor->line), length}};
    for (size_t i = 0; i < COUNT(parts); i++)
        for (const char *at = parts[i].start, *end = at + parts[i].length; at < end;) {
            unsigned code = next_character(&at, end);
            if (code == '\n' || column + columns_of(code) > columns) row++, column = 0;
            column += columns_of(code);
        }
    return row;
}

static void echo(const Editor *editor, size_t from, size_t to) {
    for (const char *line = string_of(editor->line); from < to; from++)
        fputc(line[from] == '\t' ? ' ' : line[from], editor->screen);
}

/* Write the prompt and `length` bytes afresh, when the cursor is on this `row`. */
static void redraw(const Editor *editor, int row, const char *erase, size_t length) {
    fputc('\r', editor->screen);
    while (row--) fputs("\033[A", editor->screen);
    fprintf(editor->screen, "%s%s", erase, editor->prompt);
    echo(editor, 0, length);
}

static void insert_byte(Editor *editor, int byte) {
    Text *line = editor->line;
    add_repeated(line, ' ', 1);
    if (line->exhausted) return;
    char *at = line->start + editor->cursor++;
    memmove(at + 1, at, line->length - editor->cursor);
    *at = (char)byte;
}

static void insert_paste(Editor *editor) {
    for (int key, last = 0; (key = next_key()) != PASTE_END && key != NO_KEY; last = key)
        if (key == '\r' || (is_text_key(key) && !(key == '\n' && last == '\r')))
            insert_byte(editor, key == '\r' ? '\n' : key);
}

static void cut_out(Editor *editor, size_t from, size_t to) {
    Text *line = editor->line;
    if (from < to) memmove(line->start + from, line->start + to, line->length - to + 1);
    line->length -= to - from;
    editor->cursor = from;
}

static void recall(Editor *editor, bool earlier) {
    const char *history = string_of(editor->history);
    size_t end = editor->history->length, chosen = editor->chosen;
    if (chosen == (earlier ? 0 : end)) return;
    if (chosen == end) clear(&editor->draft), add(&editor->draft, string_of(editor->line));
    if (!earlier) chosen += strlen(history + chosen) + 1;
    else for (chosen--; chosen && history[chosen - 1];) chosen--;
    clear(editor->line);
    add(editor->line, chosen == end ? string_of(&editor->draft) : history + chosen);
    editor->chosen = chosen, editor->cursor = editor->line->length;
}

static void edit(Editor *editor, int key) {
    const char *line = string_of(editor->line);
    size_t at = editor->cursor, end = editor->line->length;
    size_t previous = at - (at > 0), next = at + (at < end), word = at;
    while (previous && (line[previous] & 0xC0) == 0x80) previous--;
    while (next < end && (line[next] & 0xC0) == 0x80) next++;
    switch (key) {
    case CONTROL('A'): editor->cursor = 0; break;
    case CONTROL('E'): editor->cursor = end; break;
    case CONTROL('B'): editor->cursor = previous; break;
    case CONTROL('F'): editor->cursor = next; break;
    case '\b': case 0x7F: cut_out(editor, previous, at); break;
    case CONTROL('D'): case DELETE_KEY: cut_out(editor, at, next); break;
    case CONTROL('U'): cut_out(editor, 0, at); break;
    case CONTROL('K'): cut_out(editor, at, end); break;
    case CONTROL('P'): case CONTROL('N'): recall(editor, key == CONTROL('P')); break;
    case CONTROL('W'):
        while (word && line[word - 1] == ' ') word--;
        while (word && line[word - 1] != ' ') word--;
        cut_out(editor, word, at);
    }
}

/* False if the input has ended. A Ctrl-D that was typed ahead arrives as a NUL. */
static bool run_editor(Editor *editor) {
    Text *line = editor->line;
    fputs(editor->prompt, editor->screen);
    for (int key; fflush(editor->screen), (key = next_key()) != NO_KEY;) {
        size_t before = editor->cursor;
        if ((key == CONTROL('D') || !key) && !line->length) break;
        if (key == '\r' || key == '\n') return echo(editor, before, line->length), true;
        bool appends = before == line->length && (key == PASTE_START || is_text_key(key));
        int row = appends ? 0 : row_of(editor, before);
        if (key == PASTE_START) insert_paste(editor);
        else if (is_text_key(key)) insert_byte(editor, key);
        else edit(editor, key);
        if (appends) {
            echo(editor, before, line->length);
        } else if (!unfinished_bytes(string_of(line), editor->cursor)) {
            redraw(editor, row, "\033[J", line->length);
            redraw(editor, row_of(editor, line->length), "", editor->cursor);
        }
    }
    return false;
}

/* The `length` is -1 if the input has ended. The line is added to the `history`. */
static bool read_typed(const char *prompt, Text *history, Text *line, int64_t *length, Text *why) {
    char name[PATH_MAX];
    struct termios before;
    if (tcgetattr(0, &before) || (errno = ttyname_r(0, name, sizeof name))) return say_errno(why);
    FILE *screen = fdopen(open(name, O_WRONLY | O_NOCTTY | O_CLOEXEC), "w");
    if (!screen) return say_errno(why);
    struct termios modes = before;
    modes.c_iflag &= ~(tcflag_t)ICRNL;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VMIN] = 1, modes.c_cc[VTIME] = 0;
    tcsetattr(0, TCSANOW, &modes);
    fputs("\033[?2004h", screen);
    Editor editor = {screen, prompt, line, history, {0}, 0, history->length};
    *length = run_editor(&editor) ? (int64_t)line->length : -1;
    free(editor.draft.start);
    fputs("\033[?2004l\n", screen);
    fclose(screen);
    tcsetattr(0, TCSANOW, &before);
    if (line->exhausted) return say_exhausted(why);
    if (*length > 0) add_bytes(history, line->start, line->length + 1);
    return *length <= LINE_BYTES ||
           say(why, "a line is longer than the limit of $d bytes", (int64_t)LINE_BYTES);
}
