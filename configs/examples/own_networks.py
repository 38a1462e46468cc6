"""finetune_3d.py with the backbone and the lifter of my_networks.py, which start from noise.

python train.py configs/examples/own_networks.py --workdir runs/own

Name your labels and photos with the same flags as for that config.
"""

import dataclasses
from pathlib import Path

from flax import nnx
from my_networks import ConvCropNetwork, MlpLifter

from mp3d_jax.runtime import compute_dtype
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.pose3d_task import ChainTask


class OwnTask(ChainTask):
    def make_network(self, rngs: nnx.Rngs) -> ConvCropNetwork:
        return ConvCropNetwork(self.network, dtype=compute_dtype(), rngs=rngs)

    def make_lifter(self, rngs: nnx.Rngs) -> MlpLifter:
        return MlpLifter(self.lifter, dtype=compute_dtype(), rngs=rngs)


_base = load_recipe(Path(__file__).parents[1] / "finetune_3d.py")
recipe = dataclasses.replace(_base, task=OwnTask(**vars(_base.task)))
