"""All that `fastrl train` needs to know, from flags or from a TOML file."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from fastrl._limits import KEYWORD_NESTING, too_deep
from fastrl.algorithms.registry import ALGORITHMS
from fastrl.cli import algorithms
from fastrl.cli.parsing.datasets import DATASET_KEYS
from fastrl.cli.parsing.settings import SETTINGS, check_text, text
from fastrl.config.base import UNSTORABLE, options_of
from fastrl.config.other_names import answer
from fastrl.files.toml import read_toml

_TABLES = ("options", "dataset", "record")


def read_settings(path: Path, algorithm: str | None = None) -> dict[str, Any]:
    """Reads and checks a TOML file of settings.

    Options may stand under [options], or at the top. [record] only tells how a run was made.
    """
    tables = read_toml(path)
    try:
        return _checked(tables, algorithm)
    except RecursionError:
        raise too_deep(KEYWORD_NESTING, f"a value in {path}") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None


def _algorithm_of(written: Any, wanted: str | None) -> str:
    """The file's algorithm, or the class that the command line names in its place."""
    name = check_text("algorithm", written or "")
    name = name if ":" in name else name.lower()
    if (own := algorithms.named()) and (":" in name or name == algorithms.known()[own]._name):
        return own
    if ":" in name and wanted is None:
        raise ValueError(
            f"its algorithm is code, which runs only when the command line names it: give "
            f"`train {name}`, or to another command, --algorithm {name}"
        )
    if name not in ALGORITHMS or (wanted or own) not in (None, name):
        must = f"one of {', '.join(ALGORITHMS)}" if (wanted or own) is None else repr(wanted or own)
        raise ValueError(f"algorithm must be {must}, got {written!r}")
    return name


def _checked(given: Mapping[str, Any], algorithm: str | None) -> dict[str, Any]:
    name = _algorithm_of(given.get("algorithm", algorithm), algorithm)
    config_type = algorithms.known()[name].config_type
    kinds, options = options_of(config_type), [field.name for field in fields(config_type)]
    settings: dict[str, Any] = {"algorithm": name}
    for table in _TABLES:
        if not isinstance(content := given.get(table, {}), dict):
            raise TypeError(f"{table} must be a table, such as [{table}]")
        settings[table] = {key.replace("-", "_"): value for key, value in content.items()}
    for written, value in given.items():
        key = written.replace("-", "_")
        if key in SETTINGS or key == "source":
            kind = SETTINGS[key][0] if key in SETTINGS else text("")
            settings[key] = kind.check(key, kind.from_file(value))
        elif key in settings["options"]:
            raise ValueError(f"{key} is given twice")
        elif key in options:
            settings["options"][key] = value
        elif key not in settings:
            known = [*SETTINGS, *options, *_TABLES, "algorithm", "source"]
            raise ValueError(f"unknown key {written!r}; {answer(key, known)}")
    for table, keys in (("options", options), ("dataset", DATASET_KEYS)):
        for key in settings[table].keys() - keys:
            hint = "it belongs above every table" if key in SETTINGS else answer(key, keys)
            raise ValueError(f"unknown key {key!r} under [{table}]; {hint}")
    for key, value in settings["options"].items():
        if value == UNSTORABLE:
            raise ValueError(f"{key} was an object that a file can't hold: use fastrl from Python")
        settings["options"][key] = kinds[key][0].from_file(value) if key in kinds else value
    config = config_type._from_plain(settings["options"], {})
    settings["options"] = {key: getattr(config, key) for key in settings["options"]}
    return settings
