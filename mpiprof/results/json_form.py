"""Turn results into JSON, and read stored JSON back into them. No other module builds the JSON of a result."""

import dataclasses
import functools
import math
import typing
from enum import Enum, StrEnum
from typing import TYPE_CHECKING, Any, TypeVar

from mpiprof.damage import Damaged
from mpiprof.results.json_marks import ABSENT_IF_EMPTY, ABSENT_IF_NONE, INLINE, NOT_IN_JSON

if TYPE_CHECKING:
    import cattrs

Section = TypeVar("Section")
JsonObject = dict[str, Any]


def to_json(value: Any) -> Any:
    """Return a copy of a result, or of any part of one, that is made of plain dicts, lists, strings and numbers."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, float):
        return float(value)  # it may be NumPy's subclass
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return _to_object(value)
    return value


def _to_object(section: Any) -> JsonObject:
    """Return a dataclass as a JSON object. A key that comes twice has its first place and its last value."""
    content: JsonObject = {}
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if _is_absent(field, value):
            continue
        if field.metadata == INLINE:
            content |= _to_object(value)
        else:
            content[field.name] = to_json(value)
    return content


def _is_absent(field: dataclasses.Field[Any], value: Any) -> bool:
    if field.metadata in (ABSENT_IF_NONE, INLINE):
        return value is None
    if field.metadata == ABSENT_IF_EMPTY:
        return not value
    return field.metadata == NOT_IN_JSON


def from_json(kind: type[Section], content: object) -> Section:
    """Read back what `to_json` made of a dataclass of this kind. Unknown keys are ignored.

    Raises Damaged, which names the first wrong key, if the content is damaged.
    """
    # cattrs is imported late, since only stored data needs it.
    import cattrs

    try:
        return _converter().structure(content, kind)
    except (cattrs.BaseValidationError, TypeError) as error:
        problems = cattrs.transform_error(error, "", _describe_problem)
        problem, _, keys = problems[0].rpartition(" @ ")
        raise Damaged(f"{keys.lstrip('.') or 'it'} {problem}") from None


def _describe_problem(error: BaseException, _expected: type | None) -> str:
    return "is missing" if isinstance(error, KeyError) else "has a wrong value"


@functools.cache
def _converter() -> "cattrs.Converter":
    """Return a converter that refuses values of a wrong type. By default cattrs would turn null into "None"."""
    import cattrs

    converter = cattrs.Converter()
    for plain_type in (str, int, bool):
        converter.register_structure_hook(plain_type, _checked)
    converter.register_structure_hook(float, _checked_number)
    converter.register_structure_hook(StrEnum, lambda word, kind: kind(word))  # or the hook of str would get it

    def read_list(content: object, kind: Any) -> list[Any]:
        (item_kind,) = typing.get_args(kind)
        return [converter.structure(item, item_kind) for item in _checked(content, list)]

    def reader_of_dataclass(kind: type) -> Any:
        unstored = [field.name for field in dataclasses.fields(kind) if field.metadata == NOT_IN_JSON]
        overrides: dict[str, Any] = {name: cattrs.override(omit=True) for name in unstored}
        read_fields: Any = cattrs.gen.make_dict_structure_fn(kind, converter, **overrides)
        return lambda content, _: read_fields(_with_inline_fields(kind, _checked(content, dict)), kind)

    converter.register_structure_hook_func(_is_list_type, read_list)
    converter.register_structure_hook_factory(dataclasses.is_dataclass, reader_of_dataclass)
    return converter


def _is_list_type(kind: Any) -> bool:
    return typing.get_origin(kind) is list


def _checked(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"not of type {kind.__name__}")
    return value


def _checked_number(value: Any, _: type) -> float:
    """Return the value as it is, so that a stored 0 is not written again as 0.0."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise TypeError("not a finite number")
    return value


def _with_inline_fields(kind: type, content: JsonObject) -> JsonObject:
    """Give each inline field the whole object to read its keys from.

    An optional inline field is None if the object lacks the first of the field's keys.
    """
    nested = {}
    for field in dataclasses.fields(kind):
        if field.metadata == INLINE:
            optional_kinds = typing.get_args(field.type)
            is_absent = bool(optional_kinds) and dataclasses.fields(optional_kinds[0])[0].name not in content
            nested[field.name] = None if is_absent else content
    return content | nested
