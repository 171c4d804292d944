"""Reading settings from TOML, and checking them against their types with messages that a user can act on."""

import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from zoo.errors import InputError, unknown

ARRAYS = "<arrays>"  # stands for data that was handed over in Python


def read(path: Path) -> dict[str, Any]:
    from zoo.data.text import read_text  # late, as it brings NumPy

    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        hint = "Text needs straight quotes, decimals need a point, and Windows paths need 'single quotes'."
        raise InputError(f"{path} is not valid TOML: {error}. {hint}") from None


def convert[Settings: msgspec.Struct](values: Mapping[str, Any], kind: type[Settings], source: str = "") -> Settings:
    """Return `values` as a `kind`, or raise an InputError that names the setting and, if given, its `source`."""
    place = f"{source}: " if source else ""
    _check_names(values, kind, place)
    try:
        return msgspec.convert(msgspec.to_builtins(values, enc_hook=plain), kind)
    except msgspec.ValidationError as error:
        problem = re.fullmatch(r"(.*) - at `\$\.((\w+).*)`", str(error))
        if problem is None:
            raise InputError(f"{place}{error}{'.' * (str(error)[-1] not in '.?')}") from None
        reason, setting, name = problem.groups()
        if (choices := _choices(kind, name)) and not isinstance(values[name], Mapping):
            raise InputError(f"{place}{unknown(name, values[name], choices)}") from None
        reason = reason.replace("`", "").replace(" | null", "")
        raise InputError(f"{place}{setting} cannot be {values[name]!r}. {reason}.") from None


def parse(text: str) -> Any:
    """Return a value as it is typed in TOML, or as 1,2 for a list, or as a bare word."""
    for spelling in (text, f"[{text}]", {"True": "true", "False": "false"}.get(text), re.sub(r"^\.", "0.", text)):
        with suppress(tomllib.TOMLDecodeError):
            if text.strip() and spelling:
                return tomllib.loads(f"value = {spelling}")["value"]
    return text


def storable(name: str, value: Any) -> Any:
    """Return a value that a run can keep in its recipe.toml, or refuse it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | range):
        return [storable(name, item) for item in value]
    if isinstance(value, dict):
        return {str(key): storable(name, item) for key, item in value.items()}
    if not isinstance(value, str | int | float):
        raise InputError(f"{name} must be a number, text or a list, to be kept with the run. Use functools.partial.")
    return value


def locate_data(name: str, folder: Path) -> str:
    """Return a built-in data set's name as it is, and a path as an absolute one, so that it holds from anywhere."""
    from zoo.data import BUILT_IN

    if name in BUILT_IN or name == ARRAYS:
        return name
    if not name.strip():
        raise InputError("The data's name is empty. Give a built-in name or a path.")
    path = folder / Path(name).expanduser()
    if not path.exists() and Path(name).stem == name:
        raise InputError(f"{unknown('data set', name, BUILT_IN)} There is no such file or folder either.")
    return str(path.resolve())


def _check_names(values: Mapping[str, Any], kind: type[msgspec.Struct], place: str) -> None:
    fields = {field.name: field.default for field in msgspec.structs.fields(kind)}
    for name, value in values.items():
        if name not in fields:
            raise InputError(f"{place}{unknown('setting', name, fields)}")
        if isinstance(fields[name], msgspec.Struct) and isinstance(value, Mapping):
            _check_names(value, type(fields[name]), f"{place}under [{name}]: ")


def _choices(kind: type[msgspec.Struct], name: str) -> list[str]:
    info = msgspec.inspect.type_info(next(field.type for field in msgspec.structs.fields(kind) if field.name == name))
    options = info.types if isinstance(info, msgspec.inspect.UnionType) else (info,)
    return [str(value) for option in options for value in getattr(option, "values", ())]


def plain(value: Any) -> Any:
    """Let NumPy's numbers, ranges and paths stand for the plain values."""
    if isinstance(value, range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)
