"""What is recorded about representations, named as in docs/records.md."""

from torch import Tensor

from study.metrics.scores import Models
from study.stages import cka, decoding
from study.stages.sample import Sample, features


def light_probes(models: Models, sample: Sample) -> dict[str, Tensor]:
    """For every run: linear CKA and a linear decoder, [S] each."""
    metrics = {}
    for depth, found in features(models, sample).items():
        metrics[f"cka/linear/{depth}"] = cka.across_environments(found, "linear")
        metrics |= {
            f"decode/ridge/{target}/{depth}": v for target, v in decoding.ridge(found, sample).items()
        }
    return metrics


def full_probes(model: Models, erm: Models | None, sample: Sample, folds: int) -> dict[str, float]:
    """For one selected model, and the ERM model of its trial if there is one."""
    metrics = {}
    reference = features(erm, sample) if erm else {}
    for depth, found in features(model, sample).items():
        for kernel in ("linear", "rbf"):
            metrics[f"cka/{kernel}/{depth}"] = float(cka.across_environments(found, kernel))
            if reference:
                metrics[f"cka_erm/{kernel}/{depth}"] = float(
                    cka.between_models(found, reference[depth], kernel)
                )
        for decoder in ("logistic", "svc"):
            decoded = decoding.decode(found[0].cpu().numpy(), sample, decoder, folds)
            metrics |= {f"decode/{decoder}/{target}/{depth}": value for target, value in decoded.items()}
    return metrics
