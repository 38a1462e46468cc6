"""MubyNet's losses: on the volume (Eq. 1), on limb scores, and on decoded poses."""

import functools
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from mp3d_jax.geometry.rotations import facing, rotate
from mp3d_jax.models.mubynet.encoder import EncoderConfig
from mp3d_jax.models.mubynet.network import MubyNet
from mp3d_jax.models.mubynet.peaks import Peaks
from mp3d_jax.models.mubynet.volume import TruePeople, Volume, at, to_cells, true_volume
from mp3d_jax.training.losses import masked_mean
from mp3d_jax.training.recipe import Batch, Metrics

Scalar = Float[Array, ""]

_WEIGHTS = {"joints": 1.0, "volume_m": 6.0, "scale": 1.0, "limbs": 1.0, "attention_m": 6.0}
_SD_SHARE, _LEAST_SD_CELLS = 0.045, 0.8
"""A peak's width, as a share of the root of its person's area."""
_PRACTISED = 4
"""People of an image, and as many peaks of each joint, that limbs and attention learn from."""
_JITTER_SD, _REACH_SD = 0.5, 3.0
_SPARE_COUNT = 8
"""Added to the counts that divide a loss, so that a nearly empty batch does not weigh more."""


def forward(
    model: MubyNet, batch: Batch, trains: Collection[str]
) -> tuple[Scalar, Metrics, dict[str, Any]]:
    """The loss of the pieces that are trained, its terms, and what was worked out on the way."""
    config = model.encoder.config
    volume, fused = encode(model, batch)
    people = true_people(batch, config)
    draw = functools.partial(true_volume, shape=fused.shape[1:3], tree=config.tree)
    target, valid = jax.vmap(draw)(people)
    terms = {}
    if "joints" in trains:
        terms["joints"] = joint_loss(fused, target.heat, batch, config)
    if "volume" in trains:
        terms["volume_m"] = mpjpe_m(volume.poses_m, target.poses_m, valid)
        terms["scale"] = scale_loss(volume, target, valid)
    if "limbs" in trains:
        terms["limbs"] = limb_loss(model, volume, people, batch)
    if "attention" in trains:
        few = practised(people, batch["seed"])
        terms["attention_m"] = decoding_error_m(model, volume, few, "attention")
    loss = jnp.stack([_WEIGHTS[name] * term for name, term in terms.items()]).sum()
    return loss, terms, {"volume": volume, "logits": fused, "target": target}


def encode(model: MubyNet, batch: Batch) -> tuple[Volume, Array]:
    """Windows have no padding."""
    images = batch["image"]
    return model.encoder(images, jnp.tile(jnp.array(images.shape[1:3]), (len(images), 1)))


def true_people(batch: Batch, config: EncoderConfig) -> TruePeople:
    """The labels of `datasets.windows`, in the volume's own terms."""
    tree, camera_m = config.tree, batch["camera_m"]
    root = tree.pose_joints.index(tree.root)
    seen = batch["labelled"] & batch["posed"]
    R_view_camera = facing(jnp.sum(seen[..., None] * camera_m, -2) + jnp.array([0, 0, 1e-6]))
    usable = batch["posed"][..., root] & (seen[..., tree.in_pose].sum(axis=-1) >= 3)
    return TruePeople(
        to_cells(batch["xy_px"][:, :, tree.in_pose], config.cell_px),
        batch["labelled"][:, :, tree.in_pose],
        jnp.maximum(_SD_SHARE * jnp.sqrt(batch["area_px"]) / config.cell_px, _LEAST_SD_CELLS),
        rotate(R_view_camera, camera_m - camera_m[:, :, root, None]),
        batch["posed"] & usable[..., None],
    )


