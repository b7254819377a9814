import http.client
import signal
import socket
import sys
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

from sklar.cli import format_flag, main
from sklar.core.errors import OptionError
from sklar.lab.server import create_listener
from sklar.lab.tabs.table.reading import resolve_upload_path

WEBSOCKET_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


def get_status(lab, path, headers):
    connection = http.client.HTTPConnection(urlsplit(lab.url).netloc, timeout=30)
    try:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.slow
def test_server_accepts_only_same_origin_requests_and_cleans_up_on_sigterm(start_lab):
    with start_lab() as lab:
        own_origin, port = lab.url.rstrip("/"), urlsplit(lab.url).port
        rebinding_headers = {"Host": f"other.test:{port}", "Origin": f"http://other.test:{port}"}
        cases = [
            ("/", {}, 200),
            ("/", {"Host": "localhost:9000"}, 200),
            ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
            ("/websocket/", WEBSOCKET_HEADERS | {"Origin": own_origin}, 101),
            ("/", {"Host": "other.test"}, 403),
            ("/", {"Host": "127.0.0.1.other.test"}, 403),
            ("/", {"Origin": "null"}, 403),
            ("/", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
            ("/session/0/download/table-model", {"Sec-Fetch-Site": "cross-site"}, 403),
            ("/websocket/", WEBSOCKET_HEADERS, 403),
            ("/websocket/", WEBSOCKET_HEADERS | rebinding_headers, 403),
            ("/websocket/", WEBSOCKET_HEADERS | {"Origin": "http://other.test"}, 403),
            ("/websocket/", WEBSOCKET_HEADERS | {"Origin": f"http://127.0.0.1:{port + 1}"}, 403),
        ]
        assert [(path, headers, get_status(lab, path, headers)) for path, headers, _ in cases] == cases

        lab.process.send_signal(signal.SIGTERM)
        assert lab.process.wait(30) == 0
        assert not list(lab.temporary_directory.iterdir())


def test_server_listens_on_loopback_only():
    with create_listener(0) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


def test_port_in_use_error_names_port_option():
    with socket.create_server(("127.0.0.1", 0)) as occupied, pytest.raises(OptionError) as caught:
        create_listener(occupied.getsockname()[1])
    assert "Set another --port" in caught.value.format_message(format_flag)


def test_upload_path_must_be_in_private_directory(tmp_path, monkeypatch):
    upload_directory = tmp_path / "upload_directory"
    monkeypatch.setattr("tempfile.tempdir", str(upload_directory))
    assert resolve_upload_path({"datapath": str(upload_directory / "0.csv")}).name == "0.csv"
    with pytest.raises(ValueError, match="not uploaded"):
        resolve_upload_path({"datapath": str(upload_directory / ".." / "other.csv")})


def test_missing_extra_error_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "shiny", None)
    result = CliRunner().invoke(main, ["lab"])
    assert result.exit_code == 1
    assert 'pip install ".[lab]"' in result.output
