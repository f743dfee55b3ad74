// Placed before every .cu file. NVRTC has no standard headers, so only built-ins are used.

constexpr int WARP = 32;
constexpr int THREADS = 256;
constexpr int WARPS = THREADS / WARP;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int LARGEST_INT = 0x7fffffff;
constexpr float LOWEST_FLOAT = -3.402823466e38f;
constexpr float TURN = 6.283185307f;
constexpr float LOG2_E = 1.442695041f;

__device__ inline int warp_sum(int value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(ALL_LANES, value);
#else
    for (int step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
#endif
}

__device__ inline int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL_LANES, value);
#else
    for (int step = WARP / 2; step; step /= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
#endif
}

__device__ inline double warp_sum(double value) {
    for (int step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

// The sum of one value from each warp, lane by lane, in a fixed order. Every thread of the block must call it.
__device__ inline double sum_over_warps(double value) {
    __shared__ double parts[WARPS][WARP];
    __syncthreads();
    parts[threadIdx.x / WARP][threadIdx.x % WARP] = value;
    __syncthreads();
    double total = 0;
    for (int warp = 0; warp < WARPS; ++warp) total += parts[warp][threadIdx.x % WARP];
    return total;
}

__device__ inline float3 point_at(const float* points, long long row) {
    return make_float3(points[3 * row], points[3 * row + 1], points[3 * row + 2]);
}

// No step is fused, so that every backend rounds alike and ties agree.
__device__ inline float squared_distance(float3 a, float3 b) {
    const float x = a.x - b.x, y = a.y - b.y, z = a.z - b.z;
    return __fadd_rn(__fadd_rn(__fmul_rn(x, x), __fmul_rn(y, y)), __fmul_rn(z, z));
}

// The hardware's sine and cosine are accurate only within half a turn of zero.
__device__ inline float small_angle(float turns) { return TURN * (turns - rintf(turns)); }

__device__ inline double sample_std(double sum, double squares, double count) {
    return sqrt(fmax(squares - sum * sum / count, 0.0) / fmax(count - 1, 1.0));
}

// Writes the adaptive code's bandwidth and blend. A negative fixed value means that it adapts.
__device__ inline void adapt(double spread, float sigma0, float fixed_sigma, float fixed_blend, float* settings) {
    settings[0] = (fixed_sigma < 0 ? sigma0 * (1 + spread) : fixed_sigma) + 1e-6;
    settings[1] = fixed_blend < 0 ? 1 / (1 + exp((0.1 - spread) * 10)) : fixed_blend;
}
