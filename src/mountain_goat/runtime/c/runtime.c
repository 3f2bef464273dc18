/* What executables and libraries share: the counterpart of the `runtime` and `files` packages,
 * whose output and messages it must match.
 *
 * It is one translation unit in which everything is static, so that a library exports none of it.
 * Each part uses only those above it. Nothing here exits, aborts or has global state. */

#define _GNU_SOURCE
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifdef __APPLE__
#include "darwin.h"
#endif
#include "abi.h"
#include "program.h"
#include "status.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

#include "text.c"
#include "spelling.c"
#include "tensors.c"
#include "formatting.c"
#include "processor.c"
#include "session.c"
#include "settings.c"
#include "stored.c"
#include "npy.c"
#include "safetensors.c"
#include "gguf.c"
#include "wav.c"
#include "loading.c"
#include "saving.c"
#include "lines.c"
#include "tokenizer.c"
#include "chat.c"
#include "fingerprints.c"
#include "host.c"

#ifdef USES_GPU
#include "cuda.c"
#include "device.c"
#else
#define open_gpu(session) true
#define close_gpu(session)
#define finish_on_gpu(call, passed, runs_once) false
#define allocate_resident(session, value, size) ((*(value) = malloc(size)) || out_of_memory(session))
#define free_resident(session, value) ((void)(session), free(value))
#endif
