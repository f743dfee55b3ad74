"""The benchmarks' class and part names, in their official order."""

SHAPENET_PART_COUNTS = {
    "airplane": 4, "bag": 2, "cap": 2, "car": 4, "chair": 4, "earphone": 3, "guitar": 3, "knife": 2,
    "lamp": 4, "laptop": 2, "motorbike": 6, "mug": 2, "pistol": 3, "rocket": 3, "skateboard": 3, "table": 3,
}  # fmt: skip
# The release numbers a category's parts and does not name them.
SHAPENET_PARTS = [f"{name} {part}" for name, count in SHAPENET_PART_COUNTS.items() for part in range(count)]


def shapenet_category_parts() -> dict[int, list[int]]:
    return {
        label: [SHAPENET_PARTS.index(f"{name} {part}") for part in range(count)]
        for label, (name, count) in enumerate(SHAPENET_PART_COUNTS.items())
    }
