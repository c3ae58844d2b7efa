"""Whether a change can act at all on the small maps of a small image."""

from ablations.specs.variant import ModelSpec


def limits(parent: ModelSpec, child: ModelSpec, image_size: int) -> list[str]:
    """A sentence for each change that acts in only some of the blocks at this image size."""
    if parent.kernel_size == child.kernel_size:
        return []
    # The outer taps of the larger kernel meet only padding unless the map reaches them.
    shared_radius = min(parent.kernel_size, child.kernel_size) // 2
    sizes = child.map_sizes(image_size)
    acting = sum(side - 1 > shared_radius for side in sizes)
    if acting == len(sizes):
        return []
    return [
        f"At {image_size} px, kernel {child.kernel_size} differs from kernel {parent.kernel_size}"
        f" in {acting} of {len(sizes)} blocks; the other maps are too small."
    ]
