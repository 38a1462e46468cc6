"""Names for sources that give away no more of their folders than it takes to tell them apart."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PureWindowsPath

# Controls, undecodable bytes, and the marks that reorder the text after them.
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def short_names(sources: Iterable[str]) -> dict[str, str]:
    """For each source, the shortest end of its path that no other has."""
    paths = {source: _parts(source) for source in sources}
    uses = Counter(end for parts in set(paths.values()) for end in _ends(parts))
    names = {}
    for source, parts in paths.items():
        shortest = next((end for end in _ends(parts) if uses[end] == 1), parts)
        names[source] = _UNSHOWABLE.sub("\ufffd", "/".join(shortest)) or "image"
    return names


def _parts(source: str) -> tuple[str, ...]:
    path = PureWindowsPath(source)  # It splits at either kind of slash.
    return path.parts[1:] if path.anchor else path.parts


def _ends(parts: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [parts[-count:] for count in range(1, len(parts) + 1)]
