"""Which column names stand for positions, colours, normals, intensity and labels."""

import re
from collections.abc import Container, Iterable

UNIT = r"\s*(\([^\d)]*\)|\[[^\d\]]*\])"


def _triples(*patterns: str, parts: Iterable[str] = "xyz") -> list[str]:
    return [" ".join(pattern.format(part) for part in parts) for pattern in patterns]


# Spellings of each role, best first: several columns, or one array that holds them all.
_SPELLINGS = {
    "points": [
        *_triples("{}", "pos{}", "position{}", "point{}", "{}coord", "{}coordinate", "coord{}", "{}m"),
        *_triples("points{}", parts="012"),
        *(
            f"{ground} {up}"
            for ground in ("x y", "easting northing", "east north", "e n", "longitude latitude", "lon lat")
            for up in ("z", "elevation", "elev", "height", "altitude", "alt", "h")
        ),
        *("points", "xyz", "positions", "pos", "coords", "coord", "vertices"),
    ],
    "colors": [
        *_triples("{}", "diffuse{}", parts=("red", "green", "blue")),
        *_triples("{}", "{}f", "color{}", parts="rgb"),
        *("colors", "colours", "color", "colour", "rgb", "rgba"),
    ],
    "normals": [*_triples("n{}", "normal{}"), *_triples("normals{}", parts="012"), "normals", "normal"],
    "intensity": ["intensity", "intensities"],
    "labels": ["label", "labels", "class", "classification"],
}
_WORDS = {word for spellings in _SPELLINGS.values() for spelling in spellings for word in spelling.split()}


def plain(name: str) -> str:
    """A name without case, unit, punctuation or CloudCompare's prefix: "scalar_Pos_X [m]" gives "posx"."""
    return re.sub(rf"^scalar_|{UNIT}$|[\s_.:]", "", name.strip().lower())


def is_known(name: str) -> bool:
    return plain(name) in _WORDS


def candidates(role: str, names: Iterable[str]) -> list[list[str]]:
    """Each set of `names` that spells `role`, best first."""
    found: dict[str, str] = {}
    for name in names:
        found.setdefault(plain(name), name)
    spellings = (spelling.split() for spelling in _SPELLINGS[role])
    return [[found[word] for word in words] for words in spellings if all(word in found for word in words)]


def unused(name: str, taken: Container[str]) -> str:
    """`name`, numbered if it is taken."""
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name}_{number}"
    return free
