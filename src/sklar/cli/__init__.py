"""The `sklar` command. Command modules import the library inside their functions, so `--help` is instant."""

import importlib
import pkgutil
import shlex
from typing import Any

import click

from sklar.cli import commands
from sklar.core.errors import OptionError


def format_flag(name: str, value: object) -> str:
    """Spell a library option as its command-line flag, such as `--date-order dmy`."""
    if name == "schema":  # each of a column's settings has its own flag
        return "--type, --order, --bounds or --step"
    flag = f"--{name.replace('_', '-')}"
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"


class LazyCommandGroup(click.Group):
    """Imports each command from `sklar.cli.commands` on demand, and reports invalid input in one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the modules of `sklar.cli.commands`."""
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import the command `cmd_name` from the module of the same name."""
        if cmd_name not in self.list_commands(ctx):
            return None
        return getattr(importlib.import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and convert input errors to one-line messages."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, ModuleNotFoundError) as error:
            message = error.format_message(format_flag) if isinstance(error, OptionError) else str(error)
            raise click.ClickException(" ".join(message.split())) from error


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sklar")
def main() -> None:
    """Dependence modelling with copulas.

    \b
    Example:
      sklar fit claims.csv --model claims.json
      sklar sample claims.json -n 1000 --seed 0 > simulated.csv
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
