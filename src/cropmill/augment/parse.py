"""From a YAML list such as `[RandomCrop: {padding: 4}]` to ops, and back to words."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from cropmill.arguments import checked, locate, refuse_unknown
from cropmill.augment import ops
from cropmill.augment.ops.function import Function
from cropmill.augment.plan import Op
from cropmill.errors import UserError, closest


def parse_ops(items: Any, where: str) -> tuple[Op, ...]:
    """A list within the list is spliced in, so that one list can refer to another."""
    if not isinstance(items, list | tuple):
        raise UserError(f"{where} should be a list of ops, such as [{{RandomCrop: {{padding: 4}}}}].")
    groups = (parse_ops(item, where) if isinstance(item, list) else (_parse_op(item, where),) for item in items)
    return tuple(op for group in groups for op in group)


def _parse_op(item: Any, where: str) -> Op:
    if isinstance(item, str):
        item = {item: None}
    if not isinstance(item, Mapping) or len(item) != 1:
        raise UserError(
            f"{where} has {item!r}, but each entry is one op and its arguments: `- RandomCrop: {{padding: 4}}`."
        )
    ((name, arguments),) = item.items()
    name, arguments = str(name), {} if arguments is None else arguments
    if not isinstance(arguments, Mapping):
        raise UserError(f"{where} gives {name} the value {arguments!r}. Name its arguments: `{name}: {{name: value}}`.")
    if "." not in name and name not in ops.__all__:
        raise UserError(f"{where} has no op '{name}'{closest(name, ops.__all__)}. Name your own as module.Name.")
    maker = locate(name) if "." in name else getattr(ops, name)
    label = f"{where}: {name}"
    if inspect.isfunction(maker):
        return _function(name, maker, arguments, label)
    if not (isinstance(maker, type) and dataclasses.is_dataclass(maker) and hasattr(maker, "plan")):
        raise UserError(f"{label} should be a function of a batch, or a dataclass with a `plan` method.")
    if "transforms" in arguments:
        arguments = {**arguments, "transforms": parse_ops(arguments["transforms"], label)}
    op: Any = checked(maker, arguments, label)
    return op


def _function(name: str, function: Any, arguments: Mapping[str, Any], label: str) -> Function:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    named = [p for p in parameters if p.name != "uniform" and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        refuse_unknown(arguments, (p.name for p in named), label)
    for parameter in named:
        if parameter.default is parameter.empty and parameter.name not in arguments:
            raise UserError(f"{label} needs a value for '{parameter.name}'.")
    return Function(name, function, arguments)


def describe(op: Any) -> str:
    """An op with the arguments that differ from its defaults."""
    if isinstance(op, float):
        return f"{op:.3g}"
    if isinstance(op, Sequence) and not isinstance(op, str):
        return f"[{', '.join(map(describe, op))}]"
    if isinstance(op, Function) or not dataclasses.is_dataclass(op):
        return str(op)
    values = ((field, getattr(op, field.name)) for field in dataclasses.fields(op))
    shown = (f"{field.name}={describe(value)}" for field, value in values if value != field.default)
    return f"{type(op).__name__}({', '.join(shown)})"
