"""Clearing what killed commands and superseded work leave in a store."""

from contextlib import suppress

from study.runner.agenda import unfinished
from study.runner.units import units
from study.store.claims import Claims
from study.store.contents import Contents
from study.store.files import TEMPORARY

FOLDERS = ("shards", "weights", "scratch", "scratch/weights", "scratch/claims")


def sweep(contents: Contents, claims: Claims) -> None:
    """Remove half-written files, dead claims, and the checkpoints and weights that nothing waits for.

    Only when no other command is at work: the files are listed first, and a writer shows itself before it
    writes, so none of the listed files can be a newcomer's.
    """
    root, scratch = contents.store.root, contents.store.scratch
    litter = [path for folder in FOLDERS for path in root.glob(f"{folder}/.*{TEMPORARY}")]
    litter += scratch.glob("claims/*")
    wanted = set()
    for replicate in (each for each in contents.replicates if unfinished(contents, each)):
        wanted |= {replicate.followup_id, *(run.id for run in replicate.runs)}
        wanted |= {unit.id for unit in units(replicate, contents.locks[-1].execution)}
    kept = [*scratch.glob("*.checkpoint"), *scratch.glob("weights/*.safetensors")]
    litter += [path for path in kept if path.name.partition(".")[0] not in wanted]
    # A lock without its lease may be a newcomer's, so only those with one go.
    dead = [path for path in scratch.glob("commands/*") if not path.suffix and path.name != claims.token]
    litter += [*dead, *(path.with_suffix(".lock") for path in dead)]
    if not claims.others():
        for path in litter:
            with suppress(OSError):
                path.unlink()
