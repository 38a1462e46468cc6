"""The 2D stage of any model: from images to people."""

import jax

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.bottom_up import BottomUp
from mp3d_jax.inference.person_boxes import BoxFinder
from mp3d_jax.inference.top_down import TopDown
from mp3d_jax.inference.whole_image import WholeImage
from mp3d_jax.runtime import compute_dtype
from mp3d_jax.weights.folder import ModelFolder
from mp3d_jax.weights.hg_rcnn import KIND as HG_RCNN
from mp3d_jax.weights.hg_rcnn import load_hg_rcnn
from mp3d_jax.weights.mubynet import KIND as MUBYNET
from mp3d_jax.weights.mubynet import load_mubynet
from mp3d_jax.weights.parts import (
    load_crop_network,
    load_detector,
)

Finder = TopDown | WholeImage | BottomUp


def load_finder(model: ModelFolder, skeleton: Skeleton, batch_size: int | None) -> Finder:
    batch_size = batch_size or (1 if jax.default_backend() == "cpu" else 8)
    dtype = compute_dtype()
    if model.kind == MUBYNET:
        return BottomUp(load_mubynet(model, dtype), batch_size)
    if model.kind == HG_RCNN:
        network = load_hg_rcnn(model, dtype)
        if len(set(network.config.keypoints.joints) & set(skeleton.joints)) < 3:
            raise Mp3dError(
                "This model's lifter knows fewer than three of the joints that it finds. "
                f"In model.json, name them as the lifter does: {' '.join(skeleton.joints)}"
            )
        return WholeImage(network, batch_size)
    find_boxes = BoxFinder(*load_detector(model, dtype), batch_size)
    return TopDown(find_boxes, load_crop_network(model, dtype))
