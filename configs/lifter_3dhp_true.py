"""Table 4's "MPI-INF GT": trained on MPI-INF-3DHP's true 2D joints, and scored on Human3.6M.

python -m mp3d_jax.training.cache configs/lifter_3dhp_true.py
python train.py configs/lifter_3dhp_true.py --workdir runs/lifter_3dhp_true

The paper: MPJPE 118.3 mm. We have not run this.
The lifter reads the 12 joints that COCO has too, and is scored on the 16 that Human3.6M has.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.geometry.skeletons import LIMBS
from mp3d_jax.training.box_lifter_task import BoxLifterTask
from mp3d_jax.training.command import load_recipe

_detected = load_recipe(Path(__file__).with_name("lifter_3dhp.py"))
_h36m = load_recipe(Path(__file__).with_name("lifter_h36m.py"))
assert isinstance(_detected.task, BoxLifterTask)
assert isinstance(_h36m.task, BoxLifterTask)

recipe = replace(
    _detected,
    task=replace(
        _detected.task,
        train=replace(_detected.task.train, detections=None),
        held_out=_h36m.task.held_out,
        network=replace(_detected.task.network, inputs=LIMBS.joints),
    ),
)
