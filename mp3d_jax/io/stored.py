"""Sequences of any length in bounded memory: a tuple while short, and a temporary file beyond."""

import contextlib
import functools
import io
import itertools
import mmap
import pickle
import tempfile
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, TypeVar

import numpy as np

Item = TypeVar("Item")

MOST_IN_MEMORY = 4096
_PAGE_ITEMS, _CACHED_PAGES = 32, 4
_CODE = type, types.FunctionType, types.BuiltinFunctionType


def stored(items: Iterable[Item]) -> Sequence[Item]:
    """Of a long sequence, an item that nobody holds any more is read again as a fresh copy."""
    items = iter(items)
    head = tuple(itertools.islice(items, MOST_IN_MEMORY + 1))
    if len(head) <= MOST_IN_MEMORY:
        return head
    items = itertools.chain(iter(head), items)
    del head
    pages = _Pages(items)
    return LazySequence(pages.item, range(pages.count))


def mapped(function: Callable[..., Item], *sequences: Sequence[Any]) -> Sequence[Item]:
    """Like `map`. Of long sequences, each result is worked out when it is read."""
    if (count := len(sequences[0])) <= MOST_IN_MEMORY:
        return tuple(map(function, *sequences))
    return LazySequence(lambda i: function(*(own[i] for own in sequences)), range(count))


def runs(items: Sequence[Item], follows: Callable[[Item, Item], bool]) -> Iterator[Sequence[Item]]:
    """Slices in which each item `follows` the one before it."""
    start = 0
    for i, (previous, item) in enumerate(itertools.pairwise(items), 1):
        if not follows(item, previous):
            yield items[start:i]
            start = i
    if items:
        yield items[start:]


class LazySequence(Sequence[Item]):
    """Reads like a tuple. Its slices are lazy too, and its copies and sums are tuples."""

    def __init__(self, item: Callable[[int], Item], places: range) -> None:
        self._item, self._places = item, places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        own = self._places[index]
        return LazySequence(self._item, own) if isinstance(own, range) else self._item(own)

    def __iter__(self) -> Iterator[Item]:
        return map(self._item, self._places)

    def __add__(self, other: Iterable[Item]) -> tuple[Item, ...]:
        return (*self, *other)

    def __radd__(self, other: Iterable[Item]) -> tuple[Item, ...]:
        return (*other, *self)

    def __reduce__(self) -> tuple:
        return tuple, (tuple(self),)

    def __repr__(self) -> str:
        return f"<a sequence of {len(self)}>"


class _Pages:
    """Pickles in a file without a name, which no other process writes and no kill leaves behind."""

    def __init__(self, items: Iterator[Any]) -> None:
        self.count = 0
        self._file: BinaryIO | None = None
        self._pages: list[slice | bytes] = []
        self._kept: dict[int, Any] = {}
        self._held: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        while page := tuple(itertools.islice(items, _PAGE_ITEMS)):
            self.count += len(page)
            _Pickler(data := io.BytesIO(), self._kept).dump(page)
            self._pages.append(self._written(data.getvalue()))
        # Not a method, whose cycle would keep the file until the next collection.
        read = functools.partial(_read, self._file, self._pages, self._kept)
        self._page = functools.lru_cache(_CACHED_PAGES)(read)

    def item(self, index: int) -> Any:
        item = self._page(index // _PAGE_ITEMS)[index % _PAGE_ITEMS]
        # Frames are compared by identity, so one that is still in use has to stay itself.
        return self._held.setdefault(index, item) if type(item).__weakrefoffset__ else item

    def _written(self, data: bytes) -> slice | bytes:
        """Where it is in the file. A full disk costs memory, and not the run."""
        with contextlib.suppress(OSError):
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            start = self._file.tell()
            if self._file.write(data) == len(data):
                return slice(start, start + len(data))
        return data


class _Pickler(pickle.Pickler):
    """Images, classes and functions stay in memory. So the file names no code to be run."""

    def __init__(self, file: io.BytesIO, kept: dict[int, Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._kept = kept

    def persistent_id(self, value: Any) -> int | None:
        image = type(value) is np.ndarray and value.dtype == np.uint8
        if not (image or isinstance(value, _CODE)):
            return None
        self._kept[id(value)] = value
        return id(value)

    def reducer_override(self, value: Any) -> Any:
        """A change to a copy would be lost in silence, so its arrays are read-only."""
        if type(value) is not np.ndarray:
            return NotImplemented
        view = np.asarray(value, order="C").view()
        view.flags.writeable = False
        return view.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, kept: dict[int, Any]) -> None:
        super().__init__(file)
        self._kept = kept

    def persistent_load(self, place: int) -> Any:
        return self._kept[place]

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"{module}.{name} is not among what was stored.")


def _read(file: Any, pages: list[slice | bytes], kept: dict[int, Any], page: int) -> tuple:
    if isinstance(data := pages[page], slice):
        # A mapping has no position, which threads and forked workers would share.
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
            data = whole[data]
    return _Unpickler(io.BytesIO(data), kept).load()
