"""Rules of the source that import-linter cannot hold."""

import ast
from collections import Counter

from tests.datasets import REPOSITORY


def test_one_class_name_means_one_thing():
    modules = (ast.parse(path.read_text(encoding="utf-8")) for path in REPOSITORY.glob("bids_app/**/*.py"))
    names = Counter(node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
