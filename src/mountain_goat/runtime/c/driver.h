/* As much of NVIDIA's driver API as a built program uses, as it was in CUDA 12.0. Building needs no
 * toolkit, so it is declared here, and a test holds it to NVIDIA's `cuda.h`. */

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;

typedef struct {
    CUfunction func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra, *kern, *ctx;
} KernelNode;

/* Each lacks its prefix, CU_ or CUDA_. */
enum {
    ERROR_OUT_OF_MEMORY = 2,
    ERROR_NO_DEVICE = 100,
    ERROR_INVALID_IMAGE = 200,
    ERROR_NO_BINARY_FOR_GPU = 209,
    ERROR_UNSUPPORTED_PTX_VERSION = 222,
    DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    STREAM_NON_BLOCKING = 1,
    EVENT_DISABLE_TIMING = 2,
};

typedef unsigned GetProcAddress(const char *, void **, int, uint64_t, unsigned *);

/* Each call's name and parameters. They all give an error's number, or 0. */
#define DRIVER_API(CALL)                                                                           \
    CALL(cuInit, unsigned)                                                                         \
    CALL(cuGetErrorName, unsigned, const char **)                                                  \
    CALL(cuDeviceGetCount, int *)                                                                  \
    CALL(cuDeviceGet, CUdevice *, int)                                                             \
    CALL(cuDeviceGetAttribute, int *, unsigned, CUdevice)                                          \
    CALL(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                          \
    CALL(cuDevicePrimaryCtxRelease, CUdevice)                                                      \
    CALL(cuCtxPushCurrent, CUcontext)                                                              \
    CALL(cuCtxPopCurrent, CUcontext *)                                                             \
    CALL(cuStreamCreate, CUstream *, unsigned)                                                     \
    CALL(cuStreamSynchronize, CUstream)                                                            \
    CALL(cuStreamDestroy, CUstream)                                                                \
    CALL(cuEventCreate, CUevent *, unsigned)                                                       \
    CALL(cuEventRecord, CUevent, CUstream)                                                         \
    CALL(cuEventSynchronize, CUevent)                                                              \
    CALL(cuEventDestroy, CUevent)                                                                  \
    CALL(cuMemAlloc, CUdeviceptr *, size_t)                                                        \
    CALL(cuMemFree, CUdeviceptr)                                                                   \
    CALL(cuMemAllocHost, void **, size_t)                                                          \
    CALL(cuMemFreeHost, void *)                                                                    \
    CALL(cuMemcpyHtoDAsync, CUdeviceptr, const void *, size_t, CUstream)                           \
    CALL(cuMemcpyDtoHAsync, void *, CUdeviceptr, size_t, CUstream)                                 \
    CALL(cuModuleLoadData, CUmodule *, const void *)                                               \
    CALL(cuModuleGetFunction, CUfunction *, CUmodule, const char *)                                \
    CALL(cuModuleUnload, CUmodule)                                                                 \
    CALL(cuFuncSetAttribute, CUfunction, unsigned, int)                                            \
    CALL(cuGraphCreate, CUgraph *, unsigned)                                                       \
    CALL(cuGraphAddKernelNode, CUgraphNode *, CUgraph, const CUgraphNode *, size_t,                \
         const KernelNode *)                                                                       \
    CALL(cuGraphInstantiateWithFlags, CUgraphExec *, CUgraph, unsigned long long)                  \
    CALL(cuGraphDestroy, CUgraph)                                                                  \
    CALL(cuGraphExecDestroy, CUgraphExec)
