"""timm's models by name. Importing timm takes seconds, so what a study must know of a model is cached."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from study.data.io.weights import Source, ask_timm
from study.errors import InputError

PREPROCESSING = ("mean", "std", "interpolation", "crop_pct", "crop_mode")  # timm's names


@dataclass(frozen=True)
class Backbone:
    name: str  # NAME.TAG, or NAME where timm has no weights for it
    size: int  # the side of the images that it was trained on
    fixed_size: bool  # it must be built for one size, as a ViT must
    preprocessing: dict[str, Any]

    def module(self, size: int, weights: Source | None = None) -> nn.Module:
        """Builds the network from images to features. timm fits the weights to the size."""
        import timm

        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # it warns of the head's weights
        options: dict[str, Any] = {"img_size": size} if self.fixed_size and size != self.size else {}
        if weights:
            if not weights.weights():  # timm would turn to the hub
                raise InputError(f"{weights.label} holds no weights")
            # A copy, because timm drops the head from it.
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": dict(weights.weights())}}
        try:
            with _loaded_names() as loaded:
                module = timm.create_model(self.name, num_classes=0, **options)
        except (RuntimeError, TypeError, ValueError, AssertionError, KeyError) as error:
            given = f" with the weights of {weights.label}" if weights else ""
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"timm cannot build {self.name} for {size} pixels{given}: {cause}") from error
        if weights:
            self._check(module, weights, loaded.get(module, {*weights.weights()}))
        return module

    def _check(self, module: Any, weights: Source, loaded: set[str]) -> None:
        """Refuses weights of another network. timm would load what fits, and leave the rest random."""
        heads = module.pretrained_cfg.get("classifier") or ()
        heads = {name.split(".")[0] for name in ([heads] if isinstance(heads, str) else heads)}
        own, given = (
            {name for name in state if not name.endswith("num_batches_tracked")}
            for state in (module.state_dict(), loaded)
        )
        parts = {name.split(".")[0] for name in own} - heads
        extra = {name for name in given - own if name.split(".")[0] in parts and name.endswith(".weight")}
        if lacking := own - given:
            raise InputError(f"{weights.label} is not timm's {self.name}: it lacks {min(lacking)}")
        if extra:
            raise InputError(f"{weights.label} is not timm's {self.name}: it also has {min(extra)}")

    def width(self, size: int) -> int:
        """The number of its features."""

        def find() -> int:
            with torch.device("meta"), torch.no_grad():
                module = self.module(size).eval()
                try:
                    return module(torch.zeros(1, 3, size, size)).shape[1]
                except (RuntimeError, AssertionError, ValueError) as error:
                    raise InputError(
                        f"{self.name} does not take images of {size} pixels; its own size is {self.size}"
                    ) from error

        return ask_timm([self.name, size], find)


@contextmanager
def _loaded_names() -> Iterator[dict[nn.Module, set[str]]]:
    """The names that each module built in this block is asked to load.

    They differ from the file's where timm first translates a checkpoint of another library.
    """
    loaded: dict[nn.Module, set[str]] = {}

    def note(module: nn.Module, state: dict[str, Any], *_: Any) -> None:
        loaded[module] = set(state)

    def watch(module: nn.Module, *_: Any) -> None:
        hooks.enter_context(module.register_load_state_dict_pre_hook(note))

    with ExitStack() as hooks, register_module_module_registration_hook(watch):
        yield loaded


def find_backbone(written: str) -> Backbone:
    """Looks up `timm/NAME.TAG`, in which the prefix and the tag may be left out. Fetches nothing."""
    name = written.strip().casefold().removeprefix("timm/")
    return Backbone(**ask_timm([name], lambda: _described(name)))


def _described(name: str) -> dict[str, Any]:
    import timm

    model, _, tag = name.partition(".")
    tagged = timm.list_pretrained(f"{model}.*") if timm.is_model(model) else []
    if not timm.is_model(model) or (tag and name not in tagged):
        close = tagged or get_close_matches(model, timm.list_models(), n=5)
        raise InputError(f"timm has no '{name}'" + (f"; it has {', '.join(close)}" if close else ""))
    config = timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    return {
        "name": f"{model}.{config.tag}" if config.tag else model,
        "size": config.input_size[-1],
        "fixed_size": config.fixed_input_size,
        "preprocessing": {key: getattr(config, key) for key in PREPROCESSING},
    }
