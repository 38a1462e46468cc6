"""HG-RCNN's lifter for photos in the wild: lifter_h36m.py on MPI-INF-3DHP.

python -m mp3d_jax.training.cache configs/lifter_3dhp.py
python train.py configs/lifter_3dhp.py --workdir runs/lifter_3dhp

The paper (Table 1): PCK 71.3 on MuPoTS-3D. We have not run this.
Subject 8 is held out for validation, which is our choice.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.datasets.mpi_inf_3dhp import MpiInf3dhp
from mp3d_jax.geometry.skeletons import MUPOTS
from mp3d_jax.training.box_lifter_task import BoxLifterTask
from mp3d_jax.training.command import load_recipe

_h36m = load_recipe(Path(__file__).with_name("lifter_h36m.py"))
assert isinstance(_h36m.task, BoxLifterTask)
_TRAIN = MpiInf3dhp("mpi_inf_3dhp", subjects=(1, 2, 3, 4, 5, 6, 7))
# Every fifth frame of eight cameras, by the counts in the authors' mpii_get_sequence_info.m.
_POSES = 190_552

recipe = replace(
    _h36m,
    task=replace(
        _h36m.task,
        train=replace(_h36m.task.train, footage=_TRAIN),
        held_out=replace(_h36m.task.held_out, footage=replace(_TRAIN, subjects=(8,))),
        network=replace(_h36m.task.network, joints=MUPOTS.joints),
    ),
    run=replace(_h36m.run, steps=60 * _POSES // _h36m.run.batch_size),
)
