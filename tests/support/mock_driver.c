/* Stands in for libcuda.so.1 with one GPU. It runs no kernel, and logs what it is asked. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, ILLEGAL_ADDRESS = 700, CAPTURE_UNSUPPORTED = 900 };
enum { NO_BINARY = 209, INVALID_CLUSTER_SIZE = 912 };
enum { CREATED_STREAM = 0x77, PRIMARY = 0x1000, GREEN = 0x2000, GREEN_STREAM = 0x88 };
typedef struct { unsigned grid[3], block[3], shared; size_t stream; void *attributes; unsigned count; } Config;

static __thread size_t contexts[16], depth, capture_mode;
static char entries[1 << 16], taken[1 << 16];
static size_t length;
size_t live_modules, live_allocations, capturing_stream;
/* A launch takes a microsecond for each block. A graph is the sum of its launches. */
static size_t microseconds, captured_microseconds;
static int sticky_error;

#define LOG(...) if (length < sizeof entries - 100) length += sprintf(entries + length, __VA_ARGS__)

const char *take_log(void) { strcpy(taken, entries); entries[length = 0] = 0; return taken; }

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = atoi(getenv("MOCK_VERSION") ?: "13000"); return 0; }
size_t gpus = 1, current_gpu;
int cuDeviceGetCount(int *count) { *count = gpus; return 0; }
int cuCtxGetDevice(int *device) { *device = current_gpu; return contexts[depth] ? 0 : INVALID_CONTEXT; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Mock GPU"); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  switch (attribute) {
    case 16: *value = 132; return 0;    /* multiprocessors */
    case 36: *value = 2619000; return 0; /* the memory's clock, in kHz */
    case 37: *value = 5120; return 0;   /* and the bits of its bus */
    case 38: *value = 52428800; return 0; /* the L2 cache */
    case 75: *value = 9; return 0;      /* compute capability, major */
    case 76: *value = 0; return 0;      /* and minor */
    case 97: *value = 232448; return 0; /* shared memory of a block */
    case 115: *value = 1; return 0;     /* memory pools */
    default: return INVALID_VALUE;
  }
}

int cuDevicePrimaryCtxRetain(size_t *context, int device) { *context = PRIMARY; return 0; }
int cuCtxGetCurrent(size_t *context) { *context = contexts[depth]; return 0; }
int cuCtxSetCurrent(size_t context) { contexts[depth] = context; return 0; }
int cuCtxPushCurrent(size_t context) { contexts[++depth] = context; return 0; }
int cuCtxPopCurrent(size_t *context) { *context = contexts[depth--]; return 0; }
static int has_context(void) { return contexts[depth] == PRIMARY || contexts[depth] == GREEN; }
static int is_green(size_t stream) { return stream ? stream == GREEN_STREAM : contexts[depth] == GREEN; }
int cuStreamGetCtx(size_t stream, size_t *context) { *context = is_green(stream) ? GREEN : PRIMARY; return 0; }
int cuStreamGetGreenCtx(size_t stream, size_t *green) { *green = is_green(stream); return 0; }
int cuGreenCtxGetDevResource(size_t green, char *resource, int type) {
  *(unsigned *)(resource + 96) = 8; /* the count of multiprocessors */
  return 0;
}
int cuCtxSynchronize(void) { LOG("sync all\n"); return capturing_stream == CREATED_STREAM ? CAPTURE_UNSUPPORTED : sticky_error; }

int cuThreadExchangeStreamCaptureMode(int *mode) {
  int before = capture_mode;
  capture_mode = *mode;
  *mode = before;
  return 0;
}
int cuStreamIsCapturing(size_t stream, int *status) { *status = stream == capturing_stream; return 0; }
int cuStreamSynchronize(size_t stream) { LOG("sync %zu\n", stream); return 0; }
int cuEventCreate(size_t **event, unsigned flags) { *event = malloc(2 * sizeof **event); return 0; }
int cuEventRecord(size_t *event, size_t stream) { event[0] = stream; event[1] = microseconds; return 0; }
int cuEventSynchronize(size_t *event) { return sticky_error; }
int cuEventElapsedTime(float *ms, size_t *start, size_t *end) { *ms = (end[1] - start[1]) / 1e3; return 0; }
int cuEventDestroy(size_t *event) { free(event); return 0; }
int cuStreamWaitEvent(size_t stream, size_t *event, unsigned flags) {
  LOG("%zu waits for %zu\n", stream, *event);
  return 0;
}

