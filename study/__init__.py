"""Makes records: reads a protocol, trains its runs and stores what they measure."""

# Each of these folders lists its built-in components by name. None of the lists imports torch.
from study import data, invariance, methods, metrics, networks, selection, stages, trainers  # noqa: F401
