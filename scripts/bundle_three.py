"""Bundle the parts of three.js that the viewer's scripts name. It needs Node.js and npm.

python scripts/bundle_three.py
"""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

THREE, ESBUILD = "three@0.188.0", "esbuild@0.28.2"
ASSETS = Path(__file__).resolve().parents[1] / "mp3d_jax" / "io" / "viewer" / "assets"


def main() -> None:
    source = "".join(path.read_text(encoding="utf-8") for path in ASSETS.glob("*.js"))
    names = sorted(set(re.findall(r"\bTHREE\.(\w+)", source)) - {"OrbitControls"})
    entry = (
        f"export {{ {', '.join(names)} }} from 'three';"
        "export { OrbitControls } from 'three/addons/controls/OrbitControls.js';"
    )
    with tempfile.TemporaryDirectory() as folder:
        install = ["npm", "install", "--prefix", folder, "--no-package-lock", THREE, ESBUILD]
        subprocess.run(install, check=True)
        modules = Path(folder) / "node_modules"
        bundle = [
            str(modules / ".bin" / "esbuild"),
            *("--bundle", "--minify", "--format=iife", "--global-name=THREE", "--target=es2020"),
            "--legal-comments=none",
            f"--banner:js=/*! {THREE} | Copyright three.js authors | MIT License */",
            f"--outfile={ASSETS / 'three' / 'three.min.js'}",
        ]
        subprocess.run(bundle, input=entry, text=True, cwd=folder, check=True)
        shutil.copyfile(modules / "three" / "LICENSE", ASSETS / "three" / "LICENSE")


if __name__ == "__main__":
    main()
