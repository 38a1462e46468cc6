import json
import signal

import pytest

from mp3d_jax.errors import Mp3dError
from mp3d_jax.training.engine.cluster import cluster_arguments
from tests.training.toy_runs import assert_same_run, saved_steps, train_apart, train_here


def split_arrays(workdir):
    shardings = json.loads((workdir / "checkpoints/9/state/_sharding").read_text())
    return sum("devices" in json.loads(text)["partition_spec"] for text in shardings.values())


@pytest.mark.parametrize(("flags", "split"), [([], 0), (["--run.shard-parameters"], 8)])
def test_eight_devices_give_the_result_of_one(tmp_path, unbroken, flags, split):
    statuses, (output,) = train_apart(tmp_path, *flags, devices=8)
    assert statuses == [0]
    assert "on 8 × cpu" in output
    assert split_arrays(tmp_path) == split  # Four kernels and their momenta.
    assert_same_run(tmp_path, unbroken)


def test_two_processes_give_the_result_of_one(tmp_path, unbroken):
    statuses, outputs = train_apart(tmp_path, environments=[{}, {}])
    assert statuses == [0, 0]
    assert_same_run(tmp_path, unbroken)
    seen = [(tmp_path / f"seen-{i}").read_text().split() for i in range(2)]
    assert len(seen[0]) == len(seen[1])
    assert sorted(map(int, seen[0] + seen[1])) == list(range(9 * 16))
    assert ["train 9" in text or "Exported" in text for text in outputs] == [True, False]
    assert len(list((tmp_path / "tensorboard").iterdir())) == 1


def test_sigterm_to_one_process_saves_both_and_one_device_resumes(tmp_path):
    saving_memory = "--run.shard-parameters", "--run.rematerialise", "--run.micro-batches", "2"
    stopped = tmp_path / "stopped"
    statuses, outputs = train_apart(
        stopped, *saving_memory, devices=2, environments=[{}, {"TOY_FAULT": "SIGTERM at 4"}]
    )
    assert statuses == [128 + signal.SIGTERM] * 2
    assert "Saved step 5 on SIGTERM" in outputs[0]
    assert saved_steps(stopped) == [3, 5]
    reference = train_here(tmp_path / "reference", micro_batches=2)
    assert_same_run(train_here(stopped, micro_batches=2), reference)


@pytest.mark.parametrize(
    "environment",
    [{}, {"SLURM_NTASKS": "8"}, {"SLURM_STEP_NUM_TASKS": "1"}, {"OMPI_COMM_WORLD_SIZE": "2"}],
)
def test_a_lone_process_joins_nothing(environment):
    assert cluster_arguments(environment) == {}


@pytest.mark.parametrize(
    ("tasks", "visible", "device_ids"),
    [("8", "0,1,2,3", None), ("2", "0,1,2,3", []), ("8", "3", [])],
)
def test_slurm_tasks_use_every_gpu_once(tasks, visible, device_ids):
    environment = {"SLURM_STEP_NUM_TASKS": tasks, "SLURM_STEP_NUM_NODES": "2"}
    arguments = cluster_arguments(environment | {"CUDA_VISIBLE_DEVICES": visible})
    assert arguments == {"cluster_detection_method": "slurm", "local_device_ids": device_ids}


@pytest.mark.parametrize(
    "values", [("127.0.0.1:1", "", ""), ("127.0.0.1", "2", "0"), ("127.0.0.1:1", "2", "2")]
)
def test_half_a_cluster_is_refused(values):
    names = "MP3D_COORDINATOR", "MP3D_PROCESS_COUNT", "MP3D_PROCESS_ID"
    with pytest.raises(Mp3dError, match="HOST:PORT"):
        cluster_arguments(dict(zip(names, values, strict=True)))
