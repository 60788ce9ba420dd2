"""Reading YAML settings."""

import difflib
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from laf_hf.errors import InputError
from laf_hf.text.files import expecting_utf8


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = [str(key.value).replace("-", "_") for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise InputError(f"the key {repeated[0]!r} stands twice")
        return node


def read_yaml(path: Path) -> Any:
    try:
        with expecting_utf8(path):
            return yaml.load(path.read_text(encoding="utf-8-sig"), _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"not valid YAML: {error}") from None


def checked_keys(entries: Any, names: Collection[str]) -> dict[str, Any]:
    """The entries that have a value, under `names`, where a hyphen may stand for an underscore."""
    if not isinstance(entries, dict):
        raise InputError("expected lines of the form `name: value`")
    for key in entries:
        if (name := str(key).replace("-", "_")) not in names:
            close = difflib.get_close_matches(name.lower(), names, n=1)
            raise InputError(f"unknown key {key!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
    return {key.replace("-", "_"): value for key, value in entries.items() if value is not None}


def as_flags(settings: dict[str, Any]) -> Iterator[str]:
    """A recipe as flags, so that both get the same conversions and checks."""
    for name, value in settings.items():
        if isinstance(value, list):
            yield from (f"--{name}", *map(str, value))
        elif value is False and name.endswith(("_strategy", "_lang")):
            yield f"--{name}=no"  # YAML reads a bare `no` as false
        else:
            yield f"--{name}={json.dumps(value) if isinstance(value, dict) else value}"
