#ifdef __CUDA_ARCH__
__device__ inline float tex_ptx_max_f32(float a, float b) {
  float r; asm("max.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r;
}
#endif

extern "C" __global__ void __launch_bounds__(64) f_kernel0(
    const float* __restrict__ A, float* __restrict__ B, int n) {
  int i = (int)blockIdx.x * 64 + (int)threadIdx.x;
  if (i < n) {
    int j = 0;
    B[i + j] = tex_ptx_max_f32(A[n + -1 - i] * 0.1f, 0.0f);
  }
}
