"""Windows on photos, with everyone's joints in 2D and 3D, for training a bottom-up network."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image, ImageEnhance, ImageFilter

from mp3d_jax.datasets.batches import Example
from mp3d_jax.datasets.examples import Photo, decode
from mp3d_jax.datasets.labelling import in_image
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry import crops
from mp3d_jax.geometry.skeletons import Skeleton

Midpoints = tuple[tuple[str, str, str], ...]
"""(joint, one, another), in the order in which they are worked out."""

FAR_AHEAD_M = np.array([0, 0, 100], np.float32)
"""Where to put a pose that is already as a camera facing the person has it."""


@dataclasses.dataclass(frozen=True)
class WindowAugmentation:
    log_scale: float = 0.25
    """The standard deviation around the scale at which inference sees the photo."""
    largest_person: tuple[float, float] = (0.55, 1.3)
    """The range of a limit on the chosen person's size, over the window's."""
    anywhere_chance: float = 0.1
    """The window is not on a person."""
    rotation_deg: float = 12.0
    flip_chance: float = 0.5
    blur_chance: float = 0.2
    log_colour: float = 0.2

    def __post_init__(self) -> None:
        low, high = self.largest_person
        if not (0 < low <= high and min(self.log_scale, self.rotation_deg, self.log_colour) >= 0):
            raise Mp3dError(f"{self} is out of range. Give 0 < low <= high, and nothing below 0.")


def renamed(photo: Photo, source: Skeleton, target: Skeleton, midpoints: Midpoints) -> Photo:
    """With `target`'s joints. Those that it lacks, even as midpoints, are unlabelled and NaN."""
    in_3d = photo.joints_camera_m
    in_3d = np.full((*photo.labelled.shape, 3), np.nan) if in_3d is None else in_3d
    in_2d = np.where(photo.labelled[..., None], photo.joints_px, np.nan)
    columns = dict(zip(source.joints, np.dstack([in_2d, in_3d]).swapaxes(0, 1), strict=True))
    unknown = np.full((len(in_2d), 5), np.nan)
    for name, one, another in midpoints:
        columns.setdefault(name, (columns.get(one, unknown) + columns.get(another, unknown)) / 2)
    joints = np.stack([columns.get(name, unknown) for name in target.joints], axis=1, dtype="f4")
    return dataclasses.replace(
        photo,
        joints_px=np.nan_to_num(joints[..., :2]),
        labelled=np.isfinite(joints[..., 0]),
        joints_camera_m=joints[..., 2:],
    )


def annotated(source: Skeleton, target: Skeleton, midpoints: Midpoints) -> Bool[np.ndarray, " j"]:
    """Which of `target`'s joints a dataset ever labels."""
    names = set(source.joints)
    for name, *ends in midpoints:
        names |= {name} if names >= set(ends) else set()
    return np.isin(target.joints, list(names))


