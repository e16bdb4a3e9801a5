"""What a stopped unit resumes from: its finished pieces of work, and the state of those under way."""

import gc
import json
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from study.devices import out_of_memory
from study.errors import RunError
from study.files.writing import write_whole
from study.networks.base import Weights

INTERVAL = 30.0  # seconds between saves
CHECKSUM_BYTES = 4  # before the safetensors file
SEPARATOR = "\n"  # between a piece's name and its tensor's; no name holds one
NOTES = "\tnotes"  # a piece that holds only names
LOW_MEMORY = "out of memory, so the follow-up worked in smaller pieces"

T = TypeVar("T")


class Stopped(Exception):
    """The unit was asked to stop, and has saved its state."""


class ResumeState:
    """Named pieces of work, each a dictionary of tensors. Without a path, they are never saved."""

    def __init__(
        self,
        path: Path | None = None,
        should_stop: Callable[[], bool] = lambda: False,
        advance: Callable[[float], None] = lambda work: None,
        working_on: Callable[[str], None] = lambda arm: None,
    ) -> None:
        self.path = path
        self.should_stop = should_stop
        self.advance = advance
        # Is given the arm whose code runs next, or "" for no one arm. A crash or a hang is laid to that arm.
        self.working_on = working_on
        # Is given each point of a curve as it is made.
        self.watch: Callable[[list[float]], None] | None = None
        self.pieces: dict[str, Weights] = {}
        self.live: dict[str, Callable[[], Weights]] = {}  # how to get the state of each piece under way
        self.saved_at = time.monotonic()
        for key, tensor in _read_state(path).items() if path else ():
            piece, name = key.split(SEPARATOR)
            self.pieces.setdefault(piece, {})[name] = tensor

    def once(self, name: str, compute: Callable[[], Weights]) -> Weights:
        """The piece of this name, which is computed unless it was finished before."""
        if name not in self.pieces:
            self.tick()
            self.pieces[name] = compute()
        return self.pieces[name]

    def note(self, fallback: str) -> None:
        """Note a fallback for all the unit's records. It outlasts a stop, as the work it describes does."""
        self.pieces.setdefault(NOTES, {})[fallback] = torch.ones(1)

    @property
    def notes(self) -> set[str]:
        return set(self.pieces.get(NOTES, ()))

    def forget(self, prefix: str) -> None:
        self.pieces = {name: piece for name, piece in self.pieces.items() if not name.startswith(prefix)}

    def unless_out_of_memory(self, name: str, work: Callable[[], T], forget: str | None = None) -> T | None:
        """The work's result, or None if memory runs out or did so before a stop.

        When it runs out, the pieces whose names start with `forget` are dropped.
        """
        if name in self.pieces:
            return None
        try:
            return work()
        except Exception as error:
            if not out_of_memory(error):
                raise
        if forget is not None:
            self.forget(forget)
        self.pieces[name] = {"split": torch.ones(1)}
        gc.collect()  # the failed attempt's tensors and graphs
        torch.cuda.empty_cache()
        return None

    def within_memory(self, what: str, work: Callable[[bool], T]) -> tuple[T, list[str]]:
        """Do the work, and again if memory runs out. `work` is told whether it must save memory.

        Returns its result, and the fallbacks for its record.
        """
        done = self.unless_out_of_memory(f"low_memory {what}", lambda: work(False))
        if done is not None:
            return done, []
        with too_large(lambda: what):
            return work(True), [LOW_MEMORY]

    def tick(self) -> None:
        """Call wherever the state is consistent. Saves when it is time, and raises `Stopped` when asked."""
        stop = self.should_stop()
        if stop or time.monotonic() - self.saved_at >= INTERVAL:
            self.save()
        if stop:
            raise Stopped

    def save(self) -> None:
        if self.path is None:
            return
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # stacks run on streams of their own
        pieces = self.pieces | {name: state() for name, state in self.live.items()}
        tensors: Weights = {}
        for piece, held in pieces.items():
            tensors |= {piece + SEPARATOR + name: tensor for name, tensor in held.items()}
        write_whole(self.path, chain([_checksum(_streamed(tensors))], _streamed(tensors)), replace=True)
        self.saved_at = time.monotonic()

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)


@contextmanager
def too_large(what: Callable[[], str]) -> Iterator[None]:
    """Explain running out of memory in the last attempt, after which there is no fallback."""
    try:
        yield
    except Exception as error:
        if not out_of_memory(error):
            raise
        raise RunError(
            f"{what()} runs out of memory, even one run and one environment at a time. Give it fewer "
            "--workers, a larger device, a smaller batch_size or network, or `training: {precision: bf16}`. "
            f"Torch says: {str(error).partition('. ')[0] or type(error).__name__}"
        ) from error


def under(prefix: str, tensors: Weights) -> Weights:
    """The tensors whose names have the prefix, without it, and sorted as a file gives them back."""
    return {name.removeprefix(prefix): tensors[name] for name in sorted(tensors) if name.startswith(prefix)}


def _checksum(content: Iterable[bytes | memoryview]) -> bytes:
    value = 0
    for part in content:
        value = zlib.crc32(part, value)
    return value.to_bytes(CHECKSUM_BYTES)


def _streamed(tensors: Weights) -> Iterator[bytes | memoryview]:
    """A safetensors file, a tensor at a time.

    The library's `save` holds copies of all the tensors, which would set a worker's peak memory. Its
    `save_file` has no checksum, and refuses views and tensors that share memory.
    """
    header = {}
    start = 0
    for name, tensor in tensors.items():
        end = start + tensor.nbytes
        header[name] = {
            "dtype": _type_name(tensor.dtype),
            "shape": tensor.shape,
            "data_offsets": [start, end],
        }
        start = end
    text = json.dumps(header).encode()
    yield len(text).to_bytes(8, "little") + text
    for tensor in tensors.values():
        if tensor.numel():
            flat = tensor.detach().cpu().contiguous().as_strided([tensor.numel()], [1])
            yield flat.view(torch.uint8).numpy().data


@cache
def _type_name(dtype: torch.dtype) -> str:
    """The name that safetensors gives this type."""
    return json.loads(save({"example": torch.empty(0, dtype=dtype)})[8:])["example"]["dtype"]


def _read_state(path: Path) -> Weights:
    """The saved tensors, or none if the file is missing or has even one wrong bit."""
    with suppress(FileNotFoundError, SafetensorError), path.open("rb") as file:
        checksum = file.read(CHECKSUM_BYTES)
        content = file.read()
        if checksum == _checksum([content]):
            return load(content)
    return {}


def to_bytes(tensors: Weights) -> bytes:
    layout = torch.contiguous_format
    return save({name: t.detach().to("cpu", copy=True, memory_format=layout) for name, t in tensors.items()})


def read_tensors(path: Path) -> Weights | None:
    """A file's tensors, or None if it is missing or damaged: weights can always be recomputed."""
    with suppress(FileNotFoundError, SafetensorError):
        return load(path.read_bytes())
    return None
