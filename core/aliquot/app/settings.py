"""A page's settings. They live in the table's record, and widgets only show them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import streamlit as st

from aliquot.api.record import Json, Record
from aliquot.api.workspace import Entry
from aliquot.app.inputs import typed_path
from aliquot.errors import AliquotError
from aliquot.io.locations import canonical

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    """Streamlit's widgets, with the setting's name first and its default value last.

    Values are of JSON's types. One that is not among the options, such as a column that the source
    has lost, gives way to the default, and is back when the option is.
    """

    entry: Entry
    page: str
    _form: dict[str, Callable[[], Any]] | None = None
    """Inside a form, what gives each setting's new value."""

    def all(self) -> Json:
        return deepcopy(self.entry.record.settings.get(self.page, {}))

    def get(self, name: str, default: Any = None) -> Any:
        return self.all().get(name, default)

    def set(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, values: Json) -> None:
        self._edit(lambda old: old | values)

    def restore(self, values: Json) -> None:
        """Go back to what `all` gave earlier."""
        self._edit(lambda _: values)

    def change(self, name: str, edit: Callable[[Any], Any], default: Any = None) -> None:
        """Store what `edit` makes of a setting as it is now, whatever other tabs have done."""
        self._edit(lambda old: old | {name: edit(old.get(name, default))})

    def selectbox(
        self, name: str, label: str, options: Iterable[T], default: T | None, **more: Any
    ) -> Any:
        """If None is one of the options, the `placeholder` names it."""
        value, offered = self.get(name, default), self._offered(name, options, more)
        value = value if value in offered else default
        if None in offered:
            spell = more.get("format_func", str)
            more["format_func"] = lambda one: more["placeholder"] if one is None else spell(one)
        index = offered.index(value) if value in offered else None
        return st.selectbox(label, offered, index, **self._bound(name, value), **more)

    def multiselect(
        self, name: str, label: str, options: Iterable[T], default: Sequence[T] = (), **more: Any
    ) -> list[T]:
        offered = self._offered(name, options, more)
        values = [value for value in self.get(name, default) if value in offered]
        return st.multiselect(label, offered, values, **self._bound(name, values), **more)

    def segmented_control(
        self, name: str, label: str, options: Iterable[T], default: T, **more: Any
    ) -> T:
        offered, value = list(options), self.get(name, default)
        value = value if value in offered else default
        more |= self._bound(name, value)
        chosen: T = st.segmented_control(label, offered, default=value, required=True, **more)
        return chosen

    def text_input(self, name: str, label: str, default: str = "", **more: Any) -> str:
        return str(self._plain(st.text_input, name, label, default, more))

    def location(self, name: str, label: str, **more: Any) -> str:
        """A text input for a path or a URL, whose secrets are neither stored nor shown again."""
        value = self.get(name, "")
        more |= self._bound(name, value, _without_secrets)
        return str(st.text_input(label, value, **more))

    def text_area(self, name: str, label: str, default: str = "", **more: Any) -> str:
        return str(self._plain(st.text_area, name, label, default, more))

    def number_input(self, name: str, label: str, default: float | None, **more: Any) -> Any:
        return self._plain(st.number_input, name, label, default, more)

    def slider(self, name: str, label: str, default: float, **more: Any) -> Any:
        return self._plain(st.slider, name, label, default, more)

    def checkbox(self, name: str, label: str, default: bool = False, **more: Any) -> bool:
        return bool(self._plain(st.checkbox, name, label, default, more))

    def toggle(self, name: str, label: str, default: bool = False, **more: Any) -> bool:
        return bool(self._plain(st.toggle, name, label, default, more))

    @contextmanager
    def form(self, name: str, **layout: Any) -> Iterator[Self]:
        """The same settings, which are stored when the form's `submit` is pressed."""
        with st.form(f"{self.page}.{name}", **layout):
            yield replace(self, _form={})

    def submit(self, label: str, **more: Any) -> bool:
        return st.form_submit_button(label, on_click=self._store, args=(self._form,), **more)

    def _offered(self, name: str, options: Iterable[Any], more: Json) -> list[Any]:
        typed = self.get(name) if more.get("accept_new_options") else None
        typed = typed if isinstance(typed, list) else [] if typed is None else [typed]
        return list(dict.fromkeys([*options, *typed]))

    def _plain(
        self, widget: Callable[..., Any], name: str, label: str, default: Any, more: Json
    ) -> Any:
        value = self.get(name, default)
        return widget(label, value=value, **self._bound(name, value), **more)

    def _bound(self, name: str, value: Any, storable: Callable[[Any], Any] = deepcopy) -> Json:
        """What ties a widget to its setting. One that shows another value is drawn anew."""
        stem, state = f"{self.page}.{name}", st.session_state
        drawn = state.setdefault("drawn", {})
        if state.get(f"{stem}.{drawn.setdefault(stem, 0)}", value) != value:
            drawn[stem] += 1
        key = f"{stem}.{drawn[stem]}"

        def read() -> Any:
            return storable(st.session_state[key])

        if self._form is None:
            return {"key": key, "on_change": self._store, "args": ({name: read},)}
        self._form[name] = read
        return {"key": key}

    def _store(self, readers: dict[str, Callable[[], Any]]) -> None:
        self.update({name: read() for name, read in readers.items()})

    def _edit(self, edit: Callable[[Json], Json]) -> None:
        def edited(record: Record) -> Record:
            own = edit(deepcopy(record.settings.get(self.page, {})))
            return record.with_(settings=record.settings | {self.page: own})

        self.entry.change(edited)


def _without_secrets(typed: str) -> str:
    """Of a URL that cannot be understood only the scheme is left, which is refused likewise."""
    if (scheme := re.search(r"\w*://", typed)) is None:
        return typed
    try:
        return canonical(typed_path(typed))
    except AliquotError:
        return f"{scheme[0]}…"
