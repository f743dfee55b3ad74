// One block takes 32 channels of one cloud: lanes take channels, and warps share the rows.

extern "C" __global__ void __launch_bounds__(THREADS)
summarize(const float* __restrict__ features, int count, int width, float* out) {
    __shared__ float tops[WARPS][WARP];
    const unsigned blocks_per_cloud = (width + WARP - 1) / WARP;
    const long long cloud = blockIdx.x / blocks_per_cloud;
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int channel = blockIdx.x % blocks_per_cloud * WARP + lane;

    float top = LOWEST_FLOAT;
    double total = 0;
    for (int row = warp; row < count && channel < width; row += WARPS) {
        const float value = features[(cloud * count + row) * width + channel];
        top = fmaxf(top, value), total += value;
    }
    tops[warp][lane] = top;
    total = sum_over_warps(total);  // its barriers also publish `tops`
    if (warp || channel >= width) return;
    for (int other = 1; other < WARPS; ++other) top = fmaxf(top, tops[other][lane]);
    out[2 * cloud * width + channel] = top;
    out[(2 * cloud + 1) * width + channel] = total / count;
}
