"""The sub-commands of an entry script."""

import argparse
import importlib


def run(description, package, commands, words):
    """Run the command that `words` name, and return its exit status.

    `commands` maps a name to its module in `package` and its line in the help. The module has
    `main`, and `add_arguments(parser)` if that takes any. Only the chosen module is imported, so
    that no measurement pays for another's imports.
    """
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=description, formatter_class=layout)
    choices = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, summary) in commands.items():
        choices.add_parser(name, help=summary, formatter_class=layout)
    name = parser.parse_args(words[:1]).command
    module = importlib.import_module(f"{package}.{commands[name][0]}")
    own = choices.choices[name]
    own.description = module.__doc__
    if hasattr(module, "add_arguments"):
        module.add_arguments(own)
    return module.main(**vars(own.parse_args(words[1:])))
