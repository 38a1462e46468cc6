"""Choices that depend on the machine: the precision, the allocator, the compilation cache."""

import ctypes
import os
import platform
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from mp3d_jax.errors import Mp3dError

_CPU_INFO = Path("/proc/cpuinfo")
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def compute_dtype() -> np.dtype:
    """bfloat16 where the default device has it natively, else float32. MP3D_DTYPE overrides."""
    name = os.environ.get("MP3D_DTYPE") or ("bfloat16" if _has_bfloat16() else "float32")
    if name not in ("bfloat16", "float32"):
        raise Mp3dError(f"MP3D_DTYPE is {name!r}: set it to bfloat16 or float32, or unset it")
    return jnp.dtype(name)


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
        tempfile.TemporaryFile(dir=folder).close()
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
    if platform.libc_ver()[0] == "glibc" and (os.cpu_count() or 1) <= 8:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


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
