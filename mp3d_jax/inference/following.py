"""A top-down model on video: the detector on key frames, and boxes from joints in between."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from flax import nnx

from mp3d_jax.functional.orientation import quarter_turns
from mp3d_jax.functional.top_down import best_score, better
from mp3d_jax.geometry.boxes import Detections, pairwise_iou
from mp3d_jax.geometry.people import People
from mp3d_jax.inference.appearance import ClipFrame
from mp3d_jax.inference.batching import on_devices
from mp3d_jax.inference.finder import Image, upload
from mp3d_jax.inference.top_down import TopDownFinder
from mp3d_jax.models.keypoints.crop_network import CropNetworkConfig
from mp3d_jax.tracking.following import Tracks, distinct, lies_on, moved, same_boxes
from mp3d_jax.tracking.stillness import changed_elsewhere

_RUN_FRAMES, _RUN_S, _RUN_BYTES = 12, 0.5, 2**27
"""The most from one key frame to the next. The pixels of a few runs are in memory at once."""
_CONTINUOUS = 0.5
"""The least similarity to the frame before at which people are worth following."""
_GOOD = 0.55
"""The share of their best possible score at which joints vouch for someone on their own.
In COCO's training photos, crops of the background score less, and 98% of the people more."""
_SUDDEN = 0.7
"""A score that falls to this share of the last one calls for the detector."""
_WELL_FRAMED = 0.6
"""The IoU of the box that was read and the box of its joints, under which it is read again."""
_INCUMBENT = 1.2
"""By how much a second reading of someone has to be better to replace the first."""


@dataclasses.dataclass
class Followed:
    """A frame, and its people so far."""

    frame: ClipFrame
    tracks: Tracks
    detected: People | None = None
    """What the detector found, if it ran."""

    @property
    def people(self) -> People:
        people = self.tracks.people
        people = people.take(np.argsort(-people.score, kind="stable"))
        return people.replace(overflow=None if self.detected is None else self.detected.overflow)


@dataclasses.dataclass
class Run:
    """What the frames since a key frame have to remember."""

    key: ClipFrame
    looked: Followed
    """The detector's last frame."""
    last: Followed
    watching: bool = True
    """Off once a change has turned out to be nobody, such as leaves or a screen."""


