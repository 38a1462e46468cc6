"""Choices that depend on the machine: the precision, the allocator, the compilation cache."""

import contextlib
import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.compilation_cache import decompress_executable

from mp3d_jax.errors import Mp3dError

_CPU_INFO = Path("/proc/cpuinfo")
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_precisions: list[str] = []


def compute_dtype() -> np.dtype:
    """That of `precision`, else of MP3D_DTYPE, else bfloat16 where the device has it natively."""
    name = _precisions[-1] if _precisions else os.environ.get("MP3D_DTYPE")
    name = name or ("bfloat16" if _has_bfloat16() else "float32")
    if name not in ("bfloat16", "float32"):
        raise Mp3dError(f"MP3D_DTYPE is {name!r}: set it to bfloat16 or float32, or unset it")
    return jnp.dtype(name)


@contextlib.contextmanager
def precision(name: str) -> Iterator[None]:
    """Within it, `compute_dtype` gives "float32" or "bfloat16", on every thread."""
    _precisions.append(name)
    try:
        yield
    finally:
        _precisions.pop()


def cpu_count() -> int:
    """The cores that this process may use, which under a scheduler are not all the machine's."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def enable_compilation_cache(*, small_programs: bool = True) -> None:
    """Keep compiled programs in the user's cache folder. Call this before anything compiles.

    Does nothing if JAX's cache is already configured or off, or if the folder cannot be written.
    """
    options = jax.config.values
    if options["jax_compilation_cache_dir"] is not None:
        return
    if not options["jax_enable_compilation_cache"]:
        return
    try:
        folder = _user_cache_folder() / "mp3d_jax" / "xla"
        folder.mkdir(parents=True, exist_ok=True)
        _remove_damaged_programs(folder)
    except (OSError, RuntimeError):  # RuntimeError: the user has no home folder.
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    # By default JAX keeps only what took a second to compile, and the small programs add up.
    if small_programs and "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def keep_freed_memory() -> None:
    """Have glibc keep XLA's scratch buffers, which it would map and fault in again on every call.

    This holds for the whole process, so only our own commands call it, before anything else.
    """
    # With many cores, threads would queue for the one arena that this needs.
    if platform.libc_ver()[0] == "glibc" and cpu_count() <= 8:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def collect_garbage_rarely() -> None:
    """Tracing makes millions of small objects, and Python would search them again and again."""
    gc.set_threshold(50_000, 10, 10)


def _remove_damaged_programs(folder: Path) -> None:
    """JAX never replaces one that a kill or a full disk cut short. Each is checked only once."""
    stamp = folder / "checked"
    since = stamp.stat().st_mtime_ns if stamp.exists() else 0
    stamp.write_text("Programs older than this file are whole.\n")
    for path in folder.glob("*-cache"):
        try:
            if path.stat().st_mtime_ns >= since:
                decompress_executable(path.read_bytes())
        except Exception:  # Which codec, and so which error, depends on what is installed.
            path.unlink(missing_ok=True)


def _has_bfloat16() -> bool:
    device = jax.local_devices()[0]
    if device.platform == "tpu":
        return True
    if device.platform == "gpu":
        # NVIDIA reports "8.0" or more from Ampere on; AMD reports a name such as "gfx90a".
        capability = str(getattr(device, "compute_capability", ""))
        major = capability.partition(".")[0]
        if major.isdigit():
            return int(major) >= 8
        return capability.startswith(("gfx908", "gfx90a", "gfx94", "gfx95", "gfx11", "gfx12"))
    try:
        flags = _CPU_INFO.read_text().split()
    except OSError:  # Not Linux. Emulated bfloat16 is slower than float32, so do not guess.
        return False
    return "avx512_bf16" in flags or "amx_bf16" in flags


def _user_cache_folder() -> Path:
    if chosen := os.environ.get("XDG_CACHE_HOME"):
        return Path(chosen)
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local")
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
