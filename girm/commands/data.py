"""`girm data list | fetch | check`."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from girm.commands.options import Data, Json
from girm.folders import data_folder
from study.errors import InputError, RunError, expected_one_of

if TYPE_CHECKING:
    from study.data.base import DataSet

app = typer.Typer(help="List, fetch and check data sets.", no_args_is_help=True, rich_markup_mode=None)

SetName = Annotated[str, typer.Argument(metavar="NAME", help="A data set, as `girm data list` names it.")]
SetOptions = Annotated[
    list[str] | None,
    typer.Argument(metavar="[OPTION=VALUE]...", help="As in the protocol: size=64 domains=mnist,usps"),
]
_CLASSES_SHOWN = 30
SPLITS = {"fit": "training", "validation": "validation", "test": "test"}


@app.command("list")
def list_sets(data: Data = None, as_json: Json = False) -> None:
    """Show the data sets, their domains and the files that are missing. Downloads nothing."""
    from study.data import DATA_SETS
    from study.data.domains import Domains

    root = data_folder(data)
    found = {}
    for name in DATA_SETS.names():
        kind = DATA_SETS[name]
        needs = [option for option, field in kind.model_fields.items() if field.is_required()]
        found[name] = {
            "about": " ".join((kind.__doc__ or "").split("\n\n")[0].split()),
            "domains": list(kind.known or kind.usual) if issubclass(kind, Domains) else [],
            "required_options": needs,
            "missing": [] if needs else kind().missing(root),
        }
    if as_json:
        print(json.dumps({"folder": str(root), "data_sets": found}))
        return
    print(f"Data folder: {root}")
    for name, about in found.items():
        if about["required_options"]:
            state = f"needs {', '.join(about['required_options'])}"
        else:
            state = "missing files" if about["missing"] else "ready"
        print(f"\n{name} ({state})\n  {about['about']}")
        for key in ("domains", "missing"):
            if about[key]:
                print(f"  {key}: {', '.join(about[key])}")


@app.command()
def fetch(name: SetName, options: SetOptions = None, data: Data = None, as_json: Json = False) -> None:
    """Download and verify a data set's missing files, and decode them into the cache."""
    root = data_folder(data)
    record = _data_set(name, options or [], root).prepare(root)
    print(json.dumps(record) if as_json else "\n".join([*_remarks(record), f"{name} is ready."]))


