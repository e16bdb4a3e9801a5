"""notes.yaml in a store: what was noticed after the fact. It is no part of the protocol or its hash."""

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML, YAMLError

from study.errors import InputError, expected_one_of
from study.protocol.settings import Settings
from study.store.contents import Contents


class Note(Settings):
    """With a hypothesis, it stands beside that one's verdicts: in one experiment, or else in all."""

    text: str
    hypothesis: str | None = None
    experiment: str | None = None


def read_notes(contents: Contents) -> list[Note]:
    path, protocol = contents.store.root / "notes.yaml", contents.protocol
    if not path.is_file():
        return []
    try:
        notes = TypeAdapter(list[Note]).validate_python(YAML(typ="safe").load(path.read_bytes()) or [])
    except (YAMLError, ValidationError) as error:
        raise InputError(
            f"{path}: expected a list of notes, each with a `text` and perhaps a `hypothesis` and an "
            f"`experiment`. {' '.join(str(error).splitlines()[:3])}"
        ) from error
    for note in notes:
        for given, known in ((note.hypothesis, protocol.hypotheses), (note.experiment, protocol.experiments)):
            if given is not None and given not in (names := [one.name for one in known]):
                raise InputError(f"{path}: the protocol has no '{given}': {expected_one_of(given, names)}")
    return notes
