"""What the fuzz tests share. PCSTUDIO_FUZZ=100 runs a hundred times as many cases, the usual ones first."""

import io
import os
import re
import warnings

import numpy as np

_PIECES = [b"", b"\n", b"\r", b" ", b"-", b"0", b"nan", b"9" * 20, b"\xff" * 4, b"\0" * 4, b'"', b",", b";", b"1e999"]
_NUMBERS = [b"0", b"1", b"-1", b"2", b"255", b"65536", b"2147483648", b"1" + b"0" * 12, b"9" * 400, b"0.5", b"1e308"]


def mutated(content, rng):
    """`content` with a few bytes, numbers or lines changed, moved, repeated or cut off."""
    data = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at, length = rng.integers(len(data) + 1), int(2 ** rng.uniform(0, 6))
        words = list(re.finditer(rb"\d+" if rng.random() < 0.6 else rb"[^\n]+\n|\w+", bytes(data[:4096])))
        match rng.integers(12):
            case 0 | 1 | 2:
                data[at : at + 1] = rng.bytes(1)
            case 3 | 4 | 5:
                piece = pick(_PIECES, rng)
                data[at : at + (len(piece) if rng.random() < 0.6 else rng.integers(3))] = piece
            case 6 | 7 if words:
                data[slice(*pick(words, rng).span())] = pick(_NUMBERS, rng)
            case 8 | 9 if words:
                data[slice(*pick(words, rng).span())] = pick(words, rng)[0] * rng.integers(3)
            case 10:
                data[at:at] = data[at : at + length] * int(2 ** rng.uniform(0, 15) / length)
            case _:
                del data[at : at + length if rng.random() < 0.5 else None]
    return bytes(data)


def odd_array(array, rng):
    """An array like `array`, but of another shape or type, or with a value out of range."""
    array = np.atleast_1d(array).copy()
    match rng.integers(4):
        case 0:
            return pick([array[:0], array[:1], array[1:], array[..., 1:], array[..., :0], array.repeat(2, -1)], rng)
        case 1:
            return pick([array.T, array[None], array[..., None], array.ravel(), np.resize(array, ())], rng)
        case 2 if array.dtype.kind in "fiu":
            return array.astype(pick(["f2", "f8", ">f4", "i1", "u8", ">i8", "?", "c8", "U4", "S4", "m8[s]", "V8"], rng))
    if array.size and array.dtype.kind in "fiu":
        array.flat[rng.integers(array.size)] = np.array(pick([-1, -9, 99, 2e9, 1e30, np.nan, np.inf], rng)).astype(
            array.dtype
        )
    return array


def odd_npy(array, rng):
    """The bytes of an `odd_array`, at times under a header that lies."""
    stream, odd = io.BytesIO(), odd_array(array, rng)
    header = np.lib.format.header_data_from_array_1_0(odd)
    if rng.random() < 0.15:
        header["shape"] = pick([(10**12, 3), (10**12, 0), (0, 10**12), (10**9, 0, 3), (-1, -60), (2**70, 0)], rng)
        odd = odd if rng.random() < 0.5 else np.empty(0)
    np.lib.format.write_array_header_1_0(stream, header)
    content = stream.getvalue() + odd.tobytes("A")
    return mutated(content[:128], rng) + content[128:] if rng.random() < 0.1 else content


def pick(choices, rng):
    return choices[rng.integers(len(choices))]


def survive(rounds, attempt, name):
    """Call `attempt(rng)` with one seed after another. It may only finish, or refuse with an error that has `name`."""
    faults = {}
    for seed in range(int(rounds * float(os.environ.get("PCSTUDIO_FUZZ", 1)))):
        try:
            with warnings.catch_warnings(action="ignore"):
                attempt(np.random.default_rng(seed))
        except Exception as error:
            if not (isinstance(error, ValueError | OSError) and name in str(error)):
                faults.setdefault(re.sub(r"\d+", "", repr(error))[:60], f"seed {seed}: {error!r:.300}")
    assert not faults, "\n".join(faults.values())