int cuStreamCreate(size_t *stream, unsigned flags) { *stream = CREATED_STREAM; return 0; }
int cuStreamBeginCapture(size_t stream, int mode) {
  if (!has_context()) return INVALID_CONTEXT;
  capturing_stream = stream;
  captured_microseconds = 0;
  return 0;
}
int cuStreamEndCapture(size_t stream, size_t *graph) {
  capturing_stream = 0;
  *graph = captured_microseconds;
  return 0;
}
int cuGraphInstantiateWithFlags(size_t *runnable, size_t graph, uint64_t flags) { *runnable = graph; return 0; }
int cuGraphLaunch(size_t runnable, size_t stream) { microseconds += runnable; return sticky_error; }
int cuGraphDestroy(size_t graph) { return 0; }
int cuGraphExecDestroy(size_t runnable) { return 0; }

size_t release_threshold;
int cuDeviceTotalMem(size_t *bytes, int device) { *bytes = 1ul << 34; return 0; }
int cuDeviceGetMemPool(size_t *pool, int device) { *pool = 1; return 0; }
int cuMemPoolGetAttribute(size_t pool, int attribute, size_t *value) { *value = release_threshold; return attribute != 4; }
int cuMemPoolSetAttribute(size_t pool, int attribute, size_t *value) { release_threshold = *value; return attribute != 4; }
int cuMemAllocAsync(void **address, size_t size, size_t stream) {
  if (size > 1ul << 34 || posix_memalign(address, 256, size)) return OUT_OF_MEMORY;
  LOG("allocate %zu\n", stream);
  live_allocations++;
  return 0;
}
int cuMemFreeAsync(void *address, size_t stream) {
  LOG("free %zu\n", stream);
  live_allocations--;
  free(address);
  return 0;
}
int cuMemHostAlloc(void **address, size_t size, unsigned flags) {
  *address = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#ifdef MADV_DONTFORK
  madvise(*address, size, MADV_DONTFORK); /* A child process does not inherit pinned memory. */
#endif
  return 0;
}
int cuMemHostGetDevicePointer(void **device, void *host, unsigned flags) { *device = host; return 0; }
int cuMemcpyHtoD(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoH(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoDAsync(void *to, void *from, size_t size, size_t stream) {
  memcpy(to, from, size);
  return 0;
}

/* A module is the size of the clusters of its kernels, which is `cluster` when it is loaded. */
size_t cluster, largest_cluster = 16, refuses_modules;
int cuModuleLoadData(size_t **module, void *image) {
  if (refuses_modules) return NO_BINARY;
  *(*module = malloc(sizeof **module)) = cluster;
  live_modules++;
  return 0;
}
static int fits(size_t *function, size_t stream) { return *function <= (is_green(stream) ? 8 : largest_cluster); }
int cuOccupancyMaxActiveClusters(int *count, size_t *function, Config *config) {
  *count = fits(function, config->stream);
  return 0;
}
int cuModuleUnload(void *module) { LOG("unload\n"); free(module); live_modules--; return 0; }
int cuModuleGetFunction(void **function, void *module, char *name) { *function = module; return 0; }
int cuFuncSetAttribute(void *function, int attribute, int value) { return 0; }
int cuTensorMapEncodeTiled(uint64_t *map, int type, unsigned rank, uint64_t address,
                           uint64_t *extents, uint64_t *strides, unsigned *box, unsigned *steps,
                           int interleave, int swizzle, int promotion, int fill) {
  if (!has_context()) return INVALID_CONTEXT;
  if ((size_t)map % 64 || !address || address % 16 || rank != 2 || strides[0] % 16) return INVALID_VALUE;
  if (!extents[0] || !extents[1] || steps[0] != 1 || steps[1] != 1 || interleave || fill) return INVALID_VALUE;
  LOG("map %d %d: %zu %zu by %zu, box %u %u\n", type, swizzle, extents[0], extents[1], strides[0], box[0], box[1]);
  map[0] = address;
  return 0;
}
/* If `watched` is set, `seen` is the first word of that argument of the last launch. */
size_t watched, seen;
int cuLaunchKernelEx(Config *config, void *function, uint64_t **arguments, void **extra) {
  if (!has_context()) return INVALID_CONTEXT;
  if (!function || extra || config->count || !config->grid[2] || !config->block[2]) return INVALID_VALUE;
  if (!fits(function, config->stream)) return INVALID_CLUSTER_SIZE;
  if (watched) seen = *arguments[watched];
  /* MOCK_KERNEL="1 4096 64": a launch clears 4096 bytes of argument 1, or faults with 64 threads. */
  size_t cleared, bytes, faulting;
  if (getenv("MOCK_KERNEL") && sscanf(getenv("MOCK_KERNEL"), "%zu %zu %zu", &cleared, &bytes, &faulting) == 3) {
    if (config->block[0] == faulting) sticky_error = ILLEGAL_ADDRESS;
    if (!capturing_stream) memset((void *)*arguments[cleared], 0, bytes);
  }
  *(capturing_stream && config->stream == capturing_stream ? &captured_microseconds : &microseconds) += config->grid[0];
  LOG(contexts[depth] == GREEN ? "green launch %zu\n" : "launch %zu\n", config->stream);
  return 0;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (status) *status = !*function;
  return 0;
}
