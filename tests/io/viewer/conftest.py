import os
import shutil

import numpy as np
import pytest

from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.io.viewer import write_viewer
from mp3d_jax.scene import Scene

SOFTWARE_WEBGL = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
NO_WEBGL = """
const getContext = HTMLCanvasElement.prototype.getContext;
HTMLCanvasElement.prototype.getContext = function (kind, options) {
  return kind === "2d" ? getContext.call(this, kind, options) : null;
};"""


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `chromium` on the PATH")
    sync_api.expect.set_options(timeout=30_000)
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=SOFTWARE_WEBGL)


@pytest.fixture
def write(tmp_path):
    def write(frames, **options):
        scene = frames if isinstance(frames, Scene) else Scene(MP3D.joints, tuple(frames))
        write_viewer(scene, tmp_path / "viewer.html", **options)
        return tmp_path / "viewer.html"

    return write


@pytest.fixture
def view(browser, write):
    """Opens frames in the browser. Afterwards no page may have complained or fetched anything."""
    pages, complaints = [], []

    def view(frames, *, webgl=True, size=(900, 560), motion="reduce", **device):
        address = write(frames).as_uri()
        viewport = dict(zip(("width", "height"), size, strict=True))
        page = browser.new_page(viewport=viewport, reduced_motion=motion, offline=True, **device)
        pages.append(page)
        # Chromium's own hints on speed come with software drawing and with reading pixels back.
        hints = ("GPU stall", "willReadFrequently")
        page.on("console", lambda m: any(h in m.text for h in hints) or complaints.append(m.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda r: r.url == address or complaints.append(r.url))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        if not webgl:
            page.add_init_script(NO_WEBGL)
        page.goto(address)
        if frames:
            page.locator("main").wait_for()
        return page

    yield view
    for page in pages:
        page.close()
    assert not complaints


@pytest.fixture
def plain():
    return lambda *colour: np.full((64, 96, 3), colour, np.uint8)
