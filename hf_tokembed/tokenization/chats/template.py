"""A chat template, compiled twice in transformers' Jinja sandbox: as it is, and so that it marks its own loops."""

import secrets
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context, LoopContext
from jinja2.visitor import NodeTransformer

from hf_tokembed._compat import chat_environment, is_generation_block
from hf_tokembed._core import AnyOf, Trace
from hf_tokembed.tokenization.chats import marks
from hf_tokembed.tokenization.chats.blanks import is_same, shown
from hf_tokembed.tokenization.chats.marks import NO_MESSAGE, mark, read_marks
from hf_tokembed.tokenization.chats.messages import Message

# The methods and filters by which a template cuts a message's text, or looks at one end of it.
_CUTTING = {"split", "rsplit", "partition", "rpartition", "replace", "startswith", "endswith"}
_CUTTING |= {"removeprefix", "removesuffix"}

# Names that no template can ask for: two filters, and a variable that gives each message's number by its `id`.
_PASS_FILTER, _SHOW_FILTER, _NUMBERS = (f"hidden_{secrets.token_hex()}" for _ in range(3))

any_of = lru_cache(maxsize=64)(AnyOf)


def _pass_mark(item: Any, numbers: dict[int, int], depth: int) -> str:
    return mark(marks.PASS, numbers.get(id(item), NO_MESSAGE), depth)


def _quick_getattr(sandbox: Any) -> Callable[[Any, str], Any]:
    """The sandbox's own `getattr`, whose checks take a third of the time, with its answers to the commonest cases.

    It gives a dictionary's item unchecked wherever no attribute has that name. About the others it is asked here, once.
    """
    checked, attributes = sandbox.getattr, frozenset(dir(dict))
    common = {
        "": "strip lstrip rstrip split",
        LoopContext([], jinja2.Undefined): "first last index index0",
    }
    allowed: dict[type, set[str]] = {
        type(owner): {name for name in names.split() if sandbox.is_safe_attribute(owner, name, getattr(owner, name))}
        for owner, names in common.items()
    }

    def attribute(owner: Any, name: str) -> Any:
        if type(owner) is dict and name not in attributes and name in owner:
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
        arguments = [nodes.Name(_NUMBERS, "load"), nodes.Const(self.depth)]
        node.body.insert(0, nodes.Output([nodes.Filter(item, _PASS_FILTER, arguments, [], None, None)]))
        return [node, _written(marks.LOOP_END, self.depth)]

    def visit_Macro(self, node: nodes.Node) -> Any:
        before, self.is_captured = self.is_captured, True
        self.generic_visit(node)
        self.is_captured = before
        return node

    visit_AssignBlock = visit_FilterBlock = visit_Macro


def _showing_blanks(node: nodes.Node) -> Any:
    """Lets it write blanks wherever its output is final, and so not in a macro or a block that it could look at."""
    if isinstance(node, nodes.Output):
        parts = (part for each in node.nodes for part in (each.nodes if isinstance(each, nodes.Concat) else [each]))
        node.nodes = [nodes.Filter(part, _SHOW_FILTER, [], [], None, None) for part in parts]
    elif isinstance(node, nodes.Template | nodes.If | nodes.For | nodes.Scope) and not getattr(
        node, "recursive", False
    ):
        for child in node.iter_child_nodes():
            _showing_blanks(child)
    return node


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


def _is_random(tree: nodes.Template) -> bool:
    """A filter's name may also be a string, as in `map("random")`."""
    names: Iterator[Any] = tree.find_all((nodes.Filter, nodes.Name, nodes.Const))
    return any((each.value if isinstance(each, nodes.Const) else each.name) in ("random", "lipsum") for each in names)


class Template:
    def __init__(self, source: str) -> None:
        try:
            environment = chat_environment(source).overlay()
        except jinja2.TemplateSyntaxError as error:
            raise ValueError(
                f"Line {error.lineno} of the chat template {source!r:.60} is not valid Jinja ({error.message}). "
                "Correct tokenizer.chat_template, or the template that you passed in its place."
            ) from None
        environment.filters = environment.filters | {_PASS_FILTER: _pass_mark, _SHOW_FILTER: shown}
        environment.tests = environment.tests | {"sameas": is_same}
        environment.getattr = _quick_getattr(environment)
        self._globals = dict(environment.globals)
        tree = environment.parse(source)
        self.source = source
        self.keywords = frozenset(_keywords(tree))
        self.is_random = _is_random(tree)
        self.literals = "\0".join(
            each.data if isinstance(each, nodes.TemplateData) else str(each.value)
            for each in tree.find_all((nodes.TemplateData, nodes.Const))
        )
        trees = (_showing_blanks(kind().visit(environment.parse(source))) for kind in (_Plain, _Marking))
        self._plain, self._marking = (
            environment.from_string(each.set_lineno(1).set_environment(environment)) for each in trees
        )

    def render(self, messages: list[Message], variables: dict[str, Any]) -> Trace:
        """With only the marks that the messages and the variables hold."""
        return _run(self._plain, {**self._globals, **variables, "messages": messages})

    def trace(self, messages: list[Message], variables: dict[str, Any]) -> Trace:
        numbers = {id(message): number for number, message in enumerate(messages)}
        return _run(self._marking, {**self._globals, **variables, "messages": messages, _NUMBERS: numbers})


def _run(template: jinja2.Template, variables: dict[str, Any]) -> Trace:
    context = Context(template.environment, variables, None, template.blocks)
    return read_marks("".join(template.root_render_func(context)))


template_of = lru_cache(maxsize=32)(Template)
