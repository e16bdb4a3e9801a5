"""Cuts a module in two after one of its parts: a stem that is only evaluated, and the rest, which trains."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from study.data.backbones.folding import Frozen
from study.data.stored import memory_limit
from study.errors import InputError
from study.networks.nested import map_tensors, tensors_in

GPU_SHARE = 0.25  # of a GPU's free memory, which remembered outputs may take


@dataclass(frozen=True, eq=False)
class Cut:
    last: str  # the stem's last part
    shape: tuple[int, ...]  # of a row of the whole module's input
    outputs: dict[str, Any]  # of the stem's outermost parts, on one row
    parameters: list[str]  # the stem's that lie in none of those parts, such as a position embedding

    @property
    def inner_shape(self) -> tuple[int, ...]:
        return tuple(self.outputs[self.last].shape[1:])

    def rest(self, module: nn.Module) -> nn.Module:
        """Change the module to take the stem's output, and to hold none of its weights.

        Its `forward` is not ours to edit. So it starts on one row of zeros, which the stem's parts only pass
        on in the right shape, and the last of them answers with the real input.
        """
        for name, output in self.outputs.items():
            zeros = map_tensors(lambda like: torch.zeros(like.shape, dtype=like.dtype), output)
            module.set_submodule(name, _Constant(module.get_submodule(name), zeros))
        for name in self.parameters:
            path, _, own = name.rpartition(".")
            zeros = torch.zeros(module.get_parameter(name).shape)
            delattr(module.get_submodule(path), own)
            setattr(module.get_submodule(path), own, zeros)
        last = module.get_submodule(self.last)
        row = torch.zeros(1, *self.shape)

        def start(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            last.constant = inputs[0]
            return row

        module.register_forward_pre_hook(start)
        return module


def find_cut(module: nn.Module, last: str, shape: tuple[int, ...]) -> Cut:
    """Find the cut after the part `last`, by watching one pass. The module may be on the meta device."""
    before: dict[str, Any] = {}  # the outputs of the parts that end up to the cut
    after: set[str] = set()
    read_before: set[Tensor] = set()  # the parameters that are read on each side
    read_after: set[Tensor] = set()

    def ended(name: str, part: nn.Module, inputs: Any, output: Any) -> None:
        if last in before:
            after.add(name)
        else:
            before[name] = output

    class Reads(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            read = read_after if last in before else read_before
            read.update(x for x in tensors_in((args, kwargs)) if isinstance(x, nn.Parameter))
            return func(*args, **kwargs or {})

    x = torch.zeros(1, *shape, device=next(module.parameters()).device)
    with ExitStack() as hooks, torch.no_grad():
        for name, part in module.named_modules():
            hooks.enter_context(part.register_forward_hook(partial(ended, name)))
        with Reads():
            module.eval()(x)
    if not isinstance(before.get(last), Tensor) or last in after or read_before & read_after:
        raise _uncut(last)
    in_stem = [name for name in before if name not in after]

    def is_outside(name: str) -> bool:
        return not any(name.startswith(f"{part}.") for part in in_stem)

    parameters = [
        name for name, each in module.named_parameters() if each in read_before and is_outside(name)
    ]
    return Cut(last, shape, {name: before[name] for name in in_stem if is_outside(name)}, parameters)


def _uncut(last: str) -> InputError:
    return InputError(
        f"freeze: this network cannot be cut after '{last}'; more than one tensor goes on there"
    )


class _Constant(nn.Module):
    def __init__(self, part: nn.Module, constant: Any) -> None:
        super().__init__()
        vars(self).update({name: value for name, value in vars(part).items() if not name.startswith("_")})
        self.constant = constant

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.constant


class _Reached(Exception):
    pass


class _Until(nn.Module):
    def __init__(self, module: nn.Module, last: str) -> None:
        super().__init__()
        self.module = module
        module.get_submodule(last).register_forward_hook(self._stop)

    @staticmethod
    def _stop(part: nn.Module, inputs: Any, output: Tensor) -> None:
        raise _Reached(output)

    def forward(self, x: Tensor) -> Tensor:
        try:
            return self.module(x)
        except _Reached as reached:
            return reached.args[0]


@dataclass(eq=False)
class _Memory:
    """What stems of one identity share in a process."""

    modules: dict[Hashable, Frozen] = field(default_factory=dict)  # by device and type
    outputs: dict[Hashable, Tensor] = field(default_factory=dict)  # by row
    size: int = 0  # in bytes, on the host
    room: float | None = None  # bytes that are left on the GPU; None until it is first used

    def keep(self, key: Hashable, output: Tensor) -> None:
        """Remember an output on the GPU while there is room, and then on the host."""
        if output.is_cuda:
            if self.room is None:
                self.room = min(memory_limit(), GPU_SHARE * torch.cuda.mem_get_info(output.device)[0])
            if output.nbytes <= self.room:
                self.outputs[key] = output
                self.room -= output.nbytes
                return
        if self.size + output.nbytes <= memory_limit():
            self.outputs[key] = output.cpu()
            self.size += output.nbytes


_memories: WeakSet[_Memory] = WeakSet()


@lru_cache(maxsize=1)
def _memory(identity: Hashable) -> _Memory:
    memory = _Memory()
    _memories.add(memory)
    return memory


def leave_gpu() -> None:
    """Free the outputs that are remembered there, and keep further ones on the host."""
    for memory in _memories:
        memory.outputs = {key: output for key, output in memory.outputs.items() if not output.is_cuda}
        memory.room = 0


def _joined(rows: list[Tensor], device: torch.device) -> Tensor:
    """Concatenate rows on the device. Those that are on the host reach a GPU in one copy."""
    if device.type == "cuda" and (on_host := [row for row in rows if not row.is_cuda]):
        moved = iter(torch.cat(on_host).to(device).split(1))
        rows = [row if row.is_cuda else next(moved) for row in rows]
    return torch.cat(rows)


@dataclass(eq=False)
class Stem:
    """The frozen stages. They remember each row's output by its content, so no caller need know of them."""

    cut: Cut
    make: Callable[[], nn.Module]  # the whole module, with its pretrained weights
    identity: Callable[[], Hashable]  # equal for two stems that compute the same; it may fetch the weights
    transform: Callable[[Tensor], Tensor]  # of the inputs, before the module
    augmented: bool  # no training row comes twice

    def __call__(self, x: Tensor, training: bool) -> Tensor:
        module = self._module(x.device, x.dtype)
        memory = self._shared
        if x.requires_grad or (training and self.augmented):
            return module(self.transform(x))
        bits = x.flatten(1).contiguous().view(torch.int16 if x.itemsize == 2 else torch.int32)
        hashes = (bits * _multipliers(bits.shape[1], x.device)).sum(1).tolist()
        outputs = []
        arithmetic = x.dtype, x.device, x.is_cuda and torch.backends.cudnn.allow_tf32
        for i, hashed in enumerate(hashes):
            output = memory.outputs.get((hashed, arithmetic))
            if output is None:
                # Alone, because a batch's other rows could change its last bits, and those a resumed run.
                output = module(self.transform(x[i : i + 1]))
                memory.keep((hashed, arithmetic), output)
            outputs.append(output)
        return _joined(outputs, x.device)

    @cached_property
    def _shared(self) -> _Memory:
        return _memory(self.identity())

    def _module(self, device: torch.device, dtype: torch.dtype) -> Frozen:
        if (device, dtype) not in self._shared.modules:
            whole = self.make().eval()
            x = torch.rand(2, *self.cut.shape, generator=torch.Generator().manual_seed(0))
            with torch.no_grad():
                expected = whole(x)
                stem = Frozen(_Until(whole, self.cut.last), self.cut.shape)
                found = self.cut.rest(self.make()).eval()(stem(x))
            if found.shape != expected.shape or (found - expected).norm() > 1e-3 * expected.norm():
                raise _uncut(self.cut.last)
            stem.module.to(device, dtype)
            self._shared.modules[device, dtype] = stem
        return self._shared.modules[device, dtype]


@lru_cache(maxsize=2)
def _multipliers(count: int, device: torch.device) -> Tensor:
    """Random odd numbers. A row's bits times these, summed modulo 2⁶⁴, are a hash that needs no copy."""
    drawn = torch.randint(-(2**63), 2**63 - 1, (count,), generator=torch.Generator().manual_seed(0))
    return (drawn | 1).to(device)
