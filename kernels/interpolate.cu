// One warp serves one query: every lane works out the same weights, then the lanes share the channels.

constexpr int NEIGHBOURS = 6;

extern "C" __global__ void __launch_bounds__(THREADS)
interpolate(const float* __restrict__ queries, const float* __restrict__ own, const float* __restrict__ points,
            const float* __restrict__ features, const int* __restrict__ near, int count, int own_width, int size,
            int width, int k, float* out) {
    const int blocks_per_cloud = (count + WARPS - 1) / WARPS;
    const long long cloud = blockIdx.x / blocks_per_cloud;
    const int query = blockIdx.x % blocks_per_cloud * WARPS + threadIdx.x / WARP, lane = threadIdx.x % WARP;
    if (query >= count) return;
    const long long item = cloud * count + query;

    const float* rows[NEIGHBOURS];
    float weights[NEIGHBOURS], total = 0;
#pragma unroll
    for (int slot = 0; slot < NEIGHBOURS; ++slot) {
        const long long other = cloud * size + near[item * k + min(slot, k - 1)];
        rows[slot] = features + other * width;
        weights[slot] = slot < k ? 1 / (squared_distance(point_at(points, other), point_at(queries, item)) + 1e-8f) : 0;
        total += weights[slot];
    }
    const float share = 1 / total;
    out += item * (own_width + width);
    for (int channel = lane; channel < own_width; channel += WARP) out[channel] = own[item * own_width + channel];
    for (int channel = lane; channel < width; channel += WARP) {
        float mixed = 0;
#pragma unroll
        for (int slot = 0; slot < NEIGHBOURS; ++slot) mixed += rows[slot][channel] * weights[slot];
        out[own_width + channel] = mixed * share;
    }
}
