"""`DiskRows` lives in `study.data.io.decoded`."""

from study.data.io.decoded import DiskRows

__all__ = ["DiskRows"]
