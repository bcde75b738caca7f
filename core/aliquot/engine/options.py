"""Checking options in one way: by their annotations, where a user's call comes in.

Pydantic checks them strictly. A type that it cannot know, or that is costly to import, is written
`Annotated["The | Types", test, "what it must be"]`, and `test(value)` decides.
"""

import difflib
import inspect
import re
import reprlib
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial, reduce, wraps
from operator import or_
from types import GenericAlias, UnionType
from typing import Annotated, Any, Self, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)

from aliquot.engine.formatting import parse_bytes
from aliquot.errors import AliquotError

F = TypeVar("F", bound=Callable[..., Any])


def _whole(given: object) -> object:
    return int(given) if isinstance(given, float) and given.is_integer() else given


def _listed(given: object) -> object:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else given


def _is_size(given: Any) -> bool:
    with suppress(AliquotError):
        return parse_bytes(given) > 0
    return False


# A description completes the sentence "it must be ...".
Confidence = Annotated[float, Field(ge=0.5, lt=1, description="from 0.5 to below 1, like 0.95")]
Share = Annotated[float, Field(gt=0, le=1, description="above 0 and at most 1, like 0.05")]
NonNegative = Annotated[float, Field(ge=0, description="a number that is not negative")]
Seed = Annotated[int, Field(ge=0, description="a whole number that is not negative")]
Count = Annotated[
    int, Field(ge=1, description="a whole number of at least 1"), BeforeValidator(_whole)
]
Size = Annotated[float | str, _is_size, "a number of bytes, or a size like '1GB' or '500MB'"]
Columns = Annotated[
    str | Sequence[str],
    Field(description="a string, or a list of strings"),
    BeforeValidator(_listed),
]


def as_names(given: Columns | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(() if given is None else given)


def validated(function: F) -> F:
    """Refuse an argument that does not fit its annotation, with an error that names it.

    `**options: Unpack[SomeTypedDict]` appears in the signature as the keywords that it stands for.
    None for a keyword means its default.
    """
    signature = inspect.signature(function)
    parameters = {p.name: p for own in signature.parameters.values() for p in _expanded(own)}
    positional = [p for p in parameters.values() if p.kind < p.KEYWORD_ONLY]
    named = {name: p for name, p in parameters.items() if p.kind != p.VAR_POSITIONAL}
    takes_any = len(named) < len(parameters)

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > len(positional) and not takes_any:
            return function(*arguments, **keywords)  # Python's own error says it best.
        if unknown := [name for name in keywords if name not in named]:
            raise _unknown(unknown[0], named.keys() - {"self", "cls"})
        return function(
            *(
                _check(positional[min(at, len(positional) - 1)], a)
                for at, a in enumerate(arguments)
            ),
            **{
                name: _check(parameters[name], value)
                for name, value in keywords.items()
                if value is not None or named[name].default is inspect.Parameter.empty
            },
        )

    shown = [p.replace(annotation=_spelled(p.annotation)) for p in parameters.values()]
    checked.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
    return cast(F, checked)


class Options(BaseModel, frozen=True, extra="forbid"):
    """Options that travel or are stored together."""

    @classmethod
    def of(cls, **given: Any) -> Self:
        """None means the default. A wrong value is refused as `validated` refuses it."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            if (field := cls.model_fields.get(name)) is None:
                raise _unknown(name, cls.model_fields) from None
            wanted = field.description or _description(field.annotation)
            raise _refusal(name, given.get(name), wanted, error) from None


def _expanded(parameter: inspect.Parameter) -> list[inspect.Parameter]:
    if parameter.kind != parameter.VAR_KEYWORD:
        return [parameter]
    [keywords] = get_args(parameter.annotation)
    return [
        inspect.Parameter(name, parameter.KEYWORD_ONLY, default=None, annotation=hint | None)
        for name, hint in get_type_hints(keywords, include_extras=True).items()
    ]


def _check(parameter: inspect.Parameter, value: Any) -> Any:
    annotation = parameter.annotation
    if value is parameter.default or annotation is parameter.empty:
        return value
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    try:
        return _adapter(annotation).validate_python((value,), strict=True)[0]
    except ValidationError as error:
        raise _refusal(parameter.name, value, _description(annotation), error) from None


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    """Of a tuple, as Pydantic takes no configuration for a bare model or dataclass."""
    single: Any = GenericAlias(tuple, (_with_tests(annotation),))
    return TypeAdapter(single, config=ConfigDict(arbitrary_types_allowed=True))


def _with_tests(annotation: Any) -> Any:
    parts = get_args(annotation)
    if get_origin(annotation) in (Union, UnionType):
        return reduce(or_, map(_with_tests, parts))
    if get_origin(annotation) is Annotated and inspect.isfunction(parts[1]):
        return Annotated[Any, AfterValidator(partial(_require, *parts[1:]))]
    return annotation


def _spelled(annotation: Any) -> Any:
    """A type as `help` should show it: without its constraints, or the modules of its names."""
    if get_origin(annotation) in (Union, UnionType):
        return " | ".join(map(_spelled, get_args(annotation)))
    if get_origin(annotation) is Annotated:
        return _spelled(get_args(annotation)[0])
    if annotation is inspect.Parameter.empty:
        return annotation
    text = getattr(annotation, "__forward_arg__", None) or inspect.formatannotation(annotation)
    return re.sub(r"\b(\w+\.)+", "", text).replace("NoneType", "None")


def _require(test: Callable[[object], bool], wanted: str, value: object) -> object:
    if not test(value):
        raise ValueError(wanted)
    return value


def _description(annotation: Any) -> str | None:
    """That of the type itself, or of the type that it makes optional."""
    parts = get_args(annotation)
    parts = get_args(parts[0]) if parts[1:] == (type(None),) else parts
    return next(filter(None, (getattr(part, "description", None) for part in parts)), None)


class _Brief(reprlib.Repr):
    def repr_str(self, x: str, level: int) -> str:
        """A URL may hold a password."""
        return super().repr_str(re.sub(r"(?s)://.*[@?].*", "://...", x), level)


def _refusal(name: str, value: object, wanted: str | None, error: ValidationError) -> AliquotError:
    problems = dict.fromkeys(problem["msg"] for problem in error.errors())
    wanted = wanted or ", or ".join(
        problem.removeprefix("Input should be ").removeprefix("Value error, ")
        for problem in problems
    )
    return AliquotError(f"{name} is {_Brief().repr(value)}; it must be {wanted}.")


def _unknown(name: str, known: Collection[str]) -> AliquotError:
    nearest = difflib.get_close_matches(name, known, n=len(known) or 1, cutoff=0)
    return AliquotError(f"There is no option {name!r}. Choose from {', '.join(nearest)}.")
