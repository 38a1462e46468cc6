"""Make the shipped body file, and its parity fixture, from NAVER's Anny.

pip install torch anny==0.6.2 fast-simplification==0.2.0   # beside mp3d_jax, in a spare venv
python scripts/convert_anny.py
"""

from pathlib import Path

import anny
import fast_simplification
import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from mp3d_jax.models.body.skinning import BONES, MARKS
from mp3d_jax.weights.body import ANNY_FILE

VERSION = "0.6.2"
FIXTURE = Path(__file__).parents[1] / "tests" / "fixtures" / "anny_reference.npz"
FACES = 8000
PHENOTYPE = {"age": 0.75, "weight": 0.75, "height": 0.4}
"""An adult of ordinary build, midway between the sexes. Joints do not show these."""
SHAPES = (
    ("measure-upperarm-length",),
    ("measure-lowerarm-length",),
    ("measure-upperleg-height",),
    ("measure-lowerleg-height",),
    ("measure-shoulder-dist",),
    ("hip-scale-horiz",),
    ("measure-napetowaist-dist",),
    ("measure-waisttohip-dist",),
    ("measure-neck-height",),
    ("head-scale-horiz", "head-scale-vert", "head-scale-depth"),
)
SLIDER_PER_UNIT = 0.4
"""A unit of shape is then about as much as people differ, as SMPL's is."""
TRUNK = {"pelvis": "root", "spine1": "spine04", "spine2": "spine03", "spine3": "spine02"}
TRUNK |= {"neck": "neck01", "head": "head"}
LIMBS = {"hip": "upperleg01", "knee": "lowerleg01", "ankle": "foot", "collar": "clavicle"}
LIMBS |= {"shoulder": "upperarm01", "elbow": "lowerarm01", "wrist": "wrist"}
ANNY_NAMES = TRUNK | {
    f"{side}_{ours}": f"{theirs}.{side[0].upper()}"
    for ours, theirs in LIMBS.items()
    for side in ("left", "right")
}
R_OURS_ANNY = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


def run(model: anny.Anny, shape: np.ndarray, pose: torch.Tensor | None = None) -> dict:
    sliders = {
        f"{name}-incr": SLIDER_PER_UNIT * float(value)
        for names, value in zip(SHAPES, shape, strict=True)
        for name in names
    }
    return model(pose, PHENOTYPE, sliders, pose_parameterization="world-orient")


def ours(points: torch.Tensor) -> np.ndarray:
    return points[0].numpy() @ R_OURS_ANNY.T


def owners(model: anny.Anny, kept: list[int]) -> list[int]:
    """For each of Anny's bones, the nearest kept one at or above it, which it then moves with."""

    def owner(bone: int) -> int:
        return kept.index(bone) if bone in kept else owner(model.bone_parents[bone])

    return [owner(bone) for bone in range(model.bone_count)]


def simplified(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the vertices, unmoved, and faces between them. Most are in fingers and the face."""
    points, faces = fast_simplification.simplify(vertices, faces, target_count=FACES, agg=3)
    faces = KDTree(vertices).query(points)[1][faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    chosen, renumbered = np.unique(faces, return_inverse=True)
    return chosen, renumbered.reshape(-1, 3)


def convert(model: anny.Anny) -> dict[str, np.ndarray]:
    bones = [name for name in BONES if name in ANNY_NAMES]
    kept = [model.bone_labels.index(ANNY_NAMES[name]) for name in bones]
    owner = owners(model, kept)
    shaped = [run(model, shape) for shape in np.eye(len(SHAPES) + 1, len(SHAPES), -1)]
    vertices = np.stack([ours(body["rest_vertices"]) for body in shaped])
    regress = anny.KeypointsRegressor.coco(model, list(MARKS[:5]))
    points = np.concatenate(
        [
            [ours(body["rest_bone_heads"])[kept] for body in shaped],
            [ours(regress({"vertices": body["rest_vertices"]})) for body in shaped],
            vertices[:, [vertices[0, :, 1].argmax(), vertices[0, :, 1].argmin()]],
        ],
        axis=1,
    )
    chosen, faces = simplified(vertices[0], model.faces.numpy())
    weights = np.zeros((vertices.shape[1], len(bones)))
    columns = np.take(owner, model.vertex_bone_indices.numpy())
    np.add.at(weights, (np.indices(columns.shape)[0], columns), model.vertex_bone_weights.numpy())
    numbers = {
        "points": points[0],
        "point_directions": points[1:] - points[0],
        "template": vertices[0, chosen],
        "shape_directions": (vertices[1:] - vertices[0])[:, chosen],
        "weights": weights[chosen],
    }
    return {name: array.astype(np.float32) for name, array in numbers.items()} | {
        "bones": np.array(bones),
        "parents": np.array([-1, *(owner[model.bone_parents[bone]] for bone in kept[1:])]),
        "faces": faces.astype(np.int32),
        "anny_vertices": chosen.astype(np.int32),
    }


def reference(model: anny.Anny, body: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What Anny itself, with all its bones, makes of random poses and shapes."""
    random = np.random.default_rng(0)
    kept = [model.bone_labels.index(ANNY_NAMES[name]) for name in body["bones"]]
    poses = random.normal(0, 0.6, (3, len(kept), 3))
    # Below zero Anny has other targets, where we carry on in a straight line.
    shapes = random.uniform(0, 2.5, (3, len(SHAPES)))
    results = []
    for pose, shape in zip(poses, shapes, strict=True):
        turns = list(Rotation.from_rotvec(pose @ R_OURS_ANNY).as_matrix())
        for bone, parent in enumerate(body["parents"][1:], 1):
            turns[bone] = turns[parent] @ turns[bone]
        frames = run(model, shape)["rest_bone_poses"].clone()
        frames[0, :, :3, :3] = (
            torch.tensor(np.stack(turns)[owners(model, kept)]) @ frames[0, :, :3, :3]
        )
        results.append(ours(run(model, shape, frames)["vertices"])[body["anny_vertices"]])
    arrays = {"pose": poses, "shape": shapes, "vertices": np.stack(results)[:, ::4]}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


if __name__ == "__main__":
    if anny.__version__ != VERSION:
        raise SystemExit(f"Anny's defaults change between releases. Install anny=={VERSION}.")
    sliders = [f"{name}-incr" for names in SHAPES for name in names]
    model = anny.Anny(
        local_changes=sliders, skinning_method="lbs", phenotype_blendshapes="original"
    )
    body = convert(model)
    ANNY_FILE.parent.mkdir(exist_ok=True)
    np.savez_compressed(ANNY_FILE, **body)
    np.savez_compressed(FIXTURE, **reference(model, body))
    print(f"Wrote {len(body['template'])} vertices and {len(body['faces'])} faces to {ANNY_FILE}")
