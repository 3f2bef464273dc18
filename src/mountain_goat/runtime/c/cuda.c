/* Opening NVIDIA's driver and a GPU, and loading the kernels, as `runtime/cuda.py` does. */

#include <dlfcn.h>

#include "driver.h"

enum { API_VERSION = 12000, DEFAULT_SHARED_BYTES = 48 << 10 };

static const char *const RUNNERS_CALLS[] = DRIVER_CALLS;

/* What a function keeps from one call to the next. */
typedef struct Loaded {
    struct Loaded *next;
    const Function *function;
    CUdeviceptr constants, status; /* The table of operands follows the status. */
    int64_t *words;                /* What those two are at the start of a call. */
    int64_t *grids;                /* Those that the graphs were made with. */
    CUgraphExec *graphs;
    char *host_arena;
    int64_t storage[];
} Loaded;

/* A session's GPU, with the one stream that all its work goes into. */
typedef struct Gpu {
#define FIELD(name, ...) unsigned (*name)(__VA_ARGS__);
    DRIVER_API(FIELD)
    void *runners_calls[COUNT(RUNNERS_CALLS)];
    CUdevice device;
    CUcontext context;
    CUstream stream;
    CUevent polled;
    void *failed; /* A page-locked copy of the status's first word, as of the last poll. */
    CUdeviceptr arena;
    size_t arena_bytes;
    Loaded *functions;
    struct {
        CUmodule module;
        CUfunction function;
    } kernels[];
} Gpu;

static bool succeeds(Session *session, const char *call, unsigned answer) {
    if (!answer) return true;
    if (answer == ERROR_OUT_OF_MEMORY)
        return say(failure(session, MG_NO_MEMORY), "out of GPU memory\nhelp: see nvidia-smi");
    Text *why = failure(session, MG_GPU_ERROR);
    if (answer == ERROR_NO_DEVICE)
        return say(why, "the NVIDIA driver finds no GPU\nhelp: check CUDA_VISIBLE_DEVICES");
    const char *name = NULL;
    session->gpu->cuGetErrorName(answer, &name);
    say(why, "the NVIDIA driver refused $s: $s", call, name ? name : "an unknown error");
    if (answer == ERROR_INVALID_IMAGE || answer == ERROR_NO_BINARY_FOR_GPU ||
        answer == ERROR_UNSUPPORTED_PTX_VERSION)
        add(why, "\nhelp: the driver may be too old for these kernels, so update it");
    return false;
}

#define CU(name, ...) succeeds(session, #name, session->gpu->name(__VA_ARGS__))

/* Driver calls need our context to be current. `leave_gpu` restores the thread's own. */
static bool enter_gpu(Session *session) { return CU(cuCtxPushCurrent, session->gpu->context); }
static void leave_gpu(const Gpu *gpu) { gpu->cuCtxPopCurrent(&(CUcontext){0}); }

/* The library is never closed, since it starts threads. */
static bool load_driver(Session *session) {
    Gpu *gpu = session->gpu;
    Text *why = failure(session, MG_GPU_ERROR);
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return say(why, "no NVIDIA driver is installed: $s\nhelp: nvidia-smi should list a GPU",
                   dlerror());
    GetProcAddress *find = (GetProcAddress *)dlsym(library, "cuGetProcAddress_v2");
#define FOUND(name, place) (!find(name, (void **)&(place), API_VERSION, 0, NULL) && (place))
#define FIND(name, ...) &&FOUND(#name, gpu->name)
    bool found = find DRIVER_API(FIND);
    for (size_t i = 0; found && i < COUNT(RUNNERS_CALLS); i++)
        found = FOUND(RUNNERS_CALLS[i], gpu->runners_calls[i]);
    return found || say(why, "the NVIDIA driver is too old: it is from before CUDA 12");
}

/* Under an MPI launcher, each copy takes the GPU of its rank on its host. */
static bool choose_device(Session *session) {
    const char *rank = getenv("MPI_LOCALRANKID");
    if (!rank) rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
    if (!rank && getenv("PMIX_RANK")) rank = getenv("SLURM_LOCALID");
    unsigned long number = rank ? strtoul(rank, NULL, 10) : 0;
    int count = 0;
    return CU(cuInit, 0) && CU(cuDeviceGetCount, &count) &&
           succeeds(session, "", count ? 0 : ERROR_NO_DEVICE) &&
           CU(cuDeviceGet, &session->gpu->device, (int)(number % count));
}

