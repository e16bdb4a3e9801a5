"""Clearing what killed commands and superseded work leave in a store."""

from contextlib import suppress

from study.execution.units import units
from study.files.writing import OWN_NAME, TEMPORARY
from study.store.claims import Claims
from study.store.contents import Contents
from study.store.folder import Store

RESUME_SUFFIX = ".checkpoint"  # of the file that holds a `ResumeState`
FOLDERS = ("shards", "weights", "scratch", "scratch/weights", "scratch/claims")


def sweep(store: Store, claims: Claims, contents: Contents | None = None) -> None:
    """Removes half-written files, dead claims, and the resume states and weights that nothing waits for.

    Only when no other command is at work: the files are listed first, and a writer shows itself before it
    writes, so none of the listed files can be a newcomer's.
    """
    if claims.others():
        return
    scratch = store.scratch
    litter = [path for folder in FOLDERS for path in store.root.glob(f"{folder}/.*{TEMPORARY}")]
    litter += scratch.glob("claims/*")
    kept = [*scratch.glob(f"*{RESUME_SUFFIX}"), *scratch.glob("weights/*.safetensors")]
    if kept:
        wanted = _awaited(contents or Contents(store))
        litter += [path for path in kept if path.name.partition(".")[0] not in wanted]
    # A lock without its lease may be a newcomer's, so only those with one go.
    dead = [path for path in scratch.glob("commands/*") if not path.suffix and path.name != claims.token]
    litter += [*dead, *(path.with_suffix(".lock") for path in dead)]
    if not claims.others():
        for path in litter:
            if OWN_NAME.fullmatch(path.name):
                with suppress(OSError):
                    path.unlink()


def _awaited(contents: Contents) -> set[str]:
    """The ids of the runs, units and follow-ups of unfinished replicates."""
    ids = set()
    for replicate in contents.replicates:
        if contents.is_complete(replicate):
            continue
        ids |= {replicate.followup_id, *(run.id for run in replicate.runs)}
        ids |= {unit.id for unit in units(replicate, contents.locks[-1].execution)}
    return ids
