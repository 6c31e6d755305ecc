"""From names and values in YAML to checked Python objects."""

import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import is_dataclass
from functools import cache, partial
from typing import Annotated, Any, cast

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from cropmill.errors import UserError, closest

LIBRARIES = ("cropmill", "torch", "torchvision", "timm", "torchmetrics", "pytorch_lightning", "lightning_fabric")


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
    """The function or class that a dotted path names. A fault inside the user's module keeps its traceback."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        if not _is_in_library(error):
            raise
        module, _, name = path.rpartition(".")
        if known := [own for own in dir(sys.modules.get(module)) if not own.startswith("_")]:
            raise UserError(f"{module} has no '{name}'{closest(name, known)}.") from error
        raise UserError(
            f"cannot load '{path}': {error}. Keep its module in the current folder or in the --config-dir folder."
        ) from error


def _is_in_library(error: BaseException) -> bool:
    """Whether no line of the user's own code led to the error, from where it was caught."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return all(name.partition(".")[0] in (*LIBRARIES, *sys.stdlib_module_names) for name in modules)


def refuse_unknown(names: Iterable[str], known: Iterable[str], where: str) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise UserError(f"{where} has no setting '{name}'{closest(str(name), known)}.")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    has_own_config = is_dataclass(kind)
    return TypeAdapter(kind, config=None if has_own_config else ConfigDict(coerce_numbers_to_str=True))


def checked[T](cls: type[T], values: Mapping[str, Any], where: str) -> T:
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


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """A class that takes `**kwargs` is taken to pass them to its base, so it has that one's parameters too."""
    found = dict(inspect.signature(function).parameters)
    for base in function.__mro__[1:-1] if isinstance(function, type) else ():
        rest = [name for name, own in found.items() if own.kind is own.VAR_KEYWORD]
        if (
            rest
            and "__init__" in vars(base)
            and base.__module__.partition(".")[0] not in ("torch", "pytorch_lightning")
        ):
            inherited = list(inspect.signature(vars(base)["__init__"]).parameters.items())[1:]
            found = dict(inherited) | {name: own for name, own in found.items() if name not in rest}
    return found


def build(part: Mapping[str, Any], offered: Mapping[str, Any], where: str) -> Any:
    """What a config's `_target_` names, called with the keys beside it. As in Hydra, `_partial_` delays the call."""
    options = {key: value for key, value in part.items() if key not in ("_target_", "_partial_")}
    if not part.get("_target_"):
        raise UserError(f"{where} needs a `_target_`. Add ++{where}._target_=<module>.<Class>.")
    return call(locate(str(part["_target_"])), offered, options, where, delays=bool(part.get("_partial_")))


def call[T](
    function: Callable[..., T], offered: Mapping[str, Any], options: Mapping[str, Any], where: str, delays: bool = False
) -> T:
    """Call a function with all of `options`, and with those of `offered` that it asks for by name.

    An option that has a `_target_` is built first. The options of cropmill's own functions are converted to the types
    that their signatures state. A library's complaint about its arguments becomes one line.
    """
    if not callable(function):
        raise UserError(f"{where}._target_ should name a class or a function, and not {function!r}.")
    parameters = parameters_of(function)
    named = {name: own for name, own in parameters.items() if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)}
    if not any(own.kind is own.VAR_KEYWORD for own in parameters.values()):
        refuse_unknown(options, parameters, where)
    arguments = {name: value for name, value in offered.items() if name in named}
    for name, value in options.items():
        arguments[name] = _nested(value, offered, f"{where}.{name}")
        if name in named and getattr(function, "__module__", "").startswith("cropmill."):
            arguments[name] = checked_value(named[name].annotation, arguments[name], f"{where}.{name}")
    if delays:
        return cast(T, partial(function, **arguments))
    takes_positions = any(own.kind is own.VAR_POSITIONAL for own in parameters.values())
    own_names = inspect.signature(function).parameters  # a subclass may supply what its base needs
    for name in (name for name in named.keys() - arguments if named[name].default is named[name].empty):
        if name in own_names and not takes_positions:
            raise UserError(f"{where} needs a value for '{name}'. Add +{where}.{name}=... to the command.")
    try:
        return function(**arguments)
    except Exception as error:
        is_ours = getattr(function, "__module__", "").startswith("cropmill.")
        if isinstance(error, UserError | OSError) or is_ours or not _is_in_library(error):
            raise
        reason = " ".join(str(error).split()).rstrip(".")
        raise UserError(
            f"{where}: {function.__name__} refuses its arguments: {reason}. Check {where}'s keys."
        ) from error


def _nested(value: Any, offered: Mapping[str, Any], where: str) -> Any:
    if isinstance(value, list):
        return [_nested(item, offered, f"{where}.{number}") for number, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if "_target_" in value:
        return build(value, offered, where)
    return {key: _nested(item, offered, f"{where}.{key}") for key, item in value.items()}
