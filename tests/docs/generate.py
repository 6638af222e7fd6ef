"""The parts of the manual that come from the code. `python -m tests.docs.generate` writes them again."""

import inspect
import json
import os
import re
import tempfile
from functools import cache

import typer

from slackwater.cli import app
from slackwater.config import Fleet, Policy
from slackwater.config.instances import Instances
from testkit.tools import CHECKOUT
from tests.docs import settings
from tests.docs.pages import DOCS

INTERNAL = {"step"}
_PART = re.compile(r"(<!-- Written by `python -m tests.docs.generate`: (\w+) -->\n).*?(<!-- End -->)", re.S)


@cache
def command_tree():
    """Each command and group, by its words."""

    def walk(words, command):
        yield words, command
        if hasattr(command, "list_commands"):
            context = typer.Context(command)
            for name in sorted(command.list_commands(context)):
                yield from walk((*words, name), command.get_command(context, name))

    return dict(walk((), typer.main.get_command(app)))


@cache
def shipped_dags():
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag(dag_folder=CHECKOUT / "dags")
    assert bag.import_errors == {}
    return dict(sorted(bag.dags.items()))


def _table(headers, rows):
    lines = [headers, ["---"] * len(headers), *rows]
    return "".join("|" + "".join(f" {cell} |" if cell else " |" for cell in line) + "\n" for line in lines)


def _spelt(param):
    if param.param_type_name == "argument":
        return param.metavar or param.name.upper()
    value = "" if param.is_flag else param.metavar or "/".join(param.type_descriptor.choices)
    return f"{param.opts[0]} {value}".strip()


def _meaning(param):
    said = [getattr(param, "help", None)]
    low, high = param.min, param.max
    said += [f"From {low:,} to {high:,}."] if low is not None and high is not None else []
    said += ["May be repeated."] if param.multiple else []
    said += [f"Read from `${param.envvar}` if left out."] if param.envvar else []
    said += [] if param.default in (None, "") or param.default is False else [f"Default: `{param.default}`."]
    return " ".join(filter(None, said)).replace("|", "\\|")


def _command(words, command):
    name, params = " ".join(("slackwater", *words)), command.params
    needed = [_spelt(one) for one in params if one.required]
    optional = [f"[{_spelt(one)}]" for one in params if not one.required and one.param_type_name == "argument"]
    usage = " ".join([name, *needed, *optional]).replace("[[FILE]...]", "[FILE]...")
    shared = [one for one in params if one.name == "home" and one.default is None]
    rows = [(f"`{_spelt(one)}`", _meaning(one)) for one in params if one not in shared]
    parts = [f"## {name}", f"`{usage}{' [--home DIR]' * len(shared)}`", inspect.cleandoc(command.help)]
    return "\n\n".join(parts) + "\n" + (f"\n{_table(('Argument', 'Meaning'), rows)}" if rows else "")


def commands():
    leaves = {words: one for words, one in command_tree().items() if not hasattr(one, "list_commands")}
    return "\n".join(_command(words, one) for words, one in leaves.items() if words[0] not in INTERNAL)


def params():
    def one(name, param):
        return f"`{name}`" if param.value in (None, "") else f"`{name}` ({json.dumps(param.value).strip(chr(34))})"

    forms = {name: dag.params for name, dag in shipped_dags().items() if dag.params}
    rows = [(f"`{dag}`", ", ".join(one(name, form.get_param(name)) for name in form)) for dag, form in forms.items()]
    return _table(("DAG", "Params, with their defaults"), rows)


def _settings(model):
    known = settings.blocks(model)
    parts = []
    for block in known.values():
        parts += [f"### `{block.path}`\n"] if block.path else []
        parts += [settings.introduction(block, known) + "\n"]
        parts += [_table(("Key", "Default", "Meaning"), settings.rows(block, known))]
    return "\n".join(parts)


def fleet():
    return _settings(Fleet)


def policy():
    return _settings(Policy)


def instances():
    return _settings(Instances)


def current(text):
    return _PART.sub(lambda part: f"{part[1]}\n{globals()[part[2]]()}\n{part[3]}", text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"AIRFLOW_HOME": home, "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "0"}
        for page in DOCS.rglob("*.md"):
            page.write_text(current(page.read_text("utf-8")), "utf-8")
