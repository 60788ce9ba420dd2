"""SimulEval's `instances.log`: a JSON object for each line. Our own fields stand beside SimulEval's."""

import json
from dataclasses import replace
from math import inf, isfinite
from pathlib import Path
from typing import Any

from laf_hf.errors import InputError, at_place
from laf_hf.evaluation.instances import UNITS, Instance
from laf_hf.metrics.corpus import Timing
from laf_hf.text.files import read_lines

LOG_NAME = "instances.log"
_NUMBER = (int, float)
_LARGEST = 1e15  # sums of far larger numbers would overflow
_REQUIRED = object()


def to_line(instance: Instance) -> str:
    record = {
        "index": instance.index,
        "prediction": instance.prediction,
        "delays": instance.delays,
        "elapsed": instance.elapsed or [0] * len(instance.delays),
        "prediction_length": len(instance.delays),
        "reference": instance.references[0],
        "source": instance.source,
        "source_length": instance.source_length,
    }
    ours = {
        "finish_reason": instance.finish_reason,
        "latency_unit": instance.unit,
        "other_references": instance.references[1:],
        "tokens": instance.tokens and instance.tokens._asdict(),
        "speaking_rate": instance.speaking_rate,
        "word_ms": instance.word_ms,
        "notices": instance.notices,
        "terms": instance.terms,
        "options": instance.options,
        "run": instance.run,
    }
    return json.dumps(record | {name: value for name, value in ours.items() if value}) + "\n"


def from_line(line: str, position: int) -> Instance:
    """Read a line, which is the `position`-th unless it has an index. Its unit is empty unless it states one."""
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"not JSON ({error.msg.removesuffix(' at')} at column {error.colno})") from None
    except RecursionError:
        raise InputError("nested too deeply") from None
    if not isinstance(record, dict):
        raise InputError("expected a JSON object")
    delays, elapsed = _items(record, "delays", _NUMBER), _items(record, "elapsed", _NUMBER, [])
    source_length = _field(record, "source_length", _NUMBER)
    Timing(delays, source_length, 0).check()
    if any(elapsed) and len(elapsed) != len(delays):
        raise InputError(f"elapsed has {len(elapsed)} entries, but delays has {len(delays)}")
    unit = _field(record, "latency_unit", (str,), "token" if "prediction_spm" in record else "")
    if unit not in ("", *UNITS):
        raise InputError(f"latency_unit must be one of {', '.join(UNITS)}")
    reference = _field(record, "reference", (str,), None)
    others = _items(record, "other_references", (str,), [])
    return Instance(
        index=_field(record, "index", _NUMBER, position),
        prediction=_field(record, "prediction", (str,)),
        delays=delays,
        source_length=source_length,
        references=[] if reference is None else [reference.rstrip("\r\n"), *others],
        source=_field(record, "source", (str, list), None),
        unit=unit,
        elapsed=elapsed if any(elapsed) else (),
        tokens=_tokens(_field(record, "tokens", (dict,), None)) if "latency_unit" in record else None,
        finish_reason=_field(record, "finish_reason", (str,), None),
        speaking_rate=_field(record, "speaking_rate", _NUMBER, None),
        word_ms=_items(record, "word_ms", _NUMBER, []),
        run=_field(record, "run", (str,), None),
        **(_of_the_talk(record) if "latency_unit" in record else {}),  # another toolkit may use these names too
    )


def read_log(path: Path) -> list[Instance]:
    """The lines of anyone's log, in the order of their indices."""
    numbered: dict[int, tuple[int, Instance]] = {}
    for number, line in enumerate(read_lines(path), start=1):
        if line.strip():
            with at_place(f"{path}, line {number}", ValueError):
                instance = from_line(line, len(numbered))
                if instance.index in numbered:
                    raise InputError(f"the index {instance.index} is that of line {numbered[instance.index][0]} too")
            numbered[instance.index] = number, instance
    if not numbered:
        raise InputError(f"{path} holds no sentences")
    lines = [instance for _, instance in numbered.values()]
    # SimulEval does not log its unit, so take the one that most lines fit.
    unit = lines[0].unit or max(UNITS[:2], key=lambda unit: sum(_size(one, unit) == len(one.delays) for one in lines))
    for number, instance in numbered.values():
        with at_place(f"{path}, line {number}", ValueError):
            if (size := _size(instance, unit)) != len(instance.delays):
                raise InputError(f"there are {len(instance.delays)} delays for a prediction of {size} {unit}s")
            if (count := len(instance.references)) != len(lines[0].references):
                raise InputError(f"there are {count} references, but the first line has {len(lines[0].references)}")
    return [replace(numbered[index][1], unit=unit) for index in sorted(numbered)]


def _size(instance: Instance, unit: str) -> int:
    words = instance.prediction.split()
    return {"word": len(words), "char": sum(map(len, words)), "token": len(instance.delays)}[unit]


def _of_the_talk(record: dict[str, Any]) -> dict[str, Any]:
    terms = _items(record, "terms", (int,), [])
    if terms and (len(terms) != 2 or not 0 <= terms[0] <= terms[1] > 0):
        raise InputError("terms must hold the number that was used, and then the number in the source")
    notices, options = _items(record, "notices", (str,), []), _field(record, "options", (str,), None)
    return {"notices": notices, "terms": terms, "options": options}


def _tokens(record: dict[str, Any] | None) -> Timing | None:
    if record is None:
        return None
    lengths = (_field(record, name, (int,)) for name in ("source_length", "reference_length"))
    timing = Timing(_items(record, "delays", (int,)), *lengths)
    timing.check()
    return timing


def _field(record: dict[str, Any], name: str, kinds: tuple[type, ...], default: Any = _REQUIRED) -> Any:
    if record.get(name) is not None:
        return _checked(name, record[name], kinds)
    if default is _REQUIRED:
        raise InputError(f"{name} is missing")
    return default


def _items(record: dict[str, Any], name: str, kinds: tuple[type, ...], default: Any = _REQUIRED) -> list[Any]:
    return [_checked(f"each entry of {name}", item, kinds) for item in _field(record, name, (list,), default)]


def _checked(name: str, value: Any, kinds: tuple[type, ...]) -> Any:
    if type(value) in kinds and type(value) in _NUMBER and _LARGEST < abs(value) < inf:
        raise InputError(f"{name} is too large: {value!r:.40}")
    if type(value) not in kinds or (type(value) is float and not isfinite(value)):
        names = {str: "a string", list: "a list", dict: "an object", int: "a whole number", float: "a number"}
        raise InputError(f"{name} must be {names[kinds[-1] if kinds is _NUMBER else kinds[0]]}, not {value!r:.40}")
    return value
