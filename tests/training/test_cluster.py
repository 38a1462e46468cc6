import json
import shutil
import signal
import subprocess
import types

import pytest

from mp3d_jax.errors import Mp3dError
from mp3d_jax.training import cluster
from mp3d_jax.training.cluster import cluster_arguments
from tests.training.toy_runs import ROOT, assert_same_run, saved_steps, train_apart, train_here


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


@pytest.mark.slow
def test_two_processes_with_their_own_caches_are_killed_and_give_the_result_of_one(
    tmp_path, unbroken
):
    caches = [tmp_path / f"node-{i}" for i in range(2)]
    own = [
        {"JAX_ENABLE_COMPILATION_CACHE": "true", "JAX_COMPILATION_CACHE_DIR": str(cache)}
        | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        for cache in caches
    ]
    killed = [environment | {"TOY_FAULT": "SIGKILL at 8"} for environment in own]
    assert train_apart(tmp_path, environments=killed)[0] == [-signal.SIGKILL] * 2
    statuses, outputs = train_apart(tmp_path, environments=own)
    assert statuses == [0, 0]
    assert "From step 0" not in outputs[0]
    assert_same_run(tmp_path, unbroken)
    # Had process 0 alone found the step compiled, GPUs would wait for each other forever.
    assert list((tmp_path / "compiled").glob("jit__update*"))
    assert not [path for cache in caches for path in cache.glob("jit__update*")]
    seen = [set((tmp_path / f"seen-{i}").read_text().split()) for i in range(2)]
    assert len(seen[0]) == len(seen[1])
    assert sorted(map(int, [*seen[0], *seen[1]])) == list(range(9 * 16))
    assert ["train 9" in text or "Exported" in text for text in outputs] == [True, False]
    assert len(list((tmp_path / "tensorboard").iterdir())) == 2  # Process 0's, of each try.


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
    ("tasks", "visible", "more", "device_ids"),
    [
        ("4(x2)", "0,1,2,3", {}, [1]),
        ("2(x2)", "0,1,2,3", {}, [2, 3]),
        ("4,2", "0,1,2,3", {"SLURM_NODEID": "1"}, [2, 3]),
        ("1(x2)", "0,1,2,3", {}, []),
        ("4(x2)", "3", {}, []),
        ("2(x2)", "0,1", {"SLURM_GPUS_PER_TASK": "h100:2"}, []),
        ("2(x2)", "2,3", {"SLURM_GPUS_ON_NODE": "4"}, []),
        ("2(x2)", "0,1,2,3", {"JAX_LOCAL_DEVICE_IDS": "3"}, None),
    ],
)
def test_slurm_tasks_use_every_gpu_once(tasks, visible, more, device_ids):
    environment = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_TASKS_PER_NODE": tasks}
    environment |= {"SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": visible} | more
    arguments = cluster_arguments(environment)
    assert arguments == {"cluster_detection_method": "slurm", "local_device_ids": device_ids}


@pytest.mark.parametrize(("status", "requeued"), [(143, "requeue 7\n"), (0, ""), (1, "")])
def test_the_batch_script_requeues_only_a_run_that_was_stopped(tmp_path, status, requeued):
    for name, body in ("srun", f"exit {status}"), ("scontrol", 'echo "$@"'):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    command = [shutil.which("bash"), ROOT / "configs" / "train.sbatch"]
    environment = {"PATH": str(tmp_path), "SLURM_JOB_ID": "7"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, requeued)


def test_an_idle_gpu_stops_a_run_unless_the_cpu_was_asked_for(tmp_path, monkeypatch):
    options = {"jax_platforms": None, "jax_platform_name": ""}
    stand_in = types.SimpleNamespace(
        config=types.SimpleNamespace(values=options), default_backend=lambda: "cpu"
    )
    monkeypatch.setattr(cluster, "jax", stand_in)
    monkeypatch.setattr(cluster, "_ROOT", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    cluster.refuse_idle_gpu()
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev" / "nvidia3").touch()
    with pytest.raises(Mp3dError, match=r"cuda12.*JAX_PLATFORMS=cpu"):
        train_here(tmp_path / "run")
    options["jax_platforms"] = "cpu"
    cluster.refuse_idle_gpu()
    options["jax_platforms"] = None
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    cluster.refuse_idle_gpu()


@pytest.mark.parametrize(
    "values", [("127.0.0.1:1", "", ""), ("127.0.0.1", "2", "0"), ("127.0.0.1:1", "2", "2")]
)
def test_half_a_cluster_is_refused(values):
    names = "MP3D_COORDINATOR", "MP3D_PROCESS_COUNT", "MP3D_PROCESS_ID"
    with pytest.raises(Mp3dError, match="HOST:PORT"):
        cluster_arguments(dict(zip(names, values, strict=True)))
