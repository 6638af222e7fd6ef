"""The rows of the configuration reference, read from the pydantic models."""

import re
from dataclasses import dataclass
from typing import Literal, get_args, get_origin

import yaml
from pydantic import BaseModel, TypeAdapter

from slackwater.common.fields import Section


@dataclass
class Block:
    """One model, under the path at which a file first uses it."""

    path: str
    model: type[BaseModel]

    @property
    def link(self):
        return "#" + re.sub(r"[^\w-]", "", self.path.lower())

    @property
    def base(self):
        """The model whose keys it also takes, if any."""
        return None if self.model.__base__ is Section else self.model.__base__

    @property
    def fields(self):
        inherited = self.base.model_fields if self.base else {}
        return {field.alias or name: field for name, field in self.model.model_fields.items() if name not in inherited}


def _parts(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _nested(field):
    """The model that a field holds, and what its path ends in: `[]` for a list and `.NAME` for a mapping."""
    parts = list(_parts(field.annotation))
    model = next((one for one in parts if isinstance(one, type) and issubclass(one, Section)), None)
    origins = {get_origin(one) for one in parts}
    return model, "[]" if tuple in origins else ".NAME" if dict in origins else ""


def blocks(model, path="", found=None):
    """Each model of a file, in the order of its keys."""
    found = {} if found is None else found
    block = found[model] = Block(path, model)
    for key, field in block.fields.items():
        nested, ending = _nested(field)
        if nested and nested not in found:
            blocks(nested, f"{path}.{key}{ending}".lstrip("."), found)
    return found


def _choices(field):
    literals = [one for one in _parts(field.annotation) if get_origin(one) is Literal]
    return [] if get_origin(field.annotation) is dict else [value for one in literals for value in get_args(one)]


def _default(field):
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if isinstance(default, BaseModel):
        value = default.model_dump(mode="json", exclude_unset=True)
    else:
        value = TypeAdapter(field.rebuild_annotation()).dump_python(default, mode="json")
    if value in (None, [], {}):
        return ""
    if isinstance(value, list) and (value == _choices(field) or value == list(range(1, 13))):
        return "all"
    text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=200).strip()[1:-1]
    return "`" + re.sub(r"\.0\b", "", text).strip("'") + "`"


def _meaning(field, known):
    nested, _ = _nested(field)
    text = " ".join((field.description or "").split())
    assert text or nested, f"{field} needs an attribute docstring."
    said = [text, f"See [its keys]({known[nested].link})." if nested else ""]
    if (choices := _choices(field)) and not all(f"`{one}`" in text for one in choices):
        said.append("Values: " + ", ".join(f"`{one}`" for one in choices) + ".")
    return " ".join(filter(None, said))


def introduction(block, known):
    text = " ".join(block.model.__doc__.split())
    return f"{text} It also takes [the keys of a period]({known[block.base].link})." if block.base else text


def rows(block, known):
    found = [(f"`{key}`", _default(field), _meaning(field, known)) for key, field in block.fields.items()]
    return [[cell.replace("|", "\\|") for cell in row] for row in found]
