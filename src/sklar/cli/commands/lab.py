"""`sklar lab`: serve the web interface."""

import json
import threading
import webbrowser

import click

from sklar.core.extras import import_optional


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port. By default, any free one.")
@click.option("--browser/--no-browser", default=True, help="Whether to open the page. By default, yes.")
@click.option("--json", "as_json", is_flag=True, help="Print the address as JSON.")
def lab(port: int, browser: bool, as_json: bool) -> None:
    """Explore the library in your browser.

    The page has a copula explorer, fitting and conditional queries for your own table, tomography, optimal design
    and random fields. It is served to this computer only, and works offline. It needs the 'lab' extra.

    \b
    Examples:
      sklar lab
      sklar lab --port 8000 --no-browser
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    import_optional("shiny", "lab")
    from sklar.lab.server import run_server

    def print_and_open_url(url: str) -> None:
        click.echo(json.dumps({"url": url}) if as_json else f"The lab is at {url} (Ctrl-C stops it).")
        if browser:  # some browsers do not return until they are closed
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    run_server(port, print_and_open_url)
