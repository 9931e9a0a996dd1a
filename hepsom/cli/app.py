"""The `hepsom` command. Each subcommand imports what it needs when it runs, so that --help is quick."""

import gc
import logging
import sys
from typing import Annotated

import typer

from hepsom.cli import tools, workflow
from hepsom.errors import HepsomError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("hepsom", version("hepsom"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Search collider events with a self-organizing map."""


for command in (
    *(workflow.run, workflow.generate, workflow.ingest, workflow.train, workflow.analyse, workflow.scan),
    *(workflow.report, tools.cutflow, tools.export, tools.init, tools.check, tools.submit, tools.status),
    tools.scaling,
):
    app.command()(command)


def main() -> None:
    log = logging.getLogger("hepsom")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    log.propagate = False
    try:
        app(prog_name="hepsom")
    except HepsomError as error:
        sys.exit(f"hepsom: {error}")
    except OSError as error:
        if error.filename is None:
            raise
        sys.exit(f"hepsom: cannot use {error.filename}: {error.strerror}. Check the path and its permissions")
    except MemoryError:
        sys.exit("hepsom: out of memory. Use a smaller map.shape or fewer features, or a larger machine")
    finally:
        gc.freeze()  # collecting every library's objects on the way out would take a third of a second
