"""From names and values in YAML to checked Python objects."""

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import is_dataclass
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from cropmill.errors import UserError, closest

T = TypeVar("T")


def _twice(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


Probability = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Side = Annotated[int, Field(ge=1, le=8192)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_twice)]  # a number, or [height, width]


def locate(path: str) -> Any:
    """The function or class that a dotted path names."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"cannot load '{path}': {error}. Keep its module in the current folder or in the --config-dir folder."
        ) from error


def refuse_unknown(names: Iterable[str], known: Iterable[str], where: str) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise UserError(f"{where} has no setting '{name}'{closest(str(name), known)}.")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    has_own_config = is_dataclass(kind)
    return TypeAdapter(kind, config=None if has_own_config else ConfigDict(coerce_numbers_to_str=True))


def checked(cls: type[T], values: Mapping[str, Any], where: str) -> T:
    """A dataclass built from `values`, each converted to its field's type."""
    refuse_unknown(values, inspect.signature(cls).parameters, where)
    return checked_value(cls, dict(values), where)


def checked_value(kind: Any, value: Any, where: str) -> Any:
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        for key in problem["loc"]:
            if not isinstance(value, Mapping) or (key not in value and problem["type"] != "missing"):
                break
            if key not in value:
                raise UserError(f"{where} needs a value for '{key}'.") from None
            where, value = f"{where}.{key}", value[key]
        raise UserError(f"{where} is {value!r}, but {reason}.") from None


def call(function: Callable[..., T], offered: Mapping[str, Any], options: Mapping[str, Any], where: str) -> T:
    """Call a function with all of `options`, and with those of `offered` that it asks for by name.

    The options of cropmill's own functions are first converted to the types that their signatures state.
    """
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        refuse_unknown(options, parameters, where)
    if getattr(function, "__module__", "").startswith("cropmill."):
        options = {
            name: checked_value(parameters[name].annotation, value, f"{where}.{name}") if name in parameters else value
            for name, value in options.items()
        }
    return function(**{name: value for name, value in offered.items() if name in parameters}, **options)
