/* The `main` of a built program: its arguments and its exit statuses, which are `mgc run`'s. */

#include "runtime.c"
#include "guards.c"

#include <sched.h>

enum { USAGE_ERROR = 2, RUN_ERROR = 3, STOPPED = 130, GO_ON = -1 };

extern const Executable mg_executable;

static volatile sig_atomic_t interrupted, ctrl_c;

/* The run stops at its next request, so that no file is left half written. */
static void interrupt(int number) {
    if (ctrl_c == CTRL_C_IS_AWAITED) ctrl_c = CTRL_C_HAS_COME;
    else interrupted = number, alarm(1); /* It may have come just before a wait for input. */
}

/* The count that an MPI launcher gives under one of these names. */
static long long launched(const char *name, const char *other) {
    const char *text = getenv(name) ? getenv(name) : getenv(other);
    return text && atoll(text) > 1 ? atoll(text) : 1;
}

#ifdef USES_PROCESSES
#include "processes.c"
#else
#define join_processes(session) true
#define leave_processes(session, status)
#endif

#ifndef __APPLE__
/* The `index`th number in a control group's file, or 0. */
static long long number_in(const char *group, const char *name, int index) {
    long long numbers[2] = {0};
    Text path = {0};
    say(&path, "/sys/fs/cgroup$s/$s", group, name);
    FILE *file = fopen(string_of(&path), "re");
    free(path.start);
    if (!file) return 0;
    int count = fscanf(file, "%lld %lld", &numbers[0], &numbers[1]);
    fclose(file);
    return index < count ? numbers[index] : 0;
}

static long long within_quota(long long count, long long quota, long long period) {
    long long allowed = quota > 0 && period > 0 ? (quota + period - 1) / period : count;
    return allowed < count ? allowed : count;
}

/* The quota of a group applies, and so do those of all the groups above it. */
static long long within_group(long long count, char *group) {
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        *end = '\0';
        count = within_quota(count, number_in(group, "cpu.max", 0), number_in(group, "cpu.max", 1));
        count = within_quota(count, number_in(group, "cpu.cfs_quota_us", 0),
                             number_in(group, "cpu.cfs_period_us", 0));
    }
    return count;
}

#endif

/* The CPUs that this process may use, by its affinity mask and its control groups' quotas. */
static int64_t available_threads(void) {
    long long local_ranks = launched("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE");
#ifdef __APPLE__
    long long count = sysconf(_SC_NPROCESSORS_ONLN);
#else
    cpu_set_t mask, parents;
    long long count = sched_getaffinity(0, sizeof mask, &mask) ? MOST_THREADS : CPU_COUNT(&mask);
    FILE *file = fopen("/proc/self/cgroup", "re");
    for (char line[PATH_MAX]; file && fgets(line, sizeof line, file);) {
        char controllers[256], group[sizeof "/cpu" + PATH_MAX] = "/cpu";
        char *path = strchr(group, '\0');
        if (sscanf(line, "0::%[^\n]", path) == 1) count = within_group(count, path);
        if (sscanf(line, "%*d:%255[^:]:%[^\n]", controllers, path) != 2) continue;
        for (char *name = strtok(controllers, ","); name; name = strtok(NULL, ","))
            if (!strcmp(name, "cpu")) count = within_group(count, group);
    }
    if (file) fclose(file);
    /* The launcher may have pinned each rank already. */
    if (!sched_getaffinity(getppid(), sizeof parents, &parents) && !CPU_EQUAL(&mask, &parents))
        local_ranks = 1;
#endif
    count /= local_ranks;
    return count < 1 ? 1 : count < MOST_THREADS ? count : MOST_THREADS;
}

/* The value of `--flag value` or `--flag=value`, or NULL if the word is something else. */
static const char *flag_value(char ***words, const char *flag) {
    size_t length = strlen(flag);
    if (strncmp(**words, flag, length)) return NULL;
    if ((**words)[length]) return (**words)[length] == '=' ? **words + length + 1 : NULL;
    return (*words)[1] ? *++*words : "";
}

static bool any_sets(char **words, const char *name) {
    size_t length = strlen(name);
    for (; *words; words++)
        if (!strncmp(*words, name, length) && (*words)[length] == '=') return true;
    return false;
}

