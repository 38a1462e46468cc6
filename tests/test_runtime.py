import os
from types import SimpleNamespace

import jax
import pytest
from jax._src.compilation_cache import compress_executable

from mp3d_jax import runtime
from mp3d_jax.errors import Mp3dError

FOLDER, MIN_TIME = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"


@pytest.mark.parametrize(
    ("platform", "detail", "expected"),
    [
        ("cpu", "flags : avx2 avx512_bf16", "bfloat16"),
        ("cpu", "flags : avx2 amx_bf16", "bfloat16"),
        ("cpu", "flags : avx2 avx512f", "float32"),
        ("cpu", None, "float32"),  # macOS and Windows have no such file.
        ("gpu", "7.5", "float32"),
        ("gpu", "8.0", "bfloat16"),
        ("gpu", "12.0", "bfloat16"),
        ("gpu", "gfx906", "float32"),
        ("gpu", "gfx942", "bfloat16"),
        ("tpu", None, "bfloat16"),
    ],
)
def test_dtype_follows_the_hardware(platform, detail, expected, monkeypatch, tmp_path):
    device = SimpleNamespace(platform=platform, compute_capability=detail)
    monkeypatch.delenv("MP3D_DTYPE", raising=False)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    monkeypatch.setattr(runtime, "_CPU_INFO", tmp_path / "cpuinfo")
    if detail:
        (tmp_path / "cpuinfo").write_text(detail)
    assert runtime.compute_dtype().name == expected


def test_the_environment_overrides_the_dtype(monkeypatch):
    for name in ("float32", "bfloat16"):
        monkeypatch.setenv("MP3D_DTYPE", name)
        assert runtime.compute_dtype().name == name
    monkeypatch.setenv("MP3D_DTYPE", "half")
    with pytest.raises(Mp3dError, match="MP3D_DTYPE is 'half'"):
        runtime.compute_dtype()


@pytest.fixture
def cache_home(monkeypatch, tmp_path):
    """JAX's defaults and a cache folder of the test's own."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv(MIN_TIME.upper(), raising=False)
    defaults = {FOLDER: None, MIN_TIME: 1.0, "jax_enable_compilation_cache": True}
    before = {name: jax.config.values[name] for name in defaults}
    for name, value in defaults.items():
        jax.config.update(name, value)
    yield tmp_path / "cache"
    for name, value in before.items():
        jax.config.update(name, value)


def test_cache_goes_to_the_users_folder_and_keeps_small_programs(cache_home):
    runtime.enable_compilation_cache()
    assert jax.config.values[FOLDER] == str(cache_home / "mp3d_jax" / "xla")
    assert jax.config.values[MIN_TIME] == 0


def test_the_users_own_cache_is_left_alone(cache_home, tmp_path):
    jax.config.update(FOLDER, str(tmp_path))
    runtime.enable_compilation_cache()
    assert (jax.config.values[FOLDER], jax.config.values[MIN_TIME]) == (str(tmp_path), 1)
    assert not cache_home.exists()


def test_an_unwritable_folder_means_no_cache(cache_home):
    cache_home.write_text("A file in the way stops even root.")
    runtime.enable_compilation_cache()
    assert jax.config.values[FOLDER] is None


def test_a_program_that_was_cut_short_leaves_the_cache(cache_home):
    (folder := cache_home / "mp3d_jax" / "xla").mkdir(parents=True)
    program = compress_executable(bytes(range(256)))
    (folder / "jit_whole-1-cache").write_bytes(program)
    (folder / "jit_cut-2-cache").write_bytes(program[:100])
    runtime.enable_compilation_cache()
    assert [path.name for path in folder.glob("*-cache")] == ["jit_whole-1-cache"]


def test_precision_overrides_the_environment_without_changing_it(monkeypatch):
    monkeypatch.setenv("MP3D_DTYPE", "bfloat16")
    with runtime.precision("float32"):
        assert (runtime.compute_dtype().name, os.environ["MP3D_DTYPE"]) == ("float32", "bfloat16")
    assert runtime.compute_dtype().name == "bfloat16"
