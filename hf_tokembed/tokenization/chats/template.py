"""A chat template, compiled twice in transformers' Jinja sandbox: as it is, and so that it marks its own loops."""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import LoopContext, new_context
from jinja2.visitor import NodeTransformer

from hf_tokembed._compat import chat_environment, is_generation_block
from hf_tokembed.tokenization.chats import marks
from hf_tokembed.tokenization.chats.marks import NO_MESSAGE, Trace, mark, read_marks

# The methods and filters by which a template cuts a message's text, or looks at one end of it.
_CUTTING = {"split", "rsplit", "partition", "rpartition", "replace", "startswith", "endswith"}
_CUTTING |= {"removeprefix", "removesuffix"}


class Numbered(dict[str, Any]):
    """A message that the loops of a template can tell from the others. The sandbox hides its number."""

    __slots__ = ("_number",)
    _number: int


def numbered(message: Mapping[str, Any], number: int) -> Numbered:
    copy = Numbered(message)
    copy._number = number
    return copy


def _pass_mark(item: Any, depth: int) -> str:
    return mark(marks.PASS, item._number if type(item) is Numbered else NO_MESSAGE, depth)


_PASS_FILTER = f"pass_{secrets.token_hex()}"  # a name that no template can ask for


def _quick_getattr(sandbox: Any) -> Callable[[Any, str], Any]:
    """The sandbox's own `getattr`, whose checks take a third of the time, with its answers to the commonest cases.

    It gives a message's field unchecked wherever no attribute has that name. About the others it is asked here, once.
    """
    checked, attributes = sandbox.getattr, frozenset(dir(Numbered))
    common = {"": "strip lstrip rstrip split", LoopContext([], jinja2.Undefined): "first last index index0"}
    allowed: dict[type, set[str]] = {
        type(owner): {name for name in names.split() if sandbox.is_safe_attribute(owner, name, getattr(owner, name))}
        for owner, names in common.items()
    }

    def attribute(owner: Any, name: str) -> Any:
        if type(owner) is Numbered and name not in attributes and name in owner:
            return owner[name]
        return getattr(owner, name) if name in allowed.get(type(owner), ()) else checked(owner, name)

    return attribute


def _written(kind: str, depth: int = 0) -> nodes.Output:
    return nodes.Output([nodes.TemplateData(mark(kind, depth=depth))])


class _Plain(NodeTransformer):
    """Takes `{% generation %}` off its body, which saves a call through the sandbox."""

    def visit_CallBlock(self, node: nodes.CallBlock) -> Any:
        self.generic_visit(node)
        return nodes.Scope(self.generated(node.body)) if is_generation_block(node) else node

    def generated(self, body: list[nodes.Node]) -> list[nodes.Node]:
        return body


class _Marking(_Plain):
    depth = 0
    is_captured = False  # the output here goes to the template, which may trim it or test it

    def generated(self, body: list[nodes.Node]) -> list[nodes.Node]:
        return [_written(marks.GENERATION), *body, _written(marks.GENERATION_END)]

    def visit_For(self, node: nodes.For) -> Any:
        if self.is_captured:
            return self.generic_visit(node)
        self.depth += 1
        self.generic_visit(node)
        self.depth -= 1
        item = nodes.Name(node.target.name, "load") if isinstance(node.target, nodes.Name) else nodes.Const(None)
        # At the start of a pass, which neither `continue` nor `break` can skip.
        node.body.insert(0, nodes.Output([nodes.Filter(item, _PASS_FILTER, [nodes.Const(self.depth)], [], None, None)]))
        return [node, _written(marks.LOOP_END, self.depth)]

    def visit_Macro(self, node: nodes.Node) -> Any:
        before, self.is_captured = self.is_captured, True
        self.generic_visit(node)
        self.is_captured = before
        return node

    visit_AssignBlock = visit_FilterBlock = visit_Macro


def _keywords(tree: nodes.Template) -> Iterator[str]:
    """The strings at which the template cuts texts, such as `</think>`."""
    named = {each.target.name: each.node for each in tree.find_all(nodes.Assign) if isinstance(each.target, nodes.Name)}
    call: Any
    for call in tree.find_all((nodes.Call, nodes.Filter)):
        name = call.name if isinstance(call, nodes.Filter) else getattr(call.node, "attr", None)
        for argument in call.args[:1] if name in _CUTTING else ():
            value = getattr(named.get(argument.name) if isinstance(argument, nodes.Name) else argument, "value", None)
            if isinstance(value, str) and value.strip():
                yield value.strip()


class Template:
    def __init__(self, source: str) -> None:
        environment = chat_environment(source).overlay()
        environment.filters = environment.filters | {_PASS_FILTER: _pass_mark}
        environment.getattr = _quick_getattr(environment)
        self._globals = dict(environment.globals)
        tree = environment.parse(source)
        self.source = source
        self.keywords = frozenset(_keywords(tree))
        self.keyword_pattern = any_of(self.keywords)
        self.literals = "\0".join(
            each.data if isinstance(each, nodes.TemplateData) else str(each.value)
            for each in tree.find_all((nodes.TemplateData, nodes.Const))
        )
        self._plain, self._marking = (
            environment.from_string(kind().visit(environment.parse(source)).set_lineno(1).set_environment(environment))
            for kind in (_Plain, _Marking)
        )

    def render(self, variables: Mapping[str, Any]) -> Trace:
        """With only the marks that `variables` hold."""
        return self._run(self._plain, variables)

    def trace(self, variables: Mapping[str, Any]) -> Trace:
        return self._run(self._marking, variables)

    def _run(self, template: jinja2.Template, variables: Mapping[str, Any]) -> Trace:
        context = new_context(template.environment, None, template.blocks, {**self._globals, **variables}, shared=True)
        return read_marks("".join(template.root_render_func(context)))


template_of = lru_cache(maxsize=32)(Template)


@lru_cache(maxsize=64)
def any_of(strings: frozenset[str]) -> re.Pattern[str]:
    """Finds the longest of them at the earliest place."""
    # Grouped by how they start, or each match would first try hundreds of reserved tokens.
    ends: dict[str, list[str]] = {}
    for each in sorted(strings, key=len, reverse=True):
        ends.setdefault(re.escape(each[:4]), []).append(re.escape(each[4:]))
    return re.compile("|".join(f"{start}(?:{'|'.join(rest)})" for start, rest in ends.items()) or r"\A(?!)")
