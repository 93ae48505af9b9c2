"""The token, and safety from web pages."""

import base64

import pytest

TOKEN = "correct-horse-battery"
PATHS = ("/", "/metrics", "/v2", "/v2/health/live", "/v2/models/kan", "/v2/models/kan/infer", "/absent")


def basic(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


def test_every_path_needs_the_token(stage):
    service = stage(token=TOKEN)
    assert {service.ask(path).status for path in PATHS} == {401}
    for wrong in (
        TOKEN,
        f"Bearer {TOKEN}x",
        f"Bearer {TOKEN[:-1]}",
        "Bearer é",
        "Basic !",
        basic(f"{TOKEN}:"),
    ):
        response = service.ask("/v2", headers={"Authorization": wrong})
        assert response.status == 401 and "Bearer TOKEN" in response.content["error"]
    for right in (f"Bearer {TOKEN}", f"bearer  {TOKEN}", basic(f"anyone:{TOKEN}")):
        assert service.ask("/v2", headers={"Authorization": right, "Host": "board.example"}).status == 200


def test_a_browser_is_asked_for_a_password(stage):
    response = stage(token=TOKEN).ask("/", headers={"Accept": "text/html,*/*"})
    assert response.headers["WWW-Authenticate"].startswith("Basic ")
    assert response.status == 401 and response.headers["Content-Type"].startswith("text/html")
    assert b"<h1>kanfif-edge: 401" in response.content and b"as the password" in response.content


def test_a_program_that_accepts_html_still_gets_the_protocols_errors(stage):
    assert "error" in stage().ask("/v2/models/x", headers={"Accept": "text/html,*/*"}).content


def test_a_malformed_header_is_neither_logged_nor_echoed(stage, caplog):
    with stage(token=TOKEN).connect(
        f"GET / HTTP/1.1\r\nAuthorization : Bearer {TOKEN}\r\n\r\n".encode()
    ) as client:
        answer = client.makefile().read()
    assert " 400 " in answer and '{"error": ' in answer
    assert TOKEN not in answer + caplog.text


@pytest.mark.parametrize(
    "headers, status",
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "LOCALHOST"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "127.0.0.1:9"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_a_token_other_sites_pages_are_refused(stage, headers, status):
    assert stage().ask("/v2", headers=headers).status == status


@pytest.mark.parametrize(
    "path", ["/v2/repository/models/kan/load", "/v2/models/../../journal.sqlite", "/page.css", "/v2/models/x"]
)
def test_no_route_loads_a_model_or_reads_a_path(stage, path):
    service = stage()
    for response in (service.ask(path), service.ask(path, b"{}")):
        assert response.status == 404 and "The model is kan" in response.content["error"]
