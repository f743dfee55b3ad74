// One block samples one cloud. Each thread keeps HELD points and their distances in registers;
// the distances of any further points live in `spilled`. A step costs one barrier.

constexpr float TAKEN = -1.0f;

// A distance as its bit pattern, which orders as the distance does and puts TAKEN last.
struct Candidate {
    int distance, index;
};

__device__ inline void consider(Candidate& best, float distance, int index) {
    if (__float_as_int(distance) > best.distance) best = {__float_as_int(distance), index};
}

__device__ inline Candidate best_in_warp(Candidate own) {
    const int distance = warp_max(own.distance);
    return {distance, -warp_max(own.distance == distance ? -own.index : -LARGEST_INT)};
}

extern "C" __global__ void __launch_bounds__(THREADS)
farthest_points(const float* __restrict__ points, int size, int count, float* spilled, int* chosen) {
    __shared__ Candidate of_warp[2][WARPS];  // two sets, so that a fast warp cannot overwrite one still being read
    constexpr int IN_REGISTERS = HELD * THREADS;
    const int thread = threadIdx.x;
    const float unreached = __int_as_float(0x7f800000);
    points += 3LL * blockIdx.x * size;
    chosen += (long long)blockIdx.x * count;
    spilled += (long long)blockIdx.x * max(size - IN_REGISTERS, 0);

    float3 own[HELD];
    float nearest[HELD];
#pragma unroll
    for (int slot = 0; slot < HELD; ++slot) {
        const int index = slot * THREADS + thread;
        own[slot] = point_at(points, min(index, size - 1));
        nearest[slot] = index < size ? unreached : TAKEN;
    }
    for (int index = IN_REGISTERS + thread; index < size; index += THREADS) spilled[index - IN_REGISTERS] = unreached;

    int pick = 0;
    if (thread == 0) chosen[0] = 0;
    for (int step = 1; step < count; ++step) {
        const float3 latest = point_at(points, pick);
        Candidate best = {-1, LARGEST_INT};
#pragma unroll
        for (int slot = 0; slot < HELD; ++slot) {
            const int index = slot * THREADS + thread;
            nearest[slot] = index == pick ? TAKEN : fminf(nearest[slot], squared_distance(own[slot], latest));
            consider(best, nearest[slot], index);
        }
        for (int index = IN_REGISTERS + thread; index < size; index += THREADS) {
            float& distance = spilled[index - IN_REGISTERS];
            distance = index == pick ? TAKEN : fminf(distance, squared_distance(point_at(points, index), latest));
            consider(best, distance, index);
        }
        best = best_in_warp(best);
        if (thread % WARP == 0) of_warp[step % 2][thread / WARP] = best;
        __syncthreads();
        pick = best_in_warp(of_warp[step % 2][thread % WARPS]).index;
        if (thread == 0) chosen[step] = pick;
    }
}
