"""Where the protocol, the store, the report and the data are, unless the user says."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_dir

from study.errors import InputError

DEFAULT_PROFILE = "quick"


def packaged_protocol() -> Path:
    """Find the paper's protocol, which is in this package when installed and beside it in a checkout."""
    inside = Path(__file__).with_name("protocol.yaml")
    return inside if inside.exists() else inside.parents[1] / "protocol.yaml"


def protocol_file(given: Path | None) -> Path:
    here = Path("protocol.yaml")
    return given or (here if here.exists() else packaged_protocol())


def default_profile(protocol: Path) -> str:
    """Return the protocol's only profile, or `quick` if it has several."""
    from study.protocol.parse import parse

    with suppress(InputError):  # whoever needs the protocol reports that
        names = list(parse(protocol).get("profiles").written())
        if len(names) == 1:
            return str(names[0])
    return DEFAULT_PROFILE


def runs_folder(given: Path | None, profile: str | None) -> Path:
    if given:
        return given
    usual = Path("runs", profile or DEFAULT_PROFILE)
    return usual if profile or usual.exists() else Path("runs", default_profile(Path("protocol.yaml")))


def reports_folder(given: Path | None, profile: str | None) -> Path:
    """Pass the store's own profile, so that one study's report never replaces another's."""
    return given or Path("reports", profile or DEFAULT_PROFILE)


def check_profile_name(profile: str, option: str) -> None:
    """Refuse to name a folder after a store's profile, if that name is a path to somewhere else."""
    if Path(profile).name != profile or profile in ("", ".."):
        raise InputError(f"the store's profile {profile!r} cannot name a folder. Give one with {option}.")


def data_folder(given: Path | None) -> Path:
    return (given or Path(os.environ.get("GIRM_DATA") or user_cache_dir("girm"))).expanduser().absolute()


def check_folders(**folders: Path | None) -> None:
    """Refuse a folder that cannot be written now, and not after a day of training."""
    for name, folder in folders.items():
        if folder is None:
            continue
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise InputError(f"--{name}: expected a folder, and {nearest} is not one")
        # A finished store may be read-only; an unfinished one fails at its first write.
        must_write = name == "reports" or nearest != folder
        if must_write and not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"--{name}: cannot write in {nearest}. Mend its permissions or give another.")