@dataclasses.dataclass(frozen=True, eq=False)
class Windows:
    """Cuts examples from one dataset's photos, once they are `renamed` to `skeleton`."""

    skeleton: Skeleton
    annotated: Bool[np.ndarray, " joint"]
    bystanders: bool
    """The dataset leaves people unlabelled, so only a labelled person's box teaches anything."""
    canvas_px: tuple[int, int]
    cell_px: int
    slots: int
    """Any further people become regions to ignore."""

    def whole(self, photo: Photo) -> Example:
        """All of the photo, on the wide canvas."""
        image = decode(photo)
        step = max(np.divide(image.size, self.canvas_px))
        T_image_window = np.column_stack([step * np.eye(2), np.full(2, (step - 1) / 2)])
        pixels = crops.cut(image, T_image_window, self.canvas_px)
        return self._labels(photo, image.size, T_image_window, self.canvas_px) | {"image": pixels}

    def augmented(
        self, photo: Photo, side_px: int, how: WindowAugmentation, rng: np.random.Generator
    ) -> Example:
        image, window_px = decode(photo), (side_px, side_px)
        size = np.array(image.size)
        step = max(np.sort(size)[::-1] / self.canvas_px) * np.exp(rng.normal(0, how.log_scale))
        centre, people = rng.uniform(0, size), np.flatnonzero(photo.labelled.any(axis=-1))
        if len(people) and (self.bystanders or rng.random() >= how.anywhere_chance):
            low, high = photo.boxes_xyxy_px[rng.choice(people)].reshape(2, 2)
            step = max(step, max(high - low) / (side_px * rng.uniform(*how.largest_person)))
            centre = (low + high) / 2 + rng.uniform(-0.3, 0.3, 2) * side_px * step
        # The window stays on the photo, or else the photo in the window.
        reach = np.abs(size - side_px * step) / 2
        centre = np.clip(centre, size / 2 - reach, size / 2 + reach)
        angle = rng.normal(0, np.radians(how.rotation_deg)) * rng.integers(2)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = step * turn * (-1 if rng.random() < how.flip_chance else 1, 1)
        T_image_window = np.column_stack([linear, centre - linear.sum(axis=1) * (side_px - 1) / 2])

        window = Image.fromarray(crops.cut(image, T_image_window, window_px))
        if rng.random() < how.blur_chance:
            window = window.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 1.5)))
        for kind in (ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Brightness):
            window = kind(window).enhance(rng.lognormal(0, how.log_colour))
        labels = self._labels(photo, image.size, T_image_window, window_px)
        return labels | {"image": np.asarray(window)}

    def _labels(
        self,
        photo: Photo,
        image_px: tuple[int, int],
        T_image_window: crops.Affine,
        window_px: tuple[int, int],
    ) -> Example:
        assert photo.joints_camera_m is not None
        T_window_image = crops.invert(T_image_window)
        determinant = np.linalg.det(T_window_image[:, :2])
        order = self.skeleton.mirror if determinant < 0 else np.arange(len(self.skeleton))
        xy_px = crops.transform(T_window_image, photo.joints_px)[:, order]
        labelled = photo.labelled[:, order] & in_image(xy_px, window_px) & ~photo.crowd[:, None]
        unpaired = self.skeleton.one_sided & (determinant < 0)
        labelled &= ~unpaired
        # Turning or mirroring the picture does the same to the camera.
        camera_m = photo.joints_camera_m[:, order].copy()
        camera_m[..., :2] = camera_m[..., :2] @ T_window_image[:, :2].T / abs(determinant) ** 0.5

        counts = labelled.sum(axis=-1)
        ranked = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        kept = ranked[: self.slots]
        ignored = ~photo.labelled.any(axis=-1) | photo.crowd
        ignored[ranked[self.slots :]] = True
        people = {
            "xy_px": xy_px.astype("f4"),
            "labelled": labelled,
            "area_px": (photo.area_px * abs(determinant)).astype("f4"),
            "camera_m": np.nan_to_num(camera_m),
            "posed": np.isfinite(camera_m).all(axis=-1),
        }
        example = {
            name: np.zeros((self.slots, *x.shape[1:]), x.dtype) for name, x in people.items()
        }
        for name, x in people.items():
            example[name][: len(kept)] = x[kept]

        columns, rows = (np.arange(side // self.cell_px) for side in window_px)
        centres = (np.dstack(np.meshgrid(columns, rows)) + 0.5) * self.cell_px - 0.5
        centres = crops.transform(T_image_window, centres)
        inside = _in_boxes(centres, photo.boxes_xyxy_px, self.cell_px / abs(determinant) ** 0.5)
        unknown = self.bystanders & in_image(centres, image_px)
        return example | {
            "annotated": self.annotated[order] & ~unpaired,
            # Where the annotated joints are all labelled; and where there is no joint of any kind.
            "counted": inside[..., kept].any(-1) | ~(inside[..., ignored].any(-1) | unknown),
            "empty": ~(inside.any(axis=-1) | unknown),
        }


def _in_boxes(
    xy_px: Float[np.ndarray, "row column 2"], boxes: Float[np.ndarray, "box 4"], room_px: float
) -> Bool[np.ndarray, "row column box"]:
    points = xy_px[:, :, None]
    return np.all((points >= boxes[:, :2] - room_px) & (points <= boxes[:, 2:] + room_px), axis=-1)
