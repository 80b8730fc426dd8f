// Lets a C++ compiler take tex's CUDA text as it is. It includes no header, which keeps a
// compile short and users' names free of macros.

struct tex_index { unsigned x, y, z; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

extern "C" {
extern tex_index threadIdx, blockIdx, blockDim, gridDim;
extern thread_local unsigned char tex_shared[];
void __syncthreads();
void __syncwarp(unsigned mask = ~0u);
unsigned long long tex_exchange(unsigned mask, unsigned long long bits, int source_lane);
int tex_lane();
void tex_poll();
void __cluster_barrier_wait();
void* __cluster_map_shared_rank(const void* place, unsigned rank);
}

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one after another on one thread of the host. Unlike `static`, this can follow `extern`.
#define __shared__ thread_local
// An address among the static shared arrays, by which the blocks of a cluster find them all.
extern "C" void* tex_static_shared() {
  static __shared__ char anchor;
  return &anchor;
}
// tex waits right after it arrives.
inline void __cluster_barrier_arrive() {}
inline void __cluster_barrier_arrive_relaxed() {}

extern "C" {
#define TEX_UNARY(name) double name(double) noexcept; float name##f(float) noexcept;
#define TEX_BINARY(name) double name(double, double) noexcept; float name##f(float, float) noexcept;
TEX_UNARY(exp) TEX_UNARY(exp2) TEX_UNARY(expm1) TEX_UNARY(log) TEX_UNARY(log2) TEX_UNARY(log1p)
TEX_UNARY(sqrt) TEX_UNARY(sin) TEX_UNARY(cos) TEX_UNARY(tanh) TEX_UNARY(erf) TEX_UNARY(fabs)
TEX_UNARY(floor) TEX_UNARY(ceil) TEX_UNARY(trunc) TEX_UNARY(rint)
TEX_UNARY(tan) TEX_UNARY(asin) TEX_UNARY(acos) TEX_UNARY(atan) TEX_UNARY(sinh) TEX_UNARY(cosh)
TEX_UNARY(asinh) TEX_UNARY(acosh) TEX_UNARY(atanh) TEX_UNARY(log10) TEX_UNARY(exp10)
TEX_UNARY(erfc) TEX_UNARY(lgamma) TEX_BINARY(atan2)
TEX_BINARY(fmin) TEX_UNARY(cbrt) TEX_BINARY(hypot) TEX_BINARY(fmod) TEX_BINARY(pow) TEX_BINARY(copysign)
}
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float __fmul_rn(float a, float b) { volatile float r = a * b; return r; }
inline double __dmul_rn(double a, double b) { volatile double r = a * b; return r; }
inline double rsqrt(double a) { return 1 / sqrt(a); }
inline float rsqrtf(float a) { return 1 / sqrtf(a); }
template <class T> bool isinf(T a) { return __builtin_isinf(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline float __int_as_float(int a) { return __builtin_bit_cast(float, a); }
inline int __float_as_int(float a) { return __builtin_bit_cast(int, a); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int n = 0; n < 4; ++n) result |= (bytes >> (choices >> 4 * n & 7) * 8 & 255) << 8 * n;
  return result;
}
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

// In place of the wrappers that hold PTX.
inline float tex_ptx_min_f32(float a, float b) { return a != a || b != b ? a + b : a < b ? a : b; }
inline float tex_ptx_max_f32(float a, float b) { return a != a || b != b ? a + b : a > b ? a : b; }
inline float __nvvm_ex2_approx_ftz_f(float a) { return a < -126 ? 0 : __builtin_exp2f(a); }
inline float tex_ptx_reciprocal_f32(float a) { return 1 / a; }
inline float tex_ptx_hardware_log2_f32(float a) { return __builtin_log2f(a); }
inline void tex_ptx_atomic_add_vector_f32(float* a, const float* b) {
  for (int n = 0; n < 4; ++n) a[n] += b[n];
}
inline float tex_ptx_sigmoid_f32(float a) { return 1 / (1 + __builtin_expf(-a)); }
inline float tex_ptx_widen_f16(unsigned short a) { return __builtin_bit_cast(_Float16, a); }
#define TEX_SATURATE(name, T, low, high) \
  inline T tex_ptx_saturate_f32_##name(float a) { \
    return a != a ? 0 : a <= (long double)(low) ? low : a >= (long double)(high) ? high : (T)a; \
  }
TEX_SATURATE(i8, signed char, -128, 127) TEX_SATURATE(u8, unsigned char, 0, 255)
TEX_SATURATE(i16, short, -32768, 32767) TEX_SATURATE(u16, unsigned short, 0, 65535)
TEX_SATURATE(i32, int, -__INT_MAX__ - 1, __INT_MAX__) TEX_SATURATE(u32, unsigned, 0u, ~0u)
TEX_SATURATE(i64, long long, -__LONG_LONG_MAX__ - 1, __LONG_LONG_MAX__)
TEX_SATURATE(u64, unsigned long long, 0ull, ~0ull)
inline unsigned short tex_ptx_to_float16_f32(float a) {
  return __builtin_bit_cast(unsigned short, (_Float16)a);
}
inline unsigned short tex_ptx_to_bfloat16_f32(float a) {
  unsigned bits = __builtin_bit_cast(unsigned, a), kept = bits >> 16, dropped = bits & 0xffff;
  return a != a ? 0x7fff : kept + (dropped > 0x8000 || (dropped == 0x8000 && kept % 2));
}
inline float tex_ptx_through_bfloat16_f32(float a) {
  return __builtin_bit_cast(float, (unsigned)tex_ptx_to_bfloat16_f32(a) << 16);
}
// The 8-bit floats are worked out from their definition, and so check tex's own bit tricks.
inline float tex_float8(unsigned code, int digits, int bias) {
  int exponent = code >> digits, fraction = code % (1 << digits);
  return __builtin_ldexpf(fraction + (exponent ? 1 << digits : 0), (exponent ?: 1) - bias - digits);
}
inline unsigned char tex_nearest_float8(float a, int digits, int bias, unsigned last) {
  if (a != a) return 0x7f;
  float size = __builtin_fabsf(a);
  unsigned code = 0;
  for (; code < last; ++code) {
    float tie = (tex_float8(code, digits, bias) + tex_float8(code + 1, digits, bias)) / 2;
    if (size < tie || (size == tie && code % 2 == 0)) break;
  }
  return code | (__builtin_signbit(a) ? 0x80 : 0);
}
inline float tex_ptx_widen_f8e4m3(unsigned char a) {
  return a % 128 == 127 ? __builtin_nanf("") : (a < 128 ? 1 : -1) * tex_float8(a % 128, 3, 7);
}
inline float tex_ptx_widen_f8e5m2(unsigned char a) { return tex_ptx_widen_f16(a << 8); }
inline unsigned char tex_ptx_to_float8_e4m3fn_f32(float a) { return tex_nearest_float8(a, 3, 7, 0x7e); }
inline unsigned char tex_ptx_to_float8_e5m2_f32(float a) { return tex_nearest_float8(a, 2, 15, 0x7b); }
#define TEX_LANES(name, long_name) \
  inline float tex_ptx_widen_lane_##name(const unsigned char* a, int b) { return tex_ptx_widen_##name(a[b]); } \
  inline void tex_ptx_round_pair_##name(unsigned char* a, float b, float c) { \
    a[0] = tex_ptx_to_##long_name##_f32(b), a[1] = tex_ptx_to_##long_name##_f32(c); \
  }
