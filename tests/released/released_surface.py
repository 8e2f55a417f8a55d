"""Describe the installed package's names, parameters, attributes and commands as JSON values."""

import inspect

import typer
from _hf_tokembed_cli import app
from transformers import ByT5Tokenizer, PreTrainedConfig

import hf_tokembed as te

REQUIRED = "required"


def parameters(function):
    """`positional` names in order, the `defaults` of every named parameter, and which of `*` and `**` it `collects`."""
    found = {"positional": [], "defaults": {}, "collects": []}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found["collects"].append("*" if parameter.kind is parameter.VAR_POSITIONAL else "**")
        elif name != "self":
            found["defaults"][name] = REQUIRED if parameter.default is parameter.empty else repr(parameter.default)
            if parameter.kind is not parameter.KEYWORD_ONLY:
                found["positional"].append(name)
    return found


def _own_members(kind):
    """The public names that our classes define, whatever they inherit from other libraries."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("hf_tokembed.")]
    return sorted({name for base in ours for name in vars(base) if not name.startswith("_") or name == "__call__"})


def signatures():
    found = {}
    for name in te.__all__:
        public = getattr(te, name)
        found[name] = parameters(public.__init__ if public is te.TokEmbedConfig else public)
        for member in _own_members(public) if inspect.isclass(public) else ():
            method = getattr(public, member)
            if inspect.isroutine(method) and method.__module__.startswith("hf_tokembed."):
                found[f"{name}.{member}"] = parameters(method)
    # Which fields every config has is up to transformers.
    stock, ours = parameters(PreTrainedConfig.__init__)["defaults"], found["TokEmbedConfig"]["defaults"]
    found["TokEmbedConfig"] |= {"positional": [], "defaults": {name: ours[name] for name in ours if name not in stock}}
    return found


def tokenizers():
    return [te.WordPieceTokenizer(["[UNK]"]), te.CharacterTokenizer(["a"])]


def attributes():
    inherited = set(dir(ByT5Tokenizer()))  # what transformers gives any tokenizer written in Python
    return {
        type(tok).__name__: sorted(
            {name for name in vars(tok) if not name.startswith("_")} - inherited | set(_own_members(type(tok)))
        )
        for tok in tokenizers()
    }


def commands():
    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        arguments, flags = [], {}
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                arguments.append([parameter.metavar, parameter.nargs])
                continue
            kind = getattr(parameter, "type_descriptor", None) or parameter.type  # which, depends on typer's release
            for flag in parameter.opts:
                flags[flag] = {
                    "default": REQUIRED if parameter.required else repr(parameter.default),
                    "takes": "nothing" if parameter.is_flag else "several" if parameter.multiple else "one",
                    "choices": list(getattr(kind, "choices", None) or ()),
                }
        found[name] = {"arguments": arguments, "flags": flags}
    return found
