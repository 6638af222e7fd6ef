"""The rules of the source's layout that import-linter's contracts cannot state."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

import grimp
import pytest

from testkit.tools import CHECKOUT

SOURCES = [*CHECKOUT.glob("include/slackwater/**/*.py"), *CHECKOUT.glob("plugins/slackwater_airflow/**/*.py")]


@pytest.fixture(scope="module")
def imports():
    graph = grimp.build_graph("slackwater", "slackwater_airflow", include_external_packages=True, cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_sql_lies_only_in_modules_named_store(imports):
    def is_sql(module):
        return module == "sqlalchemy" or module.startswith("slackwater.store.schema")

    users = [module for module, imported in imports.items() if any(map(is_sql, imported))]
    assert users
    assert [module for module in users if "store" not in module.split(".")] == []


def test_no_modules_import_each_other(imports):
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_each_public_class_has_a_name_of_its_own():
    nodes = (node for path in SOURCES for node in ast.parse(path.read_text("utf-8")).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef) and not node.name.startswith("_"))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_benchmark_imports_from_the_tests():
    texts = [path.read_text("utf-8") for path in CHECKOUT.glob("benchmarks/*.py")]
    assert texts
    assert not any("from tests" in text or "import tests" in text for text in texts)