@app.command()
def check(
    name: SetName,
    options: SetOptions = None,
    sheet: Annotated[
        Path | None, typer.Option(help="The contact sheet. Default: reports/data/NAME.png.")
    ] = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Count the rows of each domain and class, and draw a contact sheet. Downloads nothing."""
    from study.data import survey
    from study.files import outputs

    root = data_folder(data)
    sheet = sheet or Path("reports", "data", f"{name}.png")
    if sheet.suffix.lower() != ".png":
        raise InputError(f"--sheet: expected a name that ends in .png, found '{sheet}'")
    outputs.check_file(sheet, "--sheet")
    data_set = _data_set(name, options or [], root)
    if missing := data_set.missing(root):
        advice = f"Run `girm data fetch {name}`"
        if hasattr(data_set, "domains"):
            advice += ", or check only some domains with domains=A,B"
        raise InputError(f"not in {root}: {', '.join(missing)}. {advice}")
    data_set.signature(root)  # refuses labels that are no classes at all
    # A missing class is shown in the counts first, and fails the check afterwards.
    strict = getattr(data_set, "missing_classes", None) == "refuse"
    if strict:
        data_set = data_set.model_copy(update={"missing_classes": "allow"})
    record = data_set.prepare(root)
    draw = data_set.draw(root, ("check",))
    counts = survey.counts(draw)
    groups = survey.group_counts(draw, data_set.groups(root))
    picture = io.BytesIO()
    survey.contact_sheet(draw).save(picture, format="png")
    outputs.write_file(sheet, picture.getvalue(), "--sheet")
    if as_json:
        found: dict[str, Any] = {"environments": counts}
        if groups:
            found["groups"] = groups
        print(json.dumps(found | record | {"sheet": str(sheet)}))
    else:
        print(_class_table(counts), end="\n\n")
        if groups:
            rows = [[name, *own.values()] for name, own in groups.items()]
            print(_aligned([["group", *SPLITS.values()], *rows]), end="\n\n")
        print("\n".join([*_remarks(record), f"Contact sheet: {sheet}"]))
    if strict and record.get("missing_classes"):
        raise RunError("a domain lacks a class. If that is meant, set `missing_classes: allow`")


def _data_set(name: str, written: list[str], root: Path) -> "DataSet":
    from pydantic import ValidationError

    from study.data import DATA_SETS
    from study.data.sets.own import Own

    kind = DATA_SETS[name]
    options = dict(_option(text, kind) for text in written)
    try:
        data_set = kind.model_validate(options).beside(Path.cwd())
        if isinstance(data_set, Own) and not data_set.names_domains():
            options["domains"] = data_set.found_domains(root)
            if len(options["domains"]) == 1:  # it can be counted, though a study needs a second
                return data_set.model_copy(update={"train": options["domains"], "test": []})
        # Every variant reads the same files. The last one keeps the domains in their order.
        if variants := kind.model_validate(options).variants():
            options |= list(variants.values())[-1]
        return kind.model_validate(options).beside(Path.cwd())
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f" {field}" for field in first["loc"][:1])
        raise InputError(f"{name}{where}: {first['msg'].removeprefix('Value error, ')}") from None


def _option(text: str, kind: "type[DataSet]") -> tuple[str, Any]:
    """A value is read as YAML. Where the option needs it, one value is a list, and a number is a name."""
    from pydantic import ValidationError
    from ruamel.yaml import YAML, YAMLError

    known = list(kind.model_fields)
    option, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"expected OPTION=VALUE, found '{text}'")
    if option not in known:
        raise InputError(f"unknown option '{option}': {expected_one_of(option, known)}")
    if option == "path":
        return option, value
    written = f"[{value}]" if "," in value and value[0] not in "[{" else value
    try:
        typed, words = (YAML(typ=way).load(written) for way in ("safe", "base"))
    except YAMLError:
        raise InputError(f"{option}: cannot read '{value}'; expected a value or a list like a,b") from None
    for reading in (typed, [typed], words, [words]):
        try:
            kind.model_validate({option: reading})
        except ValidationError as error:
            if any(fault["loc"][:1] == (option,) for fault in error.errors()):
                continue
        return option, reading
    return option, typed


def _class_table(counts: dict[str, dict[str, Any]]) -> str:
    """Lays out a column for each environment, with its rows by class and then by split."""
    columns = list(counts.values())
    classes = list(columns[0]["classes"])
    rows: list[list[str | int]] = [["class", *counts]]
    for name in classes[:_CLASSES_SHOWN]:
        rows.append([name, *(column["classes"][name] for column in columns)])
    if len(classes) > _CLASSES_SHOWN:
        rows.append([f"({len(classes) - _CLASSES_SHOWN:,} more: --json)", *("" for _ in columns)])
    rows.append(["all", *(sum(column["parts"].values()) for column in columns)])
    for split in columns[0]["parts"]:
        rows.append([f"  {SPLITS[split]}", *(column["parts"][split] for column in columns)])
    return _aligned(rows)


def _aligned(rows: Sequence[Sequence[object]]) -> str:
    """Sets the first column flush left, and the counts flush right."""
    from analysis.wording import aligned

    texts = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    return "\n".join(aligned(texts))


def _remarks(record: dict[str, Any]) -> list[str]:
    lines = []
    if record.get("unofficial"):
        lines.append(f"Not the official copy, which a study records: {', '.join(record['unofficial'])}")
    left_out = record.get("left_out", {})
    if left_out.get("count"):
        lines.append(f"Left out: {left_out['count']:,}")
        lines += [f"  {each['file']}: {each['reason']}" for each in left_out["first"]]
    if truncated := record.get("truncated"):
        lines.append(f"Truncated, and kept: {truncated['count']:,}")
        lines += [f"  {file}" for file in truncated["first"]]
    return lines
