"""Lets the API reference read a ``#:`` comment, above or beside an attribute, as its docstring."""

from typing import Any

import griffe


class Comments(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: Any) -> None:
        lines = attr.lines_collection[attr.filepath]
        above, beside = lines[attr.lineno - 2].strip(), lines[attr.lineno - 1]
        if text := (above if above.startswith("#:") else beside).partition("#: ")[2]:
            attr.docstring = griffe.Docstring(text, parent=attr)
