"""Finds the place of a fault in the source, and plants the fault there.

A fault names a function and some code in it, and never a file or a line. Code is compared as syntax, so the
function can move to another module, be wrapped differently or gain comments, and the fault still fits.
"""

import ast
import copy
import re
from pathlib import Path
from typing import NamedTuple


class StaleAnchor(Exception):
    """A fault does not fit exactly one place in the source."""


class Definition(NamedTuple):
    name: str  # such as "Change.add", "accept" or "MIGRATIONS"
    file: Path
    node: ast.stmt


class Source:
    """The functions, methods and constants of every module under a folder."""

    def __init__(self, folder):
        self._folder = folder
        self._definitions = []
        for file in sorted(folder.rglob("*.py")):
            self._definitions += _definitions(ast.parse(file.read_text("utf-8")), file)

    def plant(self, name, mutation):
        """Returns the file that the fault changes, and its text with the fault in it. Writes nothing."""
        named = [found for found in self._definitions if found.name == mutation.function]
        places = [found for found in named for _ in range(_count(found, mutation))]
        if len(places) != 1:
            raise StaleAnchor(self._advice(name, mutation, named, places))
        place = places[0]
        module = ast.parse(place.file.read_text("utf-8"))
        for found in _definitions(module, place.file):
            if found.node.lineno == place.node.lineno:
                _Replacer(mutation).visit(found.node)
        text = ast.unparse(module)
        compile(text, place.file, "exec")  # a syntax error would be caught for the wrong reason
        return place.file, text

    def _advice(self, name, mutation, named, places):
        if places:
            cause = f"{mutation.function} has {mutation.old!r} {len(places)} times"
            remedy = (
                "Widen `old` and `new` to the expression, statement or header around the one that is meant."
            )
        else:
            if named:
                cause = f"{self._describe(named)} does not have {mutation.old!r}"
            else:
                cause = f"nothing in the source is named {mutation.function}"
            elsewhere = [found for found in self._definitions if _count(found, mutation)]
            if elsewhere:
                remedy = f"That code is in {self._describe(elsewhere)}. Set `function` to the right name."
            else:
                remedy = (
                    "Set `function` to the one that keeps this rule now, `old` to a whole expression, "
                    "whole statements, a header such as `if ready:` or words of a string in it, "
                    "and `new` to the broken form. "
                    "If the rule is gone, delete the fault."
                )
        return (
            f"Re-anchor the fault {name!r} in longrun/mutations.py: {cause}. {remedy} "
            f"Then check it with: python -m longrun --only mutate --mutation {name}"
        )

    def _describe(self, definitions):
        return ", ".join(f"{found.name} ({found.file.relative_to(self._folder)})" for found in definitions)


def _definitions(scope, file, prefix=""):
    """A nested function counts as part of the function around it."""
    for node in scope.body:
        match node:
            case ast.ClassDef(name=name):
                yield from _definitions(node, file, f"{prefix}{name}.")
            case (
                ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.AnnAssign(target=ast.Name(id=name))
            ):
                yield Definition(prefix + name, file, node)


def _count(definition, mutation):
    replacer = _Replacer(mutation)
    replacer.visit(copy.deepcopy(definition.node))
    return replacer.count


def _parse(code):
    try:
        return ast.parse(code).body
    except SyntaxError:  # it can only be words of a string
        return []


class _Replacer(ast.NodeTransformer):
    """Replaces each `old` with `new`, and counts them."""

    def __init__(self, mutation):
        self.count = 0
        self._new = mutation.new
        self._words = re.compile(r"\s+".join(re.escape(word) for word in mutation.old.split()))
        self._statements = _parse(mutation.old)
        self._header = _parse(f"{mutation.old} pass") if mutation.old.endswith(":") else []
        self._expression = None
        if len(self._statements) == 1 and isinstance(self._statements[0], ast.Expr):
            self._expression = self._statements[0].value

    def visit(self, node):
        # What is planted is not searched, because `new` may contain `old`.
        if _same([node], [self._expression]):
            self.count += 1
            return ast.parse(self._new, mode="eval").body
        node = super().visit(node)
        for field in ("body", "orelse", "finalbody"):
            block = getattr(node, field, None)
            if self._statements and isinstance(block, list):
                self._replace_statements(block)
        return node

    def _replace_statements(self, block):
        length = len(self._statements)
        for start in reversed(range(len(block))):
            if _same(block[start : start + length], self._statements):
                self.count += 1
                block[start : start + length] = ast.parse(self._new).body

    def visit_If(self, node):
        """Matches the header alone, such as `if ready:`. An `elif` is written as an `if`."""
        self.generic_visit(node)
        header = copy.copy(node)
        header.body, header.orelse = [ast.Pass()], []
        if not _same([header], self._header):
            return node
        self.count += 1
        [planted] = ast.parse(f"{self._new} pass").body
        planted.body, planted.orelse = node.body, node.orelse
        return planted

    visit_For = visit_While = visit_If

    def visit_Expr(self, node):
        if isinstance(node.value, ast.Constant):  # a docstring
            return node
        if _same([node], self._statements):  # left for `_replace_statements`, so that `new` may be `pass`
            return node
        return self.generic_visit(node)

    def visit_Constant(self, node):
        if isinstance(node.value, str):
            node.value, count = self._words.subn(self._new.replace("\\", r"\\"), node.value)
            self.count += count
        return node


def _same(nodes, others):
    if [type(node) for node in nodes] != [type(other) for other in others]:
        return False
    return [ast.unparse(node) for node in nodes] == [ast.unparse(other) for other in others]
