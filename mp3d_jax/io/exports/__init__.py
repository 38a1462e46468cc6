"""A scene in other tools' formats."""

from mp3d_jax.io.exports.folder import FORMATS, export_scene, require_ids

__all__ = ["FORMATS", "export_scene", "require_ids"]
