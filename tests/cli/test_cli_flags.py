"""A message carries the options that it is about, and the command prints them as its flags."""

import ast
import pickle
import re
import warnings
from pathlib import Path

import pytest
import typer

import hf_tokembed
from hf_tokembed.cli._hf_tokembed_cli import app
from hf_tokembed.cli.dispatch import reporting_faults
from hf_tokembed.cli.terminal import FLAGS, SWITCHES, in_flags
from hf_tokembed.errors import RowValueError, about
from hf_tokembed.tokenization.calls.options import Options

PARAMETERS = {
    flag: parameter
    for command in typer.main.get_command(app).commands.values()
    for parameter in command.params
    for flag in parameter.opts
}
TREES = [ast.parse(path.read_bytes()) for path in Path(hf_tokembed.__file__).parent.rglob("*.py")]


def nodes(kind):
    return [node for tree in TREES for node in ast.walk(tree) if isinstance(node, kind)]


def test_each_flag_is_one_that_a_command_takes_in_that_way():
    assert [flag for flag in FLAGS.values() if PARAMETERS[flag].is_flag] == []
    for switch in SWITCHES.values():
        flag, *value = switch.split()
        assert PARAMETERS[flag].is_flag != bool(value)
        assert not value or repr(value[0]) in str(vars(PARAMETERS[flag]))  # among its choices


@pytest.mark.parametrize("command", typer.main.get_command(app).commands)
def test_help_lists_the_arguments_without_pythons_types(cli, command):
    printed = cli(f"{command} --help").output
    assert re.search(r"^  (MODEL|FILE)(  |$)", printed, re.MULTILINE)
    assert not re.search(r"<(list|str|int|path)", printed)


def test_each_option_is_an_argument_of_the_library():
    arguments = {node.arg for node in nodes(ast.arg)} | set(Options._fields)
    assert {*FLAGS, *(switch.partition("=")[0] for switch in SWITCHES)} - arguments == set()


def test_no_option_in_a_message_lacks_the_flag_of_its_name():
    calls = [node for node in nodes(ast.Call) if ast.unparse(node.func) in ("about", "check_choice", "check_whole")]
    named = {keyword.arg for call in calls if call.func.id == "about" for keyword in call.keywords}
    named |= {getattr(call.args[0], "value", None) for call in calls if call.func.id != "about"}
    assert {"max_length", "pack"} <= named
    with_flags = {name for name in named if isinstance(name, str) and f"--{name.replace('_', '-')}" in PARAMETERS}
    assert with_flags - FLAGS.keys() - {switch.partition("=")[0] for switch in SWITCHES} == set()


@pytest.mark.parametrize(
    ("option", "printed"),
    [
        ({"max_length": ...}, "--max-length"),
        ({"max_length": 5}, "--max-length 5"),
        ({"on_bad_tags": "keep"}, "--bad-tags keep"),
        ({"tags": ["A", "B"]}, "--tags A,B"),
        ({"prompt": "query: "}, "--prompt 'query: '"),
        ({"tag_tokens": False}, "--no-tag-tokens"),
        ({"tag_tokens": True}, "tag_tokens=True"),
        ({"label2id": ...}, "label2id"),
    ],
)
def test_an_option_is_printed_as_it_would_be_typed(option, printed):
    message = about(f"Pass {{{next(iter(option))}}}.", **option)
    assert in_flags(message) == in_flags(TypeError(message)) == f"Pass {printed}."
    assert in_flags(pickle.loads(pickle.dumps(RowValueError(3, message)))) == f"Row 3: Pass {printed}."


@pytest.mark.filterwarnings("default")
def test_errors_and_warnings_get_flags_and_the_users_text_stays(capsys):
    def work():
        warnings.warn(about("Cut {0} at {max_length}.", "stride=3 {stride}", max_length=4), stacklevel=1)
        raise ValueError(about("{0} needs {stride}.", "max_length=3", stride=...))

    assert reporting_faults(work) == 2
    lines = ["warning: Cut stride=3 {stride} at --max-length 4.", "error: max_length=3 needs --stride."]
    assert capsys.readouterr().err.splitlines() == lines
