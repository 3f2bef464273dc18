/* MPI collectives, as in `runtime/processes.py`. The library is loaded only under a launcher. A
 * handle is a number in MPICH and its kin, and the address of a global in Open MPI. */

#include <dlfcn.h>

enum { WORLD, SUM, MAXIMUM, OF_INT64, OF_FLOAT32, OF_FLOAT64, HANDLES, ENDING = -1 };

static struct {
    void *library;
    intptr_t handles[HANDLES];
} mpi = {NULL, {0x44000000, 0x58000003, 0x58000001, 0x4c00083a, 0x4c00040a, 0x4c00080b}};

#define MPI(name, ...) ((int (*)(__VA_ARGS__))dlsym(mpi.library, "MPI_" #name))

static void all_reduce(void *given, void *result, int64_t count, int type, int operation) {
    MPI(Allreduce, void *, void *, int, intptr_t, intptr_t, intptr_t)(
        given, result, (int)count, mpi.handles[type], mpi.handles[operation], mpi.handles[WORLD]);
}

static bool agree(int64_t tag) {
    int64_t own[] = {tag, -tag}, extremes[2];
    all_reduce(own, extremes, 2, OF_INT64, MAXIMUM);
    return extremes[0] == -extremes[1];
}

static bool combine(const int64_t *frame, const Request *request) {
    const Operand *operands = request->operands.items;
    if (!agree(*(int64_t *)tensor_at(frame, operands).data)) return false;
    for (size_t i = 1, pairs = request->operands.count / 2; i <= pairs; i++) {
        Tensor given = tensor_at(frame, &operands[i]), result = tensor_at(frame, &operands[i + pairs]);
        int type = OF_INT64 + (int)given.element - INT64;
        if (request->sums) {
            all_reduce(given.data, result.data, given.shape.sizes[0], type, SUM);
            continue;
        }
        memcpy(result.data, given.data, tensor_bytes(&given));
        MPI(Bcast, void *, int, intptr_t, int, intptr_t)(
            result.data, (int)given.shape.sizes[0], mpi.handles[type], 0, mpi.handles[WORLD]);
    }
    return true;
}

/* The library beside the launcher is sure to match it, so that comes first. */
static void *open_mpi(bool is_open_mpi) {
    const char *name = is_open_mpi ? "libmpi.so.40" : "libmpi.so.12";
    char link[64], launcher[PATH_MAX] = "", beside[2 * PATH_MAX];
    snprintf(link, sizeof link, "/proc/%d/exe", (int)getppid());
    if (readlink(link, launcher, sizeof launcher - 1) < 0) launcher[0] = '\0';
    snprintf(beside, sizeof beside, "%.*s../lib/%s", (int)folder_length(launcher), launcher, name);
    const char *tries[] = {launcher[0] ? beside : name, name, "libmpich.so.12", "libmpi.dylib"};
    void *library = NULL;
    for (size_t i = 0; i < COUNT(tries) && !library; i++)
        library = dlopen(tries[i], RTLD_NOW | RTLD_GLOBAL);
    return library;
}

static bool join_processes(Session *session) {
    static const char *const names[] = {"ompi_mpi_comm_world", "ompi_mpi_op_sum", "ompi_mpi_op_max",
                                        "ompi_mpi_int64_t", "ompi_mpi_float", "ompi_mpi_double"};
    int count = (int)launched("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"), found = 0, number = 0;
    Text *why = failure(session, MG_IO_ERROR);
    if (getenv("PMIX_RANK") && !getenv("PMI_SIZE") && !getenv("OMPI_COMM_WORLD_SIZE")) {
        if (!getenv("SLURM_STEP_NUM_TASKS"))
            return say(why, "this copy was started through PMIx, by a launcher that does not say "
                            "how many there are\nhelp: use mpiexec or srun");
        count = (int)launched("SLURM_STEP_NUM_TASKS", "");
    }
    if (count == 1) return true;
    if (!(mpi.library = open_mpi(!getenv("PMI_SIZE"))))
        return say(why, "no MPI library can be loaded\nhelp: add its folder to LD_LIBRARY_PATH");
    for (int i = 0; i < HANDLES && dlsym(mpi.library, names[i]); i++)
        mpi.handles[i] = (intptr_t)dlsym(mpi.library, names[i]);
    MPI(Init, void *, void *)(NULL, NULL);
    MPI(Comm_size, intptr_t, int *)(mpi.handles[WORLD], &found);
    MPI(Comm_rank, intptr_t, int *)(mpi.handles[WORLD], &number);
    session->process = number, session->processes = count, session->combine = combine;
    return found == count || say(why, "this mpiexec belongs to another MPI than the one loaded");
}

static bool all_were_written(const Session *session) {
    const Text *own = &session->shared_files;
    int64_t length = session->process ? 0 : (int64_t)own->length, total;
    all_reduce(&length, &total, 1, OF_INT64, SUM);
    int words = (int)(total / 8 + 1);
    Text written = {.start = calloc((size_t)words, 8), .length = (size_t)total};
    if (!written.start) return fputs("mgc: error: out of memory\n", stderr), false;
    if (length) memcpy(written.start, own->start, own->length);
    MPI(Bcast, void *, int, intptr_t, int, intptr_t)(
        written.start, words, mpi.handles[OF_INT64], 0, mpi.handles[WORLD]);
    size_t at = 0;
    while (at < own->length && is_listed(&written, own->start + at))
        at += strlen(own->start + at) + 1;
    free(written.start);
    if (at == own->length) return true;
    fprintf(stderr, "mgc: error: %s was not written, since copy %d saved it and copy 0 did not\n"
                    "help: put process() in the path of a file that one copy writes\n",
            own->start + at, (int)session->process);
    return false;
}

static void leave_processes(const Session *session, int status) {
    if (!mpi.library) return;
    if (!status && agree(ENDING) && !all_were_written(session)) status = RUN_ERROR;
    if (status) usleep(200000), MPI(Abort, intptr_t, int)(mpi.handles[WORLD], status);
    MPI(Finalize, void)();
}
