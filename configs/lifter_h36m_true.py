"""Table 4's "H36M GT": lifter_h36m.py trained on true 2D joints, and scored on detected ones.

python -m mp3d_jax.training.cache configs/lifter_h36m_true.py
python train.py configs/lifter_h36m_true.py --workdir runs/lifter_h36m_true

The paper: MPJPE 135.5 mm. We have not run this.
The lifter reads the joints that both Human3.6M and COCO have.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.geometry.skeletons import LIMBS
from mp3d_jax.training.box_lifter_task import BoxLifterTask
from mp3d_jax.training.command import load_recipe

_detected = load_recipe(Path(__file__).with_name("lifter_h36m.py"))
assert isinstance(_detected.task, BoxLifterTask)

recipe = replace(
    _detected,
    task=replace(
        _detected.task,
        train=replace(_detected.task.train, detections=None),
        network=replace(_detected.task.network, inputs=("nose", *LIMBS.joints)),
    ),
)