/* Kernels that have PTX run on any later chip: as they are within their major version, and else as
 * the driver compiles them. Those without use instructions that only their own chip has. */
static bool check_chip(Session *session, bool *needs_ptx) {
    const Program *program = session->program;
    const Binary *kernels = program->kernels.items;
    int major, minor, shared;
#define ASK(to, name) CU(cuDeviceGetAttribute, &to, DEVICE_ATTRIBUTE_##name, session->gpu->device)
    if (!ASK(major, COMPUTE_CAPABILITY_MAJOR) || !ASK(minor, COMPUTE_CAPABILITY_MINOR) ||
        !ASK(shared, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN))
        return false;
    int64_t own = major * 10 + minor, wanted = program->capability, most = 0;
    for (size_t i = 0; i < program->kernels.count; i++)
        if (kernels[i].shared_bytes > most) most = kernels[i].shared_bytes;
    Text *why = failure(session, MG_GPU_ERROR);
    *needs_ptx = major != wanted / 10;
    if (own < wanted || (own > wanted && !kernels->ptx))
        say(why, "this was built for a GPU of compute capability $d.$d, and this one has $d.$d",
            wanted / 10, wanted % 10, (int64_t)major, (int64_t)minor);
    else if (most > shared)
        say(why, "a kernel needs $d bytes of shared memory, and this GPU has $d", most,
            (int64_t)shared);
    else
        return true;
    return say(why, own < OLDEST_CAPABILITY ? "\nhelp: kernels need an A100, an RTX 30, or newer"
                                            : "\nhelp: build it again with another --chip");
}

static bool load_kernels(Session *session, bool from_ptx) {
    for (size_t i = 0; i < session->program->kernels.count; i++) {
        const Binary *binary = &session->program->kernels.items[i];
        CUmodule *module = &session->gpu->kernels[i].module;
        CUfunction *function = &session->gpu->kernels[i].function;
        if (!CU(cuModuleLoadData, module, from_ptx ? binary->ptx : binary->cubin) ||
            !CU(cuModuleGetFunction, function, *module, binary->name) ||
            (binary->shared_bytes > DEFAULT_SHARED_BYTES &&
             !CU(cuFuncSetAttribute, *function, FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 binary->shared_bytes)))
            return false;
    }
    return true;
}

static void close_gpu(Session *session) {
    Gpu *gpu = session->gpu;
    if (!gpu) return;
    bool entered = gpu->context && !gpu->cuCtxPushCurrent(gpu->context);
#define RELEASE(how, thing) if (entered && (thing)) gpu->how(thing)
    for (Loaded *each; (each = gpu->functions); gpu->functions = each->next, free(each)) {
        for (size_t i = 0; i < each->function->gpu.graphs.count; i++)
            RELEASE(cuGraphExecDestroy, each->graphs[i]);
        RELEASE(cuMemFree, each->constants);
    }
    for (size_t i = 0; i < session->program->kernels.count; i++)
        RELEASE(cuModuleUnload, gpu->kernels[i].module);
    RELEASE(cuMemFree, gpu->arena);
    RELEASE(cuMemFreeHost, gpu->failed);
    RELEASE(cuEventDestroy, gpu->polled);
    RELEASE(cuStreamDestroy, gpu->stream);
    if (entered) leave_gpu(gpu), gpu->cuDevicePrimaryCtxRelease(gpu->device);
    free(gpu);
    session->gpu = NULL;
}

static bool open_gpu(Session *session) {
    Gpu *gpu = calloc(1, sizeof(Gpu) + session->program->kernels.count * sizeof *gpu->kernels);
    if (!(session->gpu = gpu)) return out_of_memory(session);
    bool needs_ptx = false;
    bool done = load_driver(session) && choose_device(session) && check_chip(session, &needs_ptx) &&
                CU(cuDevicePrimaryCtxRetain, &gpu->context, gpu->device) && enter_gpu(session);
    if (done) {
        done = CU(cuStreamCreate, &gpu->stream, STREAM_NON_BLOCKING) &&
               CU(cuEventCreate, &gpu->polled, EVENT_DISABLE_TIMING) &&
               CU(cuMemAllocHost, &gpu->failed, sizeof(int64_t)) &&
               load_kernels(session, needs_ptx);
        leave_gpu(gpu);
    }
    if (!done) close_gpu(session);
    return done;
}
