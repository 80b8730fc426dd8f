#include <dlfcn.h>
#include <pthread.h>

/* The driver is loaded at the first call, so that building needs no CUDA header or library. */
#define TEX_DRIVER(X)                                                                       \
  X(cuGetErrorName, int, const char**)                                                      \
  X(cuCtxGetCurrent, void**)                                                                \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                \
  X(cuLibraryLoadData, void**, const void*, void*, void*, unsigned, void*, void*, unsigned) \
  X(cuLibraryGetKernel, void**, void*, const char*)                                         \
  X(cuKernelGetFunction, void**, void*)                                                     \
  X(cuFuncSetAttribute, void*, int, int)                                                    \
  X(cuPointerGetAttribute, void*, int, const void*)                                         \
  X(cuMemHostAlloc, void**, size_t, unsigned)                                               \
  X(cuMemAllocAsync, void**, size_t, void*)                                                 \
  X(cuMemFreeAsync, void*, void*)                                                           \
  X(cuStreamSynchronize, void*)                                                             \
  X(cuTensorMapEncodeTiled, void*, int, unsigned, const void*, const uint64_t*,             \
    const uint64_t*, const unsigned*, const unsigned*, int, int, int, int)                  \
  X(cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,      \
    unsigned, void*, void**, void**)
#define TEX_DECLARE(name, ...) int (*name)(__VA_ARGS__);
#define TEX_FIND(name, ...) \
  if (!(*(void**)&tex_driver.name = dlsym(library, #name))) return;
#define TEX_CUDA(name, ...) tex_checked(#name, tex_driver.name(__VA_ARGS__))

enum {
  TEX_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  TEX_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14,
  TEX_POINTER_MEMORY_TYPE = 2,
  TEX_CAPTURE_RELAXED = 2,
  TEX_PROMOTED_TO_128_BYTES = 2,
  TEX_PROMOTED_TO_256_BYTES = 3,
  TEX_PORTABLE_AND_MAPPED = 3
};

typedef struct {
  const unsigned char* image;
  void* library;
} tex_cubin;

typedef struct {
  tex_cubin* cubin;
  const char* symbol;
  int most_dynamic_bytes;
  bool has_large_clusters;
  void* handle;
} tex_kernel;

/* What one call holds. */
typedef struct {
  void* stream;
  int* fault_word;
  char* workspace;
} tex_call;

static struct { TEX_DRIVER(TEX_DECLARE) bool found; } tex_driver;
static pthread_once_t tex_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t tex_lock = PTHREAD_MUTEX_INITIALIZER;
/* Pinned host memory, which has the same address on every GPU. */
static int* tex_fault_word;

static void tex_find_driver(void) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) return;
  TEX_DRIVER(TEX_FIND)
  tex_driver.found = true;
}

static tex_status tex_checked(const char* function, int result) {
  if (!result) return TEX_OK;
  const char* name = NULL;
  tex_driver.cuGetErrorName(result, &name);
  return tex_fail(TEX_DEVICE_ERROR, "%s gave %s (%d)", function, name ? name : "an error", result);
}

static tex_status tex_connect(void) {
  pthread_once(&tex_once, tex_find_driver);
  if (!tex_driver.found)
    return tex_fail(TEX_DEVICE_ERROR, "no NVIDIA driver for CUDA 13 was found (libcuda.so.1)");
  void* context = NULL;
  if (!tex_driver.cuCtxGetCurrent(&context) && context) return TEX_OK;
  return tex_fail(TEX_DEVICE_ERROR, "this thread has no CUDA context; call cudaSetDevice first");
}

static inline tex_status tex_check_on_gpu(const tex_view* view) {
  unsigned type = 0;
  if (tex_is_empty(view)) return TEX_OK;
  if (!tex_driver.cuPointerGetAttribute(&type, TEX_POINTER_MEMORY_TYPE, view->data)) return TEX_OK;
  return tex_fail(TEX_BAD_ARGUMENT, "%s is not in memory that CUDA has allocated", view->name);
}

static tex_status tex_load(tex_kernel* kernels, int count) {
  if (TEX_CAN_FAULT && !tex_fault_word) {
    TEX_TRY(TEX_CUDA(cuMemHostAlloc, (void**)&tex_fault_word, sizeof(int), TEX_PORTABLE_AND_MAPPED));
    *tex_fault_word = 0;
  }
  for (tex_kernel* kernel = kernels; kernel < kernels + count; kernel++) {
    tex_cubin* cubin = kernel->cubin;
    if (!cubin->library)
      TEX_TRY(TEX_CUDA(cuLibraryLoadData, &cubin->library, cubin->image, 0, 0, 0, 0, 0, 0));
    if (!kernel->handle)
      TEX_TRY(TEX_CUDA(cuLibraryGetKernel, &kernel->handle, cubin->library, kernel->symbol));
  }
  return TEX_OK;
}

/* The kernel's function in the current context. */
static tex_status tex_function_of(const tex_kernel* kernel, void** function) {
  TEX_TRY(TEX_CUDA(cuKernelGetFunction, function, kernel->handle));
  if (kernel->most_dynamic_bytes)
    TEX_TRY(TEX_CUDA(cuFuncSetAttribute, *function, TEX_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                     kernel->most_dynamic_bytes));
  if (kernel->has_large_clusters)
    TEX_TRY(TEX_CUDA(cuFuncSetAttribute, *function, TEX_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
  return TEX_OK;
}

static tex_status tex_begin(tex_call* call, long long workspace_bytes, tex_kernel* kernels,
                            void** functions, int count) {
  /* Loading is no part of a graph that this thread may be capturing. */
  int mode = TEX_CAPTURE_RELAXED;
  TEX_TRY(TEX_CUDA(cuThreadExchangeStreamCaptureMode, &mode));
  pthread_mutex_lock(&tex_lock);
  tex_status status = tex_load(kernels, count);
  call->fault_word = tex_fault_word;
  pthread_mutex_unlock(&tex_lock);
  for (int n = 0; n < count && !status; n++) status = tex_function_of(kernels + n, functions + n);
  tex_driver.cuThreadExchangeStreamCaptureMode(&mode);
  TEX_TRY(status);
  if (call->fault_word) TEX_TRY(tex_take_fault(call->fault_word));
  if (workspace_bytes <= 0) return TEX_OK;
  return TEX_CUDA(cuMemAllocAsync, (void**)&call->workspace, workspace_bytes, call->stream);
}

/* `shape` is the grid, the block and the bytes of dynamic shared memory. */
static inline bool tex_has_threads(const long long shape[7]) {
  for (int n = 0; n < 6; n++)
    if (shape[n] <= 0) return false;
  return true;
}

static inline tex_status tex_check_launch(const char* stage, const long long shape[7],
                                          const long long most[8], const long long cluster[3]) {
  static const char* const what[] = {
      "blocks along blockIdx.x",   "blocks along blockIdx.y",   "blocks along blockIdx.z",
      "threads along threadIdx.x", "threads along threadIdx.y", "threads along threadIdx.z",
      "bytes of shared memory",    "threads in a block"};
  for (int n = 0; n < 8 && tex_has_threads(shape); n++) {
    long long needed = n < 7 ? shape[n] : shape[3] * shape[4] * shape[5];
    if (needed > most[n])
      return tex_fail(TEX_BAD_ARGUMENT, "the stage %s needs %lld %s, but the GPU allows %lld",
                      stage, needed, what[n], most[n]);
    if (n < 3 && needed % cluster[n])
      return tex_fail(TEX_BAD_ARGUMENT, "the stage %s has %lld %s, which is no multiple of %lld",
                      stage, needed, what[n], cluster[n]);
  }
  return TEX_OK;
}

static inline tex_status tex_launch(tex_call* call, void* function, const long long shape[7],
                                    void** arguments) {
  if (!tex_has_threads(shape)) return TEX_OK;
  return TEX_CUDA(cuLaunchKernel, function, shape[0], shape[1], shape[2], shape[3], shape[4],
                  shape[5], shape[6], call->stream, arguments, NULL);
}

/* A tensor map, in elements. `type` and `swizzle` are as the driver numbers them. */
typedef struct {
  const char* name;
  int rank, element_bytes, type, swizzle;
  bool is_loaded, is_stored;
  long long offset, extents[5], strides[5];
  unsigned box[5];
} tex_map;

static inline bool tex_map_is_empty(const tex_map* map) {
  for (int n = 0; n < map->rank; n++)
    if (map->extents[n] <= 0) return true;
  return false;
}

static inline tex_status tex_check_map(const tex_map* map, const long long shape[7]) {
  if (!tex_has_threads(shape)) return TEX_OK;
  if (tex_map_is_empty(map)) {
    if (!map->is_loaded || !map->is_stored) return TEX_OK;
    return tex_fail(TEX_BAD_ARGUMENT, "%s is empty, and one map both loads and stores", map->name);
  }
  const long long chunk = 16 / map->element_bytes, beyond = (1ll << 40) / map->element_bytes;
  if (map->offset % chunk)
    return tex_fail(TEX_BAD_ARGUMENT, "the tensor map of %s is not aligned to 16 bytes", map->name);
  for (int n = 0; n < map->rank; n++) {
    long long extent = map->extents[n], stride = map->strides[n];
    bool fits = n ? stride >= 0 && stride < beyond && stride % chunk == 0 : stride == 1;
    if (extent > INT32_MAX || (extent > 1 && !fits))
      return tex_fail(TEX_BAD_ARGUMENT,
                      "the tensor map of %s has an extent of %lld with a stride of %lld; it needs "
                      "extents below 2^31, a first stride of 1, and others in steps of 16 bytes",
                      map->name, extent, stride);
  }
  return TEX_OK;
}

/* The driver allows no extent of 0, so a map of an empty tensor gets one element of its own.
   Loads find zeros there, and stores go to another, which nothing reads. */
static inline tex_status tex_stand_in(bool is_stored, const char** start) {
  static char* elements;
  int mode = TEX_CAPTURE_RELAXED;
  tex_status status = TEX_OK;
  TEX_TRY(TEX_CUDA(cuThreadExchangeStreamCaptureMode, &mode));
  pthread_mutex_lock(&tex_lock);
  if (!elements) {
    status = TEX_CUDA(cuMemHostAlloc, (void**)&elements, 32, TEX_PORTABLE_AND_MAPPED);
    if (!status) __builtin_memset(elements, 0, 32);
  }
  if (!status) *start = elements + 16 * is_stored;
  pthread_mutex_unlock(&tex_lock);
  tex_driver.cuThreadExchangeStreamCaptureMode(&mode);
  return status;
}

static inline tex_status tex_encode_map(void* target, const tex_map* map, const void* buffer,
                                        const long long shape[7]) {
  static const unsigned steps[5] = {1, 1, 1, 1, 1};
  if (!tex_has_threads(shape)) return TEX_OK;
  const bool is_empty = tex_map_is_empty(map);
  const char* start = NULL;
  if (is_empty) TEX_TRY(tex_stand_in(map->is_stored, &start));
  else start = (const char*)buffer + map->offset * map->element_bytes;
  uint64_t extents[5], strides[6] = {0};
  for (int n = 0; n < map->rank; n++) {
    extents[n] = is_empty ? 1 : map->extents[n];
    strides[n] = extents[n] > 1 ? map->strides[n] * map->element_bytes : 16;
  }
  /* A tile tends to span a short row, so that to fetch ahead in it only doubles requests. */
  const bool is_short = extents[0] * map->element_bytes <= 256;
  const int promotion = is_short ? TEX_PROMOTED_TO_128_BYTES : TEX_PROMOTED_TO_256_BYTES;
  return TEX_CUDA(cuTensorMapEncodeTiled, target, map->type, map->rank, start, extents, strides + 1,
                  map->box, steps, 0, map->swizzle, promotion, 0);
}

/* The multiplier and the shift with which a kernel divides by `divisor`. */
static inline void tex_reciprocal_of(long long divisor, int bits, unsigned long long words[2]) {
  unsigned long long positive = divisor < 1 ? 1 : divisor;
  words[1] = positive == 1 ? 0 : 64 - __builtin_clzll(positive - 1);
  words[0] = (((__uint128_t)1 << (bits - 1 + words[1])) + positive - 1) / positive;
}

static tex_status tex_end(tex_call* call, tex_status status) {
  if (call->workspace) tex_driver.cuMemFreeAsync(call->workspace, call->stream);
  return status;
}

static tex_status tex_wait(void* stream) {
  TEX_TRY(tex_connect());
  TEX_TRY(TEX_CUDA(cuStreamSynchronize, stream));
  pthread_mutex_lock(&tex_lock);
  tex_status status = tex_fault_word ? tex_take_fault(tex_fault_word) : TEX_OK;
  pthread_mutex_unlock(&tex_lock);
  return status;
}