def joint_loss(
    fused: Float[Array, "batch row column joint"],
    target: Float[Array, "batch row column joint"],
    batch: Batch,
    config: EncoderConfig,
) -> Scalar:
    """Summed over the map, for each labelled joint. A perfect map costs 0."""
    if config.logistic:
        entropy = jax.scipy.special.entr(target) + jax.scipy.special.entr(1 - target)
        errors = optax.sigmoid_binary_cross_entropy(fused, target) - entropy
    else:
        errors = (fused - target) ** 2
    annotated = batch["annotated"][:, None, None, config.tree.in_pose]
    taught = (batch["counted"][..., None] & annotated) | batch["empty"][..., None]
    return jnp.sum(errors, where=taught) / (batch["labelled"].sum() + _SPARE_COUNT)


def mpjpe_m(
    poses_m: Float[Array, "*batch 3"],
    true_m: Float[Array, "*batch 3"],
    known: Bool[Array, "*batch"],
) -> Scalar:
    # The root's offset is exactly 0, where a norm has no gradient.
    distance = jnp.sqrt(jnp.sum((poses_m - true_m) ** 2, axis=-1) + 1e-10)
    return masked_mean(distance, known)


def scale_loss(volume: Volume, target: Volume, valid: Bool[Array, "batch row column _"]) -> Scalar:
    written = valid.any(axis=-1)
    errors = jnp.abs(volume.log_scale - target.log_scale)
    return masked_mean(errors, written)


def practised(people: TruePeople, seeds: Array) -> TruePeople:
    """The first few people of each image, with their joints about as far off as peaks are."""
    few = jax.tree.map(lambda x: x[:, :_PRACTISED], people)
    noise = jax.vmap(lambda seed: jax.random.normal(jax.random.key(seed), few.xy_cells.shape[1:]))
    return few._replace(
        xy_cells=few.xy_cells + _JITTER_SD * few.sd_cells[..., None, None] * noise(seeds)
    )


def limb_loss(model: MubyNet, volume: Volume, people: TruePeople, batch: Batch) -> Scalar:
    """Cross-entropy among the network's own peaks, and true joints, which are there from step 1."""
    scorer, heat = model.grouper.limbs, jax.lax.stop_gradient(volume.heat)
    tree = scorer.tree
    first, second = tree.pairs.T
    few = practised(people, batch["seed"])
    true_xy = few.xy_cells.swapaxes(1, 2)
    true_heat = jax.vmap(jax.vmap(at, (2, 0)))(heat, true_xy).clip(0, 1)
    peaks = jax.tree.map(
        lambda *both: jnp.concatenate(both, axis=2),
        Peaks(true_xy, true_heat, few.labelled.swapaxes(1, 2)),
        model.peaks(heat, _PRACTISED),
    )
    types = jnp.arange(len(first))
    logits = jax.vmap(scorer.__call__, (0, 0, 0, None))(
        volume, scorer.features(volume), peaks, types
    )

    offsets = peaks.xy_cells[:, None] - people.xy_cells[:, :, :, None]
    distance = jnp.linalg.norm(offsets, axis=-1) / people.sd_cells[..., None, None]
    distance = jnp.where(people.labelled[..., None], distance, jnp.inf)
    owner, owned = distance.argmin(axis=1), distance.min(axis=1) < _REACH_SD
    usable = peaks.valid & batch["annotated"][:, tree.in_pose, None]
    # Two peaks in a region without labels may well be one person's.
    judged = owned | jax.vmap(at)(batch["counted"], peaks.xy_cells)

    def ends(x: Array) -> tuple[Array, Array]:
        return x[:, first, :, None], x[:, second, None, :]

    taught = jnp.logical_and(*ends(usable)) & jnp.logical_or(*ends(judged))
    true = taught & jnp.logical_and(*ends(owned)) & jnp.equal(*ends(owner))
    errors = optax.sigmoid_binary_cross_entropy(logits, true)
    return jnp.sum(errors, where=taught) / (true.sum() + _SPARE_COUNT)


def decoding_error_m(model: MubyNet, volume: Volume, people: TruePeople, decoding: str) -> Scalar:
    decode = jax.vmap(getattr(model.grouper.poses, decoding))
    return mpjpe_m(decode(volume, people.xy_cells, people.labelled), people.poses_m, people.posed)