TEX_LANES(f8e4m3, float8_e4m3fn) TEX_LANES(f8e5m2, float8_e5m2)

// A lane outside the caller's segment of `width` lanes gives the caller's own value.
template <class T> T tex_shuffle(unsigned mask, T value, int source, int width) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bool inside = source >= 0 && source / width == tex_lane() / width;
  bits = tex_exchange(mask, bits, inside ? source : tex_lane());
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T> T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  return tex_shuffle(mask, value, tex_lane() / width * width + (lane & (width - 1)), width);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int delta, int width = 32) {
  return tex_shuffle(mask, value, tex_lane() - delta, width);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, int delta, int width = 32) {
  return tex_shuffle(mask, value, tex_lane() + delta, width);
}
// This one may also read from an earlier segment.
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  int source = tex_lane() ^ bits;
  return tex_shuffle(mask, value, source / width > tex_lane() / width ? -1 : source, 32);
}

// Threads take turns only at barriers, shuffles and `while`, so plain accesses are atomic and in order.
#define TEX_ATOMIC(name, updated) \
  template <class T, class V> T name(T* place, V given) { \
    T old = *place, value = given; \
    *place = updated; \
    return old; \
  }
template <class T> __attribute__((no_sanitize("undefined"))) T tex_wrapping_sum(T a, T b) {
  return a + b;
}
TEX_ATOMIC(atomicAdd, tex_wrapping_sum(old, value))
TEX_ATOMIC(atomicMin, value < old ? value : old)
TEX_ATOMIC(atomicMax, value > old ? value : old)
TEX_ATOMIC(atomicAnd, old & value)
TEX_ATOMIC(atomicOr, old | value)
TEX_ATOMIC(atomicXor, old ^ value)
TEX_ATOMIC(atomicExch, value)
template <class T, class V, class W> T atomicCAS(T* place, V expected, W value) {
  T old = *place;
  if (old == (T)expected) *place = value;
  return old;
}
inline void tex_ptx_prefetch_u8(const void* place) { __builtin_prefetch(place); }
inline void __threadfence() { asm volatile("" ::: "memory"); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }
#define TEX_ORDERED(name, T) \
  inline T tex_ptx_load_acquire_##name(T* place) { return *(volatile T*)place; } \
  inline void tex_ptx_store_release_##name(T* place, T value) { *(volatile T*)place = value; }
TEX_ORDERED(i32, int) TEX_ORDERED(u32, unsigned) TEX_ORDERED(f32, float) TEX_ORDERED(f64, double)
TEX_ORDERED(i64, long long) TEX_ORDERED(u64, unsigned long long)

// A thread that spins lets the others of its block run.
#define while(...) while (tex_poll(), (__VA_ARGS__))

// Calls a kernel as the driver does, from an array of pointers to its arguments.
template <int... N, class... A> void tex_spread(void (*kernel)(A...), void** arguments) {
  kernel(*(A*)arguments[N]...);
}
template <class... A> void tex_call(void (*kernel)(A...), void** arguments) {
  tex_spread<__integer_pack(int(sizeof...(A)))...>(kernel, arguments);
}
#define TEX_ENTRY(kernel) \
  extern "C" void kernel##_entry(void** arguments) { tex_call(kernel, arguments); }
