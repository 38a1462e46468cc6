import os
import socket
import threading

import numpy as np
import pytest

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.media import live
from tests.fixtures.media import difference, drifting, write_video

FRAMES = drifting(12)
pytestmark = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")


def piped(tmp_path, send):
    os.mkfifo(path := tmp_path / "pipe")

    def write():
        with path.open("wb", 0) as pipe:
            send(pipe)

    threading.Thread(target=write, daemon=True).start()
    assert live.is_feed(str(path))
    return live.read_feed(str(path))


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.mp4", "a.h264"])
def test_a_file_in_a_pipe_loses_no_frame(tmp_path, name):
    data = write_video(tmp_path / name, FRAMES).read_bytes()
    pictures = list(piped(tmp_path, lambda pipe: pipe.write(data)))
    np.testing.assert_allclose([p.time for p in pictures], np.arange(12) / 25, atol=1e-3)
    assert difference(pictures[-1].pixels, FRAMES[-1]) < difference(pictures[-1].pixels, FRAMES[-2])


def test_a_source_in_real_time_gives_its_newest_frame(tmp_path, monkeypatch):
    """The clock is the sender's, so this does not depend on the machine's speed."""
    received, ticks = threading.Event(), iter(np.arange(0, 100, 0.04))
    monkeypatch.setattr(live, "time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
    close = live._Inbox.close
    monkeypatch.setattr(live._Inbox, "close", lambda inbox: (close(inbox), received.set()))
    path = write_video(tmp_path / "a.mkv", drifting(60), tuning={"bf": "0"})
    pictures = piped(tmp_path, lambda pipe: pipe.write(path.read_bytes()))
    first = next(pictures)
    assert received.wait(60)
    *skipped, last = first, *pictures
    assert len(skipped) < 3
    assert (last.index, last.time) == (59, pytest.approx(59 / 25))


def test_a_url_is_read_and_its_password_is_not_repeated(tmp_path):
    data = write_video(tmp_path / "a.ts", FRAMES).read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with server.accept()[0] as client:
                client.recv(65536)
                client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(data) + data)

        threading.Thread(target=serve, daemon=True).start()
        address = f"127.0.0.1:{server.getsockname()[1]}/a.ts"
        pictures = list(live.read_feed(f"http://me:secret@{address}?token=secret"))
    assert [p.source for p in pictures] == [f"http://{address}"] * 12


def test_what_is_no_video_gets_one_line(tmp_path):
    with pytest.raises(Mp3dError, match="cannot be opened as video"):
        next(piped(tmp_path, lambda pipe: pipe.write(b"hello")))
