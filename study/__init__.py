"""Makes records: data, networks, mechanisms, methods, the trainer, probes and the runner.

`study.protocol`, `study.plan`, `study.store` and `study.selection.rules` import no torch.
"""
