"""The flags spell out some of the library's names, and must keep up with them."""

import re

import pytest

from fbeta.cli.flags import PARAMETERS, in_flags
from fbeta.io.data import FORMATS
from fbeta.io.output import STYLES
from fbeta.model.config import REGISTRIES
from fbeta.selection.estimates import METHODS
from release import COMMANDS
from support import DIABETES


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example(cli, command):
    assert f"example:\n  fbeta {command}" in cli(command, "--help")[0]


@pytest.mark.parametrize("kind", REGISTRIES)
def test_help_names_every_registered_part(kind):
    named = set(re.findall(r"\w+", PARAMETERS[kind][1]))
    assert named - {"auto", "best", "or"} == set(REGISTRIES[kind].entries) - {"auto"}


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("no-such-command", COMMANDS),
        ("train a --format other", FORMATS),
        ("compare a --format other", STYLES),
        ("estimate a --method other", METHODS),
    ],
)
def test_the_choices_are_those_of_the_library(cli, arguments, names):
    choices = re.search(r"choose from (.*?)\)", cli(*arguments.split(), status=2)[1])[1]
    assert set(re.findall(r"\w+", choices)) == set(names)


@pytest.mark.parametrize(
    ("message", "rewritten"),
    [
        ("beta must be positive", "--beta must be positive"),
        ('use plan="exact" or scale=None', "use --plan exact or --scale none"),
        ("keep_rows=True, keep_rows=False", "--keep-rows, --compact"),
        ("the loss of column 'n_jobs'", "the loss of column 'n_jobs'"),
    ],
)
def test_messages_name_flags(message, rewritten):
    assert in_flags(message) == rewritten


@pytest.mark.parametrize("flag", ["--group", "--time", "--weight", "--by"])
def test_a_second_column_for_a_single_role_is_refused(cli, flag):
    for given in [flag, "age", flag, "bmi"], [flag, "age,bmi"]:
        assert "one column" in cli("train", DIABETES, *given, status=2)[1]
