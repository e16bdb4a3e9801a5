"""A unit's checkpoint: its finished pieces of work, and the state of those under way."""

import gc
import json
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, reduce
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

INTERVAL = 30.0  # seconds between checkpoints
CHECKSUM_BYTES = 4  # before the safetensors file
SEPARATOR = "\n"  # between a piece's name and its tensor's; no name holds one
NOTES = "\tnotes"  # a piece that holds only names
LOW_MEMORY = "out of memory, so the follow-up worked in smaller pieces"

T = TypeVar("T")


class Stopped(Exception):
    """The unit was asked to stop, and has saved its checkpoint."""


class ResumeState:
    """Without a path it keeps everything in memory."""

    def __init__(
        self,
        path: Path | None = None,
        should_stop: Callable[[], bool] = lambda: False,
        advance: Callable[[float], None] = lambda work: None,
        working_on: Callable[[str], None] = lambda arm: None,
    ) -> None:
        self.path, self.should_stop, self.advance = path, should_stop, advance
        # Is given the arm whose code runs next, or "" for no one arm. A crash or a hang is laid to that arm.
        self.working_on = working_on
        self.watch: Callable[[list[float]], None] | None = (
            None  # is given each point of a curve as it is made
        )
        self.pieces: dict[str, Weights] = {}
        self.live: dict[str, Callable[[], Weights]] = {}  # how to get the state of each piece under way
        self.saved_at = time.monotonic()
        for key, tensor in _read_checkpoint(path).items() if path else ():
            piece, name = key.split(SEPARATOR)
            self.pieces.setdefault(piece, {})[name] = tensor

    def once(self, name: str, compute: Callable[[], Weights]) -> Weights:
        if name not in self.pieces:
            self.tick()
            self.pieces[name] = compute()
        return self.pieces[name]

    def note(self, fallback: str) -> None:
        """For all the unit's records. It outlasts a stop, as the work that it describes does."""
        self.pieces.setdefault(NOTES, {})[fallback] = torch.ones(1)

    @property
    def notes(self) -> set[str]:
        return set(self.pieces.get(NOTES, ()))

    def forget(self, prefix: str) -> None:
        self.pieces = {name: piece for name, piece in self.pieces.items() if not name.startswith(prefix)}

    def unless_out_of_memory(self, name: str, work: Callable[[], T], forget: str | None = None) -> T | None:
        """None if memory runs out, or did before a stop. The pieces that start with `forget` then go."""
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
        """`work(False)`, or if that runs out of memory `work(True)`; and the fallbacks for its record."""
        if (done := self.unless_out_of_memory(f"low_memory {what}", lambda: work(False))) is not None:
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
        tensors = {piece + SEPARATOR + name: t for piece, held in pieces.items() for name, t in held.items()}
        write_whole(self.path, chain([_checksum(_streamed(tensors))], _streamed(tensors)), replace=True)
        self.saved_at = time.monotonic()

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)


@contextmanager
def too_large(what: Callable[[], str]) -> Iterator[None]:
    """Around the last attempt, after which there is no fallback."""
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
    """Those whose names start so, without that start, in the order in which a file gives them back."""
    return {name.removeprefix(prefix): tensors[name] for name in sorted(tensors) if name.startswith(prefix)}


def _checksum(content: Iterable[bytes | memoryview]) -> bytes:
    return reduce(lambda value, part: zlib.crc32(part, value), content, 0).to_bytes(CHECKSUM_BYTES)


def _streamed(tensors: Weights) -> Iterator[bytes | memoryview]:
    """As `to_bytes`, a tensor at a time. That holds three copies, which would set a worker's peak memory."""
    header, end = {}, 0
    for name, t in tensors.items():
        header[name] = _described(t.dtype) | {"shape": t.shape, "data_offsets": [end, end := end + t.nbytes]}
    text = json.dumps(header).encode()
    yield len(text).to_bytes(8, "little") + text
    for tensor in (t for t in tensors.values() if t.numel()):
        yield (
            tensor.detach()
            .cpu()
            .contiguous()
            .as_strided([tensor.numel()], [1])
            .view(torch.uint8)
            .numpy()
            .data
        )


@cache
def _described(dtype: torch.dtype) -> dict[str, object]:
    return json.loads(save({"example": torch.empty(0, dtype=dtype)})[8:])["example"]


def _read_checkpoint(path: Path) -> Weights:
    """Empty if it is missing or damaged. One wrong bit would pass unseen into every later metric."""
    with suppress(FileNotFoundError, SafetensorError), path.open("rb") as file:
        checksum, content = file.read(CHECKSUM_BYTES), file.read()
        if checksum == _checksum([content]):
            return load(content)
    return {}


def to_bytes(tensors: Weights) -> bytes:
    layout = torch.contiguous_format
    return save({name: t.detach().to("cpu", copy=True, memory_format=layout) for name, t in tensors.items()})


def read_tensors(path: Path) -> Weights | None:
    """None if the file is missing or damaged: weights can always be recomputed."""
    with suppress(FileNotFoundError, SafetensorError):
        return load(path.read_bytes())
    return None
