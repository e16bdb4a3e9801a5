"""Finding a device, setting a process up for it, and telling when its memory has run out."""

import ctypes
import os
import platform
import re
import shutil
import sys

import torch
import torch.utils.deterministic

from study.errors import InputError

# Only torch's own allocator raises OutOfMemoryError on a GPU. The rest are the words of CUDA, cuBLAS and
# cuSOLVER, cuDNN, cuDNN again when no algorithm's workspace fits, and the CPU's allocator.
EXHAUSTED = re.compile(
    "out of memory|_ALLOC_FAILED|_ALLOCATION_FAILED|unable to find an engine|find a valid cuDNN algorithm"
    "|can't allocate memory|not enough memory"
)


def find_device(asked: str) -> torch.device:
    asked = asked.lower()
    if asked == "auto":
        if not (torch.cuda.device_count() or shutil.which("nvidia-smi")):
            return torch.device("cpu")
        if reason := _unusable(None):
            print(f"girm: using the CPU, because {reason}", file=sys.stderr)
            return torch.device("cpu")
        return torch.device("cuda")
    if asked.partition(":")[0] == "mps":
        raise InputError(f"--device {asked}: scores and probes need float64, which MPS lacks. Use cpu.")
    if not re.fullmatch("cpu|cuda(:[1-9]?[0-9])?", asked):
        raise InputError(f"--device: expected auto, cpu, cuda or cuda:N, not '{asked}'")
    device = torch.device(asked)
    if device.type == "cuda" and (reason := _unusable(device.index)):
        raise InputError(f"--device {asked}: {reason}")
    return device


def _unusable(index: int | None) -> str | None:
    """Why torch cannot train on this GPU, or on all of them.

    It launches nothing: that would take memory from the workers, or in exclusive mode the whole GPU.
    """
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:  # no driver, an old one, or a build without CUDA
        return f"torch {torch.__version__} cannot use CUDA here: {' '.join(str(error).split())}"
    count = torch.cuda.device_count()
    if (index or 0) >= count:
        return f"torch finds {count} CUDA devices here"
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    for i in range(count) if index is None else [index]:
        major, minor = torch.cuda.get_device_capability(i)
        # Machine code runs on later GPUs of its generation, and PTX on all later ones.
        usable = [int(n) <= 10 * major + minor for kind, n in built if kind != "sm" or int(n) // 10 == major]
        if built and not any(usable):
            return (
                f"torch {torch.__version__} has no kernels for cuda:{i}, a {torch.cuda.get_device_name(i)} "
                f"(sm_{major}{minor}). Install a build that has, or hide it with CUDA_VISIBLE_DEVICES."
            )
    return None


def tune_process(threads: int) -> None:
    """Set up a process that trains. Call it before any work."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # at large λ, gradients get small enough to slow a CPU many times over
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory. Otherwise every large tensor of every step is page-faulted in anew.
        trim_threshold = -1
        mmap_max = -4
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_max, 0)


def use(device: torch.device, precision: str) -> None:
    """Make the work that follows run on this device, deterministically and at this precision."""
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # streams and graphs belong to the current device
    # An operator without a deterministic form then warns and goes on, and `fallbacks.noting` records it.
    torch.set_deterministic_debug_mode("warn" if device.type == "cuda" else "default")
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.benchmark = False
        # It would cost a kernel for each allocation, and nothing here reads memory before writing it.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # cuDNN would use TF32 by default; here it is a setting of the protocol.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"


def out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(EXHAUSTED.search(str(error)))
