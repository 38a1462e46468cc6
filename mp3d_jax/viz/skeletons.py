"""How a skeleton is drawn: in results, and in the pictures of training, datasets and reports."""

import colorsys
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.scene import Person
from mp3d_jax.viz.canvas import BACKGROUND, Canvas, Colour

INFERRED_OPACITY = 0.55
_PALETTE = (
    (255, 138, 40),
    (30, 195, 255),
    (255, 90, 165),
    (110, 220, 70),
    (175, 130, 255),
    (250, 210, 30),
    (20, 215, 180),
    (255, 90, 85),
)
_GOLDEN_TURN = 0.381966
_TORSO = ("left_shoulder", "right_shoulder", "right_hip", "left_hip")
_FACE = ("nose", "_eye", "_ear")


def colour_of(person: Person) -> Colour:
    if 0 <= person.id < len(_PALETTE):
        return _PALETTE[person.id]
    red, green, blue = colorsys.hsv_to_rgb(person.id * _GOLDEN_TURN % 1, 0.62, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def pale(colour: Colour) -> Colour:
    """The shade of a person's left side."""
    red, green, blue = (round(255 - 0.33 * (255 - channel)) for channel in colour)
    return red, green, blue


def draw_person(
    canvas: Canvas,
    person: Person,
    xy: Float[np.ndarray, "joint 2"],
    skeleton: Skeleton,
    width: float,
) -> None:
    """Draw `person` in their colour, with their joints at `xy`, and limbs `width` pixels thick."""
    colour, names = colour_of(person), skeleton.joints
    shades = [pale(colour) if name.startswith("left_") else colour for name in names]
    widths = [width * (0.45 if name.endswith(_FACE) else 1.0) for name in names]
    if set(_TORSO) <= set(names):
        canvas.polygon(xy[skeleton.indices(*_TORSO)], colour, 0.28)
    draw_skeleton(canvas, xy, skeleton.bones, shades, widths, np.asarray(person.confidence) > 0)


def draw_skeleton(
    canvas: Canvas,
    xy: Float[np.ndarray, "joint 2"],
    bones: Sequence[tuple[int, int]],
    colour: Colour | Sequence[Colour],
    width: float | Sequence[float],
    seen: bool | Bool[np.ndarray, " joint"] = True,
) -> None:
    """A joint at NaN is left out with its bones, and one that is not `seen` is faint.

    The last three arguments hold one value, or one for each joint. A bone takes its far end's.
    """
    shades = [tuple(shade) for shade in np.broadcast_to(colour, (len(xy), 3)).tolist()]
    widths, solid = (np.broadcast_to(x, len(xy)).tolist() for x in (width, seen))
    for a, b in bones:
        if solid[a] and solid[b]:  # A dark edge keeps a line visible on a photo of its own colour.
            canvas.line(xy[[a, b]], BACKGROUND, widths[b] + 2, 0.6)
        else:
            canvas.line(xy[[a, b]], shades[b], 0.7 * widths[b], INFERRED_OPACITY)
    for a, b in bones:
        if solid[a] and solid[b]:
            canvas.line(xy[[a, b]], shades[b], widths[b])
    for point, shade, size, is_solid in zip(xy, shades, widths, solid, strict=True):
        if is_solid:
            canvas.dot(point, 0.85 * size, shade)
        else:
            canvas.dot(point, 0.6 * size, shade, INFERRED_OPACITY)