class VideoFinder(TopDownFinder):
    def __init__(self, finder: TopDownFinder) -> None:
        """The same weights on cheaper crops. Frames wait for each other, so a batch is small."""
        stage = nnx.clone(finder.stage)
        config = stage.keypoints.config
        if isinstance(config, CropNetworkConfig) and config.small_box_px and not config.mirrored:
            # Halfway between the two sizes that it was trained at. Smoothing makes up for it.
            patch_px = config.trunk.patch_px
            sides = zip(config.crop_size_px, config.small_crop_size_px, strict=True)
            width, height = ((a + b) // (2 * patch_px) * patch_px for a, b in sides)
            stage.keypoints.config = dataclasses.replace(config, crop_size_px=(width, height))
        super().__init__(stage, min(finder.batch_size, 2))

    def find_others(self, image: Image, known: People, min_score: float) -> People:
        """Those whom the detector finds beside the known people, in the image as it is."""
        [(boxes, _)] = self.search([image])
        boxes = boxes.take(self.stage.worth_a_crop(boxes, min_score))
        new = ~same_boxes(boxes.boxes_xyxy_px, known.box).any(axis=1)
        return self.kept(self.read([image], [boxes.take(new)]), min_score)[0]


class Follower:
    def __init__(self, finder: VideoFinder) -> None:
        self._finder, self.skeleton = finder, finder.skeleton

    def step(self, frame: ClipFrame, run: Run | None, min_score: float) -> Run:
        """One more frame, which is then `last`. It depends on no later one."""
        image = upload(frame.pixels)
        if run is None or _is_key(frame, run.key):
            [found] = self._finder.find([image], min_score)
            now = Followed(frame, self._distinct(Tracks.at_rest(found)), found)
            if run and not frame.starts_shot:
                self._extend([now], run.last.tracks, min_score, image)
            run = Run(frame, now, now)
        else:
            last = run.last.tracks
            read = self._read(image, last, min_score)
            steady = read.people.valid & (read.people.score > _SUDDEN * last.people.score)
            now = Followed(frame, self._distinct(read.take(steady | is_good(read.people))))
            people = now.tracks.people
            lost = len(people) < steady.sum() or np.any(is_good(last.people) & ~steady)
            boxes_px = np.vstack([run.looked.tracks.people.box, people.box]) / frame.factor
            before = run.looked.frame.small
            if lost or (run.watching and changed_elsewhere(before, frame.small, boxes_px)):
                now.detected = self._finder.find_others(image, people, min_score)
                new = self._add(now, Tracks.at_rest(now.detected))
                run.watching &= bool(lost or len(new.people))
                run.looked = now
            run.last = now
        return run

    def __call__(
        self, frames: Iterable[ClipFrame], before: People | None, min_score: float
    ) -> Iterator[tuple[People, People | None]]:
        """The people of each frame of one clip. Runs of frames spread over the devices.

        Whoever a key frame misses is then followed on from the run before, and a newcomer is
        followed back to their first frame. With the last frame of each run comes the `before`
        from which a later call can go on.
        """

        def work(frames: list[ClipFrame]) -> list[Followed]:
            run = None
            return [(run := self.step(frame, run, min_score)).last for frame in frames]

        held: list[Followed] = []
        for new in on_devices(work, _runs(frames)):
            if new[0].frame.starts_shot:
                yield from _finished(held, before)
                held, before = [], None
            if before is not None:
                self._extend(new, Tracks.at_rest(before), min_score)
            ending = new[-1].tracks.people
            for i, followed in enumerate(new):
                if followed.detected is not None:
                    earlier = [*held, *new[:i]][::-1]
                    self._extend(earlier, Tracks.at_rest(followed.detected), min_score)
            yield from _finished(held, before)
            held, before = new, ending
        yield from _finished(held, before)

    def _extend(
        self,
        frames: Sequence[Followed],
        tracks: Tracks,
        min_score: float,
        image: Image | None = None,
    ) -> None:
        """Follows people into the frames that lack them, for as long as their joints are good."""
        for followed in frames:
            ours, theirs = tracks.ahead(), followed.tracks.people
            same = lies_on(ours, theirs, self.skeleton) | same_boxes(ours.box, theirs.box)
            there = same.any(axis=1)
            if there.all():
                return
            own = image or upload(followed.frame.pixels)
            read = self._read(own, tracks.take(~there), min_score)
            tracks = self._add(followed, read.take(is_good(read.people)))

    def _add(self, followed: Followed, new: Tracks) -> Tracks:
        """Gives those of `new` who were not there yet, or who replace a poorer copy."""
        everyone, count = followed.tracks + new, len(followed.tracks.people)
        is_new = np.arange(len(everyone.people)) >= count
        kept = distinct(everyone.people, np.where(is_new, 1.0, _INCUMBENT), self.skeleton)
        followed.tracks = everyone.take(kept)
        return everyone.take(kept & is_new)

    def _distinct(self, tracks: Tracks) -> Tracks:
        return tracks.take(distinct(tracks.people, np.ones(len(tracks.people)), self.skeleton))

    def _read(self, image: Image, last: Tracks, min_score: float) -> Tracks:
        """The same people in this image, each turned upright as they last lay."""
        if not (count := len(last.people)):
            return last
        turns, size_px = quarter_turns(last.people, self.skeleton), image.region[2:]

        def read(corners_px: np.ndarray, wanted: np.ndarray) -> People:
            boxes = Detections(corners_px.astype("f4"), np.ones(count, "f4"), wanted)
            return self._finder.read_turned([image] * count, boxes, turns)

        people = read(last.ahead().box, np.ones(count, bool))
        tracks = moved(last.people, people, size_px)
        astray = np.diag(pairwise_iou(people.box, tracks.people.box)) < _WELL_FRAMED
        if (again := astray & tracks.people.valid).any():
            tracks = moved(last.people, better(read(tracks.people.box, again), people), size_px)
        people = tracks.people
        valid = people.valid & (people.score >= min_score)
        return tracks._replace(people=people.replace(valid=valid))


def is_good(people: People) -> np.ndarray:
    best = best_score(Detections(people.box, np.ones(len(people)), people.valid))
    return people.valid & (people.score >= _GOOD * best)


def _is_key(frame: ClipFrame, key: ClipFrame) -> bool:
    count = frame.position - key.position
    full = count >= _RUN_FRAMES or count * frame.pixels.nbytes >= _RUN_BYTES
    late = frame.time_s - key.time_s >= _RUN_S
    return frame.starts_shot or full or late or frame.cuts.similarity < _CONTINUOUS


def _runs(frames: Iterable[ClipFrame]) -> Iterator[list[ClipFrame]]:
    run: list[ClipFrame] = []
    for frame in frames:
        if run and _is_key(frame, run[0]):
            yield run
            run = []
        run.append(frame)
    if run:
        yield run


def _finished(
    run: Sequence[Followed], ending: People | None
) -> Iterator[tuple[People, People | None]]:
    for followed in run:
        yield followed.people, ending if followed is run[-1] else None
