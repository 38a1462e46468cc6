"""finetune.py with a loss of your own: here, one that keeps the heatmaps sharp.

python train.py configs/examples/own_loss.py --workdir runs/sharp --task.entropy-weight 0.2

Name your labels and photos with the same flags as for that config.
"""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.keypoint_task import KeypointTask
from mp3d_jax.training.recipe import Batch, Metrics


@dataclasses.dataclass(frozen=True)
class SharpTask(KeypointTask):
    entropy_weight: float = 0.1
    """Of the heatmaps' entropy."""

    def extra_losses(self, model: Any, outputs: dict[str, Any], batch: Batch) -> Metrics:
        log_p = jax.nn.log_softmax(outputs["logits"], axis=(-2, -1))
        entropy = -jnp.sum(jnp.exp(log_p) * log_p, axis=(-2, -1))
        return {"entropy": self.entropy_weight * jnp.mean(entropy * batch["present"])}


_base = load_recipe(Path(__file__).parents[1] / "finetune.py")
recipe = dataclasses.replace(_base, task=SharpTask(**vars(_base.task)))
