#ifndef MG_STATUS_DEFINED
#define MG_STATUS_DEFINED
typedef enum mg_status {
    MG_OK = 0,
    MG_BAD_ARGUMENT = 1, /* A size, buffer, workspace or setting was refused. Nothing ran. */
    MG_CHECK_FAILED = 2, /* Sizes differed, an index was out of range, or an assert was false. */
    MG_IO_ERROR = 3,
    MG_NO_MEMORY = 4,
    MG_WRONG_CPU = 5,
    MG_GPU_ERROR = 6 /* There is no driver or GPU that will do, or the driver refused a call. */
} mg_status;
#endif
