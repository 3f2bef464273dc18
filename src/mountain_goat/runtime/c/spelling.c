/* "Did you mean", by the measure of Python's difflib. */

/* The length of the longest common stretch, and of those to its left and right in turn. */
static size_t shared_length(const char *a, size_t a_length, const char *b, size_t b_length) {
    size_t best = 0, in_a = 0, in_b = 0;
    for (size_t i = 0; i < a_length; i++) {
        for (size_t j = 0; j < b_length; j++) {
            size_t run = 0;
            while (i + run < a_length && j + run < b_length && a[i + run] == b[j + run]) run++;
            if (run > best) best = run, in_a = i, in_b = j;
        }
    }
    if (!best) return 0;
    size_t a_end = in_a + best, b_end = in_b + best;
    return best + shared_length(a, in_a, b, in_b) +
           shared_length(a + a_end, a_length - a_end, b + b_end, b_length - b_end);
}

/* At most one typo for every four letters, or else one is a long prefix of the other. */
static bool is_close(const char *written, const char *candidate) {
    bool swaps = strlen(candidate) < strlen(written);
    char *a = strdup(swaps ? candidate : written), *b = strdup(swaps ? written : candidate);
    bool close = a && b;
    if (close) {
        size_t shorter = strlen(a), longer = strlen(b);
        for (char *at = a; *at; at++) *at = (char)tolower((unsigned char)*at);
        for (char *at = b; *at; at++) *at = (char)tolower((unsigned char)*at);
        size_t typos = longer - shared_length(a, shorter, b, longer);
        close = (typos < shorter && (typos <= 1 || typos <= longer / 4)) ||
                (shorter > 3 && !strncmp(a, b, shorter));
    }
    free(a), free(b);
    return close;
}

typedef struct {
    const char *name; /* NULL until one is close enough. */
    double likeness;
} Guess;

static void consider(Guess *guess, const char *candidate, const char *written) {
    size_t a = strlen(candidate), b = strlen(written);
    if (a > 3 * b || b > 3 * a) return; /* Too unlike to be worth the cubic search. */
    double likeness = 2.0 * (double)shared_length(candidate, a, written, b) / (double)(a + b);
    bool wins_tie =
        guess->name && likeness == guess->likeness && strcmp(candidate, guess->name) > 0;
    if (likeness >= 0.6 && (likeness > guess->likeness || wins_tie) && is_close(written, candidate))
        *guess = (Guess){candidate, likeness};
}
