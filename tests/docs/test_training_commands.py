"""The training and export commands in the docs parse. Running most of them would take data sets and hours."""

import argparse
import inspect

import pytest

from ffwm.cli import main as train_main
from frontalize_export.cli import main as export_main
from tests.support.docs import DOC_PAGES, extract_shell_commands


@pytest.mark.parametrize(("program", "main"), [("frontalize-train", train_main), ("frontalize-export", export_main)])
def test_documented_commands_parse_and_match_their_action(monkeypatch, program, main):
    parse_args = argparse.ArgumentParser.parse_args
    bound_arguments = []

    def parse_and_stub_action(parser, argv):
        namespace = parse_args(parser, argv)
        signature = inspect.signature(namespace.action)
        namespace.action = lambda **arguments: bound_arguments.append(signature.bind(**arguments))
        return namespace

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stub_action)
    commands = [command for page in DOC_PAGES for command in extract_shell_commands(page, program)]
    for command in commands:
        assert main(command) == 0, command
    assert len(bound_arguments) == len(commands) > 0
