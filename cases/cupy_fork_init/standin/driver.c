/* A stand-in for the CUDA 9 driver, its runtime and NCCL, with two devices whose memory is the host's.
 *
 * It keeps three rules of the real ones:
 *   1. Once a process has initialised CUDA, every call in a fork of it fails with error 3.
 *   2. There is no current context before initialisation.
 *   3. NCCL's rendezvous blocks until every rank has come.
 *
 * build.py adds every other function that CuPy links to, and each of those aborts.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { OK = 0, NO_MEMORY = 2, NOT_INITIALISED = 3, INVALID_DEVICE = 10 };
enum { NCCL_CUDA_ERROR = 1, NCCL_SYSTEM_ERROR = 2 };
enum { DEVICES = 2 };

static pid_t initialised_in;
static __thread int current_device;
static char handle; /* its address serves as every context, event and communicator */

/* Rule 1. As in the real runtime, the first call initialises. */
static int enter(void) {
    if (!initialised_in) initialised_in = getpid();
    return initialised_in == getpid() ? OK : NOT_INITIALISED;
}

/* Rule 2. */
int cuCtxGetCurrent(void **context) {
    if (initialised_in != getpid()) return NOT_INITIALISED;
    *context = &handle;
    return OK;
}

const char *cudaGetErrorName(int error) {
    switch (error) {
    case NOT_INITIALISED: return "cudaErrorInitializationError";
    case INVALID_DEVICE: return "cudaErrorInvalidDevice";
    default: return "cudaErrorUnknown";
    }
}

const char *cudaGetErrorString(int error) { return "reported by the stand-in driver"; }
const char *ncclGetErrorString(int error) { return cudaGetErrorString(error); }

int cuGetErrorName(int error, const char **name) {
    *name = error == NOT_INITIALISED ? "CUDA_ERROR_NOT_INITIALIZED" : "CUDA_ERROR_UNKNOWN";
    return OK;
}

int cuGetErrorString(int error, const char **text) {
    *text = cudaGetErrorString(error);
    return OK;
}

int cudaGetDeviceCount(int *count) { *count = DEVICES; return enter(); }
int cudaGetDevice(int *device) { *device = current_device; return enter(); }

int cudaSetDevice(int device) {
    if (enter()) return NOT_INITIALISED;
    if (device < 0 || device >= DEVICES) return INVALID_DEVICE;
    current_device = device;
    return OK;
}

int cudaMalloc(void **memory, size_t size) {
    if (enter()) return NOT_INITIALISED;
    return (*memory = malloc(size)) ? OK : NO_MEMORY;
}

int cudaFree(void *memory) { free(memory); return enter(); }
int cudaHostAlloc(void **memory, size_t size, unsigned flags) { return cudaMalloc(memory, size); }
int cudaFreeHost(void *memory) { return cudaFree(memory); }
int cudaMemcpy(void *to, const void *from, size_t size, int kind) { memmove(to, from, size); return enter(); }

/* All work is done when its call returns, so streams and events have nothing to wait for. */
int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream) {
    return cudaMemcpy(to, from, size, kind);
}
int cudaDeviceSynchronize(void) { return enter(); }
int cudaEventCreateWithFlags(void **event, unsigned flags) { *event = &handle; return enter(); }
int cudaEventRecord(void *event, void *stream) { return enter(); }
int cudaEventQuery(void *event) { return enter(); }
int cudaEventDestroy(void *event) { return enter(); }
int cudaGetLastError(void) { return OK; }
size_t cudnnGetVersion(void) { return 7102; }

/* Rule 3. The id is the address of a socket on which rank 0 waits for the others. */
typedef union {
    char bytes[128];
    struct { socklen_t length; struct sockaddr_un address; };
} UniqueId;

static int listener = -1;

int ncclGetUniqueId(UniqueId *id) {
    memset(id, 0, sizeof *id);
    id->address.sun_family = AF_UNIX;
    id->length = sizeof id->address;
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    /* Bound with no name, the socket gets a free abstract one. */
    if (bind(listener, (struct sockaddr *)&id->address, sizeof(sa_family_t)) || listen(listener, DEVICES) ||
        getsockname(listener, (struct sockaddr *)&id->address, &id->length))
        return NCCL_SYSTEM_ERROR;
    return OK;
}

int ncclCommInitRank(void **communicator, int ranks, UniqueId id, int rank) {
    if (enter() || ranks > DEVICES) return NCCL_CUDA_ERROR;
    *communicator = &handle;
    if (ranks == 1) return OK;
    /* With two ranks, rank 0 hangs up as soon as the other has come, and that releases the other. */
    if (rank == 0) return close(accept(listener, NULL, NULL)) ? NCCL_SYSTEM_ERROR : OK;
    char nothing;
    int line = socket(AF_UNIX, SOCK_STREAM, 0);
    int failed = connect(line, (struct sockaddr *)&id.address, id.length) || read(line, &nothing, 1);
    close(line);
    return failed ? NCCL_SYSTEM_ERROR : OK;
}

void ncclCommDestroy(void *communicator) {}
