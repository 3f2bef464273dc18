/* Calling a function on a GPU, as `runtime/device.py` does: its memory and graphs, and the requests
 * that cross to the host. The runner itself queues the graphs. */

enum { WARP = 32 };

static size_t padded(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

/* Both copies are only queued. The host's memory is theirs until `wait_for_gpu`. */
static bool upload(Session *session, CUdeviceptr target, const void *source, size_t bytes) {
    return !bytes || CU(cuMemcpyHtoDAsync, target, source, bytes, session->gpu->stream);
}

static bool download(Session *session, void *target, CUdeviceptr source, size_t bytes) {
    return !bytes || CU(cuMemcpyDtoHAsync, target, source, bytes, session->gpu->stream);
}

/* Waits even after a failure, whose message it keeps: queued work may use the host's memory. */
static bool wait_for_gpu(Session *session, bool done) {
    unsigned answer = session->gpu->cuStreamSynchronize(session->gpu->stream);
    return done && succeeds(session, "cuStreamSynchronize", answer);
}

/* Serve a request on the host's copies of its operands. A check that failed in a table has left
 * them in the low halves of `status`. */
static bool exchange(Call *call, const Request *request, const int64_t *status) {
    Session *session = call->session;
    int64_t *frame = call->frame;
    size_t count = request->operands.count, total = 0, bytes[count + 1];
    const Operand *originals = request->operands.items;
    Operand operands[count + 1];
    for (size_t i = 0; i < count; total += padded(bytes[i++])) {
        Tensor tensor = tensor_at(frame, &originals[i]);
        bytes[i] = originals[i].on_device || request->in_table ? tensor_bytes(&tensor) : 0;
        operands[i] = originals[i];
        if (bytes[i]) operands[i].address = (int64_t)total << SLOT_BITS | SLOT_COPIES;
    }
    char *copies = calloc(total + 1, 1);
    if (!copies) return out_of_memory(session);
    frame[SLOT_COPIES] = (intptr_t)copies;
    bool done = true;
    for (size_t i = 0; done && i < request->inputs; i++) {
        void *copy = tensor_at(frame, &operands[i]).data;
        if (!request->in_table)
            done = download(session, copy, resolve(frame, originals[i].address), bytes[i]);
        else if (i && i < STATUS_WORDS / 2)
            memcpy(copy, (uint32_t[]){status[2 * i], status[2 * i + 1]}, bytes[i]);
    }
    Request on_host = *request;
    on_host.operands.items = operands;
    done = wait_for_gpu(session, done) && answer(call, &on_host);
    for (size_t i = request->inputs; done && i < count; i++)
        done = upload(session, resolve(frame, originals[i].address),
                      tensor_at(frame, &operands[i]).data, bytes[i]);
    done = wait_for_gpu(session, done);
    return free(copies), done;
}

/* Wait for the device, and report any check that failed there. */
static bool synchronise(Call *call) {
    int64_t status[STATUS_WORDS];
    bool queued = download(call->session, status, call->frame[SLOT_STATUS], sizeof status);
    if (!wait_for_gpu(call->session, queued)) return false;
    uint32_t failed = (uint32_t)status[0];
    return !failed || exchange(call, &call->function->requests.items[failed - 1], status);
}

/* Wait for what was queued before the last poll. So the device always has work in hand, and yet
 * Ctrl-C and failures are soon noticed. */
static bool throttle(Call *call) {
    Session *session = call->session;
    Gpu *gpu = session->gpu;
    return CU(cuEventSynchronize, gpu->polled) && (!*(int64_t *)gpu->failed || synchronise(call)) &&
           download(session, gpu->failed, call->frame[SLOT_STATUS], sizeof(int64_t)) &&
           CU(cuEventRecord, gpu->polled, gpu->stream);
}

static int64_t gpu_host(int64_t *frame) {
    Call *call = call_of(frame);
    int64_t number = frame[SLOT_REQUEST];
    if (is_interrupted(call->session)) return !DONE;
    if (number == POLL) return throttle(call) ? DONE : !DONE;
    bool done = succeeds(call->session, "a launch or a copy", (unsigned)frame[SLOT_REFUSAL]) &&
                synchronise(call) && number != GPU_FAULT &&
                exchange(call, &call->function->requests.items[number], NULL);
    return done ? DONE : !DONE;
}

/* The first time, this uploads the function's constants. Null after a failure. */
static Loaded *load_function(Session *session, const Function *function) {
    Gpu *gpu = session->gpu;
    for (Loaded *each = gpu->functions; each; each = each->next)
        if (each->function == function) return each;
    const GpuPart *part = &function->gpu;
    size_t words = STATUS_WORDS + part->operands.count, launches = 0;
    for (size_t i = 0; i < part->graphs.count; i++) launches += part->graphs.items[i].count;
    size_t stored = (words + launches + part->graphs.count) * sizeof(int64_t);
    Loaded *made = calloc(1, sizeof(Loaded) + stored + ALIGNMENT + part->host_bytes);
    if (!made) return out_of_memory(session), NULL;
    made->next = gpu->functions, made->function = function;
    made->words = made->storage, made->grids = made->words + words;
    made->graphs = (CUgraphExec *)(made->grids + launches);
    made->host_arena = aligned((char *)made->storage + stored, ALIGNMENT);
    Bytes constants = part->constants;
    if (!CU(cuMemAlloc, &made->constants, padded(constants.length) + words * sizeof(int64_t)))
        return free(made), NULL;
    made->status = made->constants + padded(constants.length);
    if (!upload(session, made->constants, constants.start, constants.length))
        return gpu->cuMemFree(made->constants), free(made), NULL;
    return gpu->functions = made;
}

/* A CUDA graph of these launches, in order. */
static bool make_graph(Session *session, const Loaded *loaded, Graph launches, const int64_t *grids,
                       CUgraphExec *made) {
    CUgraph graph;
    CUgraphNode last = NULL;
    if (!CU(cuGraphCreate, &graph, 0)) return false;
    bool done = true;
    for (size_t i = 0; done && i < launches.count; i++) {
        if (grids[i] <= 0) continue;
        const GpuLaunch *launch = &launches.items[i];
        const Binary *binary = &session->program->kernels.items[launch->kernel];
        CUdeviceptr status = loaded->status, none = 0;
        CUdeviceptr table = status + (STATUS_WORDS + launch->start) * sizeof(int64_t);
        /* Triton adds two scratch pointers, which ours never use. */
        void *parameters[] = {&status, &table, &none, &none};
        KernelNode node = {session->gpu->kernels[launch->kernel].function,
                           (unsigned)grids[i], launch->members, 1, binary->warps * WARP, 1, 1,
                           binary->shared_bytes, parameters, NULL, NULL, NULL};
        CUgraphNode earlier = last;
        done = grids[i] > INT32_MAX
                   ? say(failure(session, MG_GPU_ERROR),
                         "a kernel needs $d programs, and a GPU's grid has $d\n"
                         "help: work on the tensor in parts", grids[i], (int64_t)INT32_MAX)
                   : CU(cuGraphAddKernelNode, &last, graph, earlier ? &earlier : NULL, !!earlier,
                        &node);
    }
    done = done && CU(cuGraphInstantiateWithFlags, made, graph, 0);
    session->gpu->cuGraphDestroy(graph);
    return done;
}

/* A graph is made again only when its grids change. It holds no other size, and no operand. */
static bool update_graphs(Call *call, Loaded *loaded) {
    const GpuPart *part = &call->function->gpu;
    int64_t *grids = loaded->grids;
    for (size_t i = 0; i < part->graphs.count; grids += part->graphs.items[i++].count) {
        Graph launches = part->graphs.items[i];
        CUgraphExec *graph = &loaded->graphs[i];
        for (size_t j = 0; j < launches.count; j++) {
            int64_t programs = resolve(call->frame, launches.items[j].programs);
            if (*graph && programs != grids[j])
                call->session->gpu->cuGraphExecDestroy(*graph), *graph = NULL;
            grids[j] = programs;
        }
        if (!*graph && !make_graph(call->session, loaded, launches, grids, graph)) return false;
    }
    return true;
}

static void release_arena(Gpu *gpu) {
    if (gpu->arena) gpu->cuMemFree(gpu->arena);
    gpu->arena = gpu->arena_bytes = 0;
}

/* Lay out the arena, and after it the copies of the host's buffers. It grows if it must. */
static bool place_on_gpu(Call *call, const Passed *passed) {
    Session *session = call->session;
    Gpu *gpu = session->gpu;
    Words slots = call->function->buffers;
    int64_t size = call->function->prepare(call->frame);
    if (size < 0) return arena_too_large(call, size, "GPU memory");
    size_t used = padded((size_t)size + 1), total = used;
    for (size_t i = 0; i < slots.count; i++) total += padded(passed[i].bytes);
    if (total > gpu->arena_bytes) {
        release_arena(gpu);
        if (!CU(cuMemAlloc, &gpu->arena, total))
            return session->status == MG_NO_MEMORY &&
                   arena_too_large(call, (int64_t)total, "GPU memory");
        gpu->arena_bytes = total;
    }
    call->frame[SLOT_ARENA] = (int64_t)gpu->arena;
    for (size_t i = 0; i < slots.count; used += padded(passed[i++].bytes))
        if (passed[i].role != RESIDENT) call->frame[slots.items[i]] = (int64_t)(gpu->arena + used);
    call->function->prepare(call->frame);
    return true;
}

static bool launch(Call *call, Loaded *loaded, const Passed *passed) {
    Session *session = call->session;
    Gpu *gpu = session->gpu;
    int64_t *frame = call->frame;
    Words slots = call->function->buffers, operands = call->function->gpu.operands;
    frame[SLOT_THREADS] = 1;
    frame[SLOT_HOST] = (intptr_t)gpu_host;
    frame[SLOT_HOST_ARENA] = (intptr_t)loaded->host_arena;
    frame[SLOT_CONSTANTS] = (int64_t)loaded->constants;
    frame[SLOT_STATUS] = (int64_t)loaded->status;
    frame[SLOT_STREAM] = (intptr_t)gpu->stream;
    frame[SLOT_PUT] = (intptr_t)gpu->kernels[0].function;
    frame[SLOT_DRIVER] = (intptr_t)gpu->runners_calls;
    frame[SLOT_GRAPHS] = (intptr_t)loaded->graphs;
    *(int64_t *)gpu->failed = 0;
    if (!place_on_gpu(call, passed) || !update_graphs(call, loaded)) return false;
    for (size_t i = 0; i < operands.count; i++)
        loaded->words[STATUS_WORDS + i] = resolve(frame, operands.items[i]);
    size_t words = STATUS_WORDS + operands.count;
    bool done = upload(session, frame[SLOT_STATUS], loaded->words, words * sizeof(int64_t));
    for (size_t i = 0; done && i < slots.count; i++)
        if (passed[i].role == GIVEN)
            done = upload(session, frame[slots.items[i]], passed[i].data, passed[i].bytes);
    done = done && walk(call);
    for (size_t i = 0; done && i < slots.count; i++)
        if (passed[i].role == TAKEN)
            done = download(session, passed[i].data, frame[slots.items[i]], passed[i].bytes);
    return done && synchronise(call);
}

/* `passed` has an item for each of the function's buffers. One that `runs_once` leaves no arena. */
static bool finish_on_gpu(Call *call, const Passed *passed, bool runs_once) {
    Session *session = call->session;
    if (!enter_gpu(session)) return false;
    Loaded *loaded = load_function(session, call->function);
    bool done = wait_for_gpu(session, loaded && launch(call, loaded, passed));
    if (runs_once) release_arena(session->gpu);
    leave_gpu(session->gpu);
    return done;
}

/* A library's top-level values stay on the device. */
static inline bool allocate_resident(Session *session, void **value, size_t bytes) {
    if (!enter_gpu(session)) return false;
    bool done = CU(cuMemAlloc, (CUdeviceptr *)value, bytes);
    return leave_gpu(session->gpu), done;
}

static inline void free_resident(const Session *session, void *value) {
    const Gpu *gpu = session->gpu;
    if (value && !gpu->cuCtxPushCurrent(gpu->context))
        gpu->cuMemFree((uintptr_t)value), leave_gpu(gpu);
}
