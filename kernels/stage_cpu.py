"""The numba passes of a stage. Lanes run along channels, so a neighbour's features are one plain load.

`sums` is (B, S, 2, 3 + C): each centre's sums and sums of squares of offsets, then of features.
`scales` is (B, 3 + C): bandwidth, blend, and the factors that standardise offsets and each feature.
"""

import math
from typing import Any

import numpy as np

from pcstudio.kernels.code import adapt, std_from_sums
from pcstudio.kernels.cpu import kernel, round_up
from pcstudio.kernels.simd import (
    LANES,
    LOG2_E,
    TURN,
    cos_turns,
    exp2_plus,
    fma,
    gelu,
    inlined,
    load,
    maximum,
    negated,
    splat,
    store,
)

STD_FLOOR = 1e-5
_GAUSSIAN_UNIT = math.sqrt(LOG2_E / 2)  # exp(−t²/2) = 2**−(unit·t)²


@kernel
def sum_statistics(
    first: int,
    last: int,
    points: np.ndarray,
    features: np.ndarray,
    centres: np.ndarray,
    near: np.ndarray,
    centred: bool,
    sums: np.ndarray,
) -> None:
    (_, size, width), (_, count, k) = features.shape, near.shape
    rows = np.empty(k, np.int64)
    for item in range(first, last):
        cloud, centre = divmod(item, count)
        own = centres[cloud, centre]
        x = y = z = xx = yy = zz = np.float32(0)
        for slot in range(k):
            other = np.uint32(near[cloud, centre, slot])
            rows[slot] = (cloud * size + other) * width
            dx = points[cloud, other, 0] - points[cloud, own, 0]
            dy = points[cloud, other, 1] - points[cloud, own, 1]
            dz = points[cloud, other, 2] - points[cloud, own, 2]
            x, y, z, xx, yy, zz = x + dx, y + dy, z + dz, xx + dx * dx, yy + dy * dy, zz + dz * dz
        sums[cloud, centre, 0, 0], sums[cloud, centre, 0, 1], sums[cloud, centre, 0, 2] = x, y, z
        sums[cloud, centre, 1, 0], sums[cloud, centre, 1, 1], sums[cloud, centre, 1, 2] = xx, yy, zz

        # A Std is the same from any fixed origin, and one among the values avoids cancellation.
        origin_row = (cloud * size + (own if centred else near[cloud, 0, 0])) * width
        for channel in range(0, width, LANES):
            origin = load(features, origin_row + channel)
            total = squares = odd_squares = splat(0.0)  # two chains hide the latency of fma
            for pair in range(k // 2):
                even = load(features, rows[2 * pair] + channel) - origin
                odd = load(features, rows[2 * pair + 1] + channel) - origin
                total, squares, odd_squares = total + (even + odd), fma(even, even, squares), fma(odd, odd, odd_squares)
            if k % 2:
                even = load(features, rows[k - 1] + channel) - origin
                total, squares = total + even, fma(even, even, squares)
            store(sums, 2 * item * (3 + width) + 3 + channel, total, width - channel)
            store(sums, (2 * item + 1) * (3 + width) + 3 + channel, squares + odd_squares, width - channel)


@inlined
def _inverse_std(totals: np.ndarray, first: int, last: int, pairs: int) -> float:
    total = squares = 0.0
    for column in range(first, last):
        total, squares = total + totals[0, column], squares + totals[1, column]
    return 1 / max(std_from_sums(total, squares, pairs * (last - first)), STD_FLOOR)


@kernel
def find_scales(
    first: int, last: int, sums: np.ndarray, k: int, centred: bool, rule: tuple[float, float, float], scales: np.ndarray
) -> None:
    _, count, _, columns = sums.shape
    pairs = count * k
    for cloud in range(first, last):
        totals = np.zeros((2, columns))
        for centre in range(count):
            for power in range(2):
                for column in range(columns):
                    totals[power, column] += sums[cloud, centre, power, column]
        offset_scale = _inverse_std(totals, 0, 3, pairs)
        spread = 0.0
        for axis in range(3):
            spread += std_from_sums(totals[0, axis], totals[1, axis], pairs) * offset_scale / 3
        adapt(spread, rule, scales, cloud)
        scales[cloud, 2] = offset_scale
        shared = _inverse_std(totals, 3, columns, pairs)
        for column in range(3, columns):
            scales[cloud, column] = shared if centred else _inverse_std(totals, column, column + 1, pairs)


@inlined
def _accumulate(h: Any, p: Any, top: Any, total: Any) -> Any:
    value = (h + p) * p
    return maximum(top, value), total + value


@kernel
def pool(
    first: int,
    last: int,
    points: np.ndarray,
    features: np.ndarray,
    centres: np.ndarray,
    near: np.ndarray,
    centred: bool,
    scales: np.ndarray,
    frequency: np.ndarray,
    shift: np.ndarray,
    groups: np.ndarray,
    out: np.ndarray,
) -> None:
    (_, size, width), (_, count, k) = features.shape, near.shape
    slots = round_up(k, LANES)
    rows = np.empty(k, np.int64)
    # cos(a − b) = cos a·cos b + sin a·sin b, so the adaptive cosine needs one wave per neighbour and axis
    # and one per channel, not one for every pair of them.
    pairs = np.zeros((4, 3, slots), np.float32)  # the scaled offset; in Gaussian units; its cosine; its sine
    anchors = np.empty((2, 2 * width + LANES), np.float32)  # each channel's cosine and sine, times 1 − λ
    for item in range(first, last):
        cloud, centre = divmod(item, count)
        sharpness, blend, offset_scale = 1 / scales[cloud, 0], scales[cloud, 1], scales[cloud, 2]
        log_blend = np.float32(math.log2(max(blend, 1e-30)))
        if item == first or centre == 0:
            for channel in range(0, 2 * width, LANES):
                turns = load(shift, channel) * (sharpness / TURN)
                store(anchors, channel, cos_turns(turns) * (1 - blend), LANES)
                store(anchors, anchors.shape[1] + channel, cos_turns(turns - 0.25) * (1 - blend), LANES)

        own = centres[cloud, centre]
        x, y, z = points[cloud, own, 0], points[cloud, own, 1], points[cloud, own, 2]
        for slot in range(k):
            other = np.uint32(near[cloud, centre, slot])
            rows[slot] = (cloud * size + other) * width
            pairs[0, 0, slot] = (points[cloud, other, 0] - x) * offset_scale
            pairs[0, 1, slot] = (points[cloud, other, 1] - y) * offset_scale
            pairs[0, 2, slot] = (points[cloud, other, 2] - z) * offset_scale
        for offset in range(0, 3 * slots, LANES):
            t = load(pairs, offset) * sharpness
            store(pairs, 3 * slots + offset, t * _GAUSSIAN_UNIT, LANES)
            store(pairs, 6 * slots + offset, cos_turns(t * (1 / TURN)), LANES)
            store(pairs, 9 * slots + offset, cos_turns(fma(t, 1 / TURN, -0.25)), LANES)

        for group in range(len(groups)):
            channel, axis, is_wave = groups[group, 0], np.uint32(groups[group, 3]), groups[group, 4]
            gathers = channel < width  # the first half of H is the neighbour's, the second the centre's
            h = load(features, (cloud * size + own) * width + (channel if gathers else channel - width))
            origin = h if centred else splat(0.0)
            scale = load(scales, cloud * (3 + width) + 3 + channel) if gathers else h
            top, total = splat(-math.inf), splat(0.0)
            if is_wave:
                rate, phase = load(frequency, channel), load(shift, channel)
                for slot in range(k):
                    if gathers:
                        h = (load(features, rows[slot] + channel) - origin) * scale
                    top, total = _accumulate(h, cos_turns(fma(rate, pairs[0, axis, slot], phase)), top, total)
            else:
                anchor = load(shift, channel) * (sharpness * _GAUSSIAN_UNIT)
                cosine, sine = load(anchors, channel), load(anchors, anchors.shape[1] + channel)
                for slot in range(k):
                    if gathers:
                        h = (load(features, rows[slot] + channel) - origin) * scale
                    t = pairs[1, axis, slot] - anchor
                    wave = fma(pairs[2, axis, slot], cosine, pairs[3, axis, slot] * sine)
                    p = exp2_plus(fma(negated(t), t, log_blend), wave)
                    top, total = _accumulate(h, p, top, total)
            store(out, item * 2 * width + channel, gelu(fma(total, 1 / k, top)), groups[group, 1])
