"""The kinds of argument that several ops take."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from cropmill.arguments import NonNegative, Positive


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("it should be [min, max], with the smaller first")
    return pair


def _either_way(value: Any) -> Any:
    return (0 - value, value) if isinstance(value, int | float) else value


Ordered = AfterValidator(_ordered)
Range = Annotated[tuple[NonNegative, NonNegative], Ordered]
PositiveRange = Annotated[tuple[Positive, Positive], Ordered]
AroundZero = Annotated[tuple[float, float], BeforeValidator(_either_way), Ordered]  # x stands for [-x, x]
Level = Annotated[int, Field(ge=0, le=255)]
Fill = Level | tuple[Level, Level, Level]
