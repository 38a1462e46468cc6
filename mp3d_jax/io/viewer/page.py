"""The page: its markup, then a scene's records as a stream, then its scripts."""

import base64
import hashlib
import json
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from string import Template

from mp3d_jax.io.files import replacing
from mp3d_jax.io.viewer.records import records
from mp3d_jax.scene import Scene

# They share one global scope, and each uses only those before it.
_SCRIPTS = (
    *("three/three.min", "records", "skinning", "tags", "photo", "table", "player"),
    *("figures", "ground", "frustum", "viewpoint", "magnifier", "space", "main"),
)


def write_viewer(scene: Scene, path: Path, *, progress: Callable[[], None] | None = None) -> None:
    """Write the page, calling `progress` after each frame."""
    style, scripts = _asset("style.css"), [_asset(f"{name}.js") for name in _SCRIPTS]
    policy = (
        f"default-src 'none'; script-src {' '.join(map(_digest, scripts))}; "
        f"style-src {_digest(style)}; img-src data:; base-uri 'none'; form-action 'none'"
    )
    markup = Template(_asset("page.html")).substitute(
        policy=policy, style=style, three_licence=_asset("three/LICENSE")
    )
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
        file.write(markup)
        for kind, record in records(scene):
            # Only a "<" can end a script element, or change how it is read.
            text = json.dumps(record, separators=(",", ":"), allow_nan=False)
            text = text.replace("<", "\\u003c")
            file.write(f'<script type="application/json" data-kind="{kind}">{text}</script>\n')
            if progress and kind == "frame":
                progress()
        file.writelines(f"<script>{script}</script>\n" for script in scripts)


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(f"assets/{name}").read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