/* A name's last value counts, and one given with its module counts before one without. */
static bool take_setting(Session *session, char **all, char **word, const char *name) {
    size_t index = 0;
    if (!find_option(session->program, name, &index, failure(session, MG_BAD_ARGUMENT)))
        return false;
    const char *full = session->program->options.items[index].name;
    return any_sets(word + 1, name) || (strcmp(name, full) && any_sets(all, full)) ||
           set_param(session, name, *word + strlen(name) + 1);
}

static bool read_argument(Session *session, char **all, char ***words, int64_t *threads) {
    Text *why = failure(session, MG_BAD_ARGUMENT);
    char *word = **words, *equals = strchr(word, '=');
    const char *value;
    if ((value = flag_value(words, "--threads"))) {
        *threads = value[strspn(value, "0123456789")] ? 0 : strtoll(value, NULL, 10);
        return (*threads >= 1 && *threads <= MOST_THREADS) ||
               say(why, "argument --threads: expected a number from 1 to $d",
                   (int64_t)MOST_THREADS);
    }
    if ((value = flag_value(words, "--format"))) {
        session->as_json = !strcmp(value, "json");
        return session->as_json || !strcmp(value, "book") ||
               say(why, "argument --format: invalid choice: $q (choose from 'book', 'json')",
                   value);
    }
    if (!strcmp(word, "--")) return true;
    if (word[0] == '-') return say(why, "unrecognized arguments: $s", word);
    if (!equals || equals == word) return say(why, "$q is not of the form name=value", word);
    char *name = strndup(word, (size_t)(equals - word));
    bool taken = name ? take_setting(session, all, *words, name) : out_of_memory(session);
    free(name);
    return taken;
}

static int report_error(const Session *session, int status) {
    fprintf(stderr, "mgc: error: %s\n", message_of(session));
    return status;
}

static int read_arguments(Session *session, char **words, int64_t *threads) {
    const char *name = *words ? *words++ : "program";
    for (char **all = words; *words; words++) {
        if (!strcmp(*words, "--help") || !strcmp(*words, "-h"))
            return printf("usage: %s %s", name, mg_executable.help), 0;
        if (!strcmp(*words, "--version")) return puts(mg_executable.version), 0;
        if (!read_argument(session, all, &words, threads)) return report_error(session, USAGE_ERROR);
    }
    return GO_ON;
}

static bool run_main(Session *session) {
    Call *call = malloc(call_bytes(mg_executable.main));
    if (!call) return out_of_memory(session);
    Pages arena = {0};
    int64_t size = begin_call(call, session, mg_executable.main);
    call->ctrl_c = &ctrl_c;
    bool done = session->gpu ? finish_on_gpu(call, NULL, true)
                             : finish_in_pages(call, &arena, size);
    free(call);
    return done;
}

static int execute(Session *session, char **words) {
    int64_t threads = mg_executable.threads;
    if (!open_session(session, mg_executable.program)) return report_error(session, RUN_ERROR);
    int status = read_arguments(session, words, &threads);
    if (status != GO_ON) return status;
    if (!check_processor(session->program, failure(session, MG_WRONG_CPU)) ||
        !check_files(session, &mg_executable) || !join_processes(session) || !open_gpu(session) ||
        !use_threads(session, threads ? threads : available_threads()) || !find_symbols(session))
        return report_error(session, RUN_ERROR);

    session->interrupted = &interrupted;
    bool done = run_main(session);
    done = print_unfinished(session) && done;
    if (interrupted) return fputs("mgc: interrupted\n", stderr), STOPPED;
    if (done || (session->output_error == EPIPE && !mg_executable.saves)) return 0;
    if (session->output_error == EPIPE)
        say(failure(session, MG_IO_ERROR),
            "the output was closed, so the program stopped and may not have written its files");
    /* A failure at a place in the program has its heading already. */
    if (!strstr(message_of(session), "error: ")) return report_error(session, RUN_ERROR);
    fwrite(session->message.start, 1, session->message.length, stderr);
    fputc('\n', stderr);
    return RUN_ERROR;
}

int main(int count, char **words) {
    (void)count;
    struct sigaction before;
    sigaction(SIGINT, NULL, &before);
    if (before.sa_handler != SIG_IGN)
        sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    Session session;
    int status = execute(&session, words);
    leave_processes(&session, status);
    close_gpu(&session);
    close_session(&session);
    return status;
}
