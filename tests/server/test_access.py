import signal
import socket
from pathlib import Path

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from support import squares, videos
from support.serving import Server
from trt_vos.server.guard import Access


@pytest.fixture(scope="module", params=["studio", "serve"])
def server(request, colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    with Server(request.param, "--engine", colours, "--allow-host", "Rig", cwd=folder) as started:
        route = "events" if request.param == "studio" else "stream"
        started.socket_url = f"ws://127.0.0.1:{started.port}/api/{route}"
        yield started


def test_every_route_needs_the_token(server):
    paths = server.ask("GET", "openapi.json")["paths"]
    routes = [(x.upper(), path.replace("{index}", "0")) for path in paths for x in paths[path]]
    assert ("GET", "/api/health") in routes
    for method, path in [*routes, ("GET", "/"), ("GET", "/api/openapi.json")]:
        assert server.send(method, path, headers={})[0] == 401
        assert server.send(method, f"{path}?token=%C3%A9{server.token}", headers={})[0] == 401
    assert server.send("GET", f"/api/health?token={server.token}", headers={})[1]["status"] == "ok"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9999"}, 200),  # through a tunnel
        ({"Host": "rig", "Origin": "https://rig"}, 200),
        ({"Host": "example.test"}, 403),
        ({"Host": "127.0.0.1.example.test"}, 403),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked(headers, status, server):
    assert server.send("GET", f"/api/health?token={server.token}", headers=headers)[0] == status


def test_a_websocket_is_guarded_too(server):
    allowed = f"{server.socket_url}?token={server.token}"
    for url, origin in ((server.socket_url, None), (allowed, "http://example.test")):
        with pytest.raises(InvalidStatus), connect(url, origin=origin, proxy=None):
            pass
    with connect(allowed, proxy=None) as connection:
        assert connection.recv()


def test_it_listens_on_this_machine_alone(server):
    import psutil

    own = psutil.Process(server.process.pid).net_connections()
    assert {x.laddr.ip for x in own if x.status == "LISTEN"} == {"127.0.0.1"}


def test_any_address_is_a_known_host_only_where_other_machines_may_connect():
    assert Access("", is_local=False).knows_host("192.0.2.7:80")
    assert not Access("").knows_host("192.0.2.7:80") and Access("").knows_host("[::1]:80")
    assert not any(map(Access("", is_local=False).knows_host, ("example.test", "[", "")))


def test_a_taken_port_and_a_weak_token_are_explained(cli, colours, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in cli.refuses("serve", "--engine", colours, "--port", port)
    monkeypatch.setenv("TRT_VOS_TOKEN", "1234")
    assert "TRT_VOS_TOKEN" in cli.refuses("serve", "--engine", colours, "--port", 0)


@pytest.fixture
def studio(colours, cli, own_cache):
    videos.write("source.mp4", squares.street(3))
    Path("work").mkdir()
    with Server("studio", "--engine", colours, "--max-upload", 1, cwd="work") as started:
        yield started


def test_an_upload_cannot_choose_its_place_or_replace_a_file(studio):
    content = Path("source.mp4").read_bytes()
    for body, out in ((content, ""), (content + b"\0" * 8, "-2"), (content, "")):
        clip = studio.ask("PUT", "clip?name=../source.mp4", body)["project"]["clip"]
        assert (clip["out"], clip["name"]) == (f"_source{out}-vos", "_source.mp4")
    assert sorted(x.name for x in Path().iterdir()) == ["source.mp4", "work"]
    assert studio.send("POST", "/api/stop?clip=another")[0] == 409
    studio.process.send_signal(signal.SIGTERM)
    assert studio.process.wait() == 0


def test_a_playlist_or_too_large_an_upload_is_refused_and_leaves_nothing(studio):
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{Path('source.mp4').resolve()}\n"
    status, reply = studio.send(
        "PUT", "/api/clip?name=a.m3u8", f"{playlist}#EXT-X-ENDLIST\n".encode()
    )
    assert status == 400 and "is not a video" in reply["detail"]
    for method, path in (("PUT", "/api/clip"), ("POST", "/api/edits")):
        headers = {"Authorization": f"Bearer {studio.token}", "Content-Length": str(2**20 + 1)}
        assert studio.send(method, path, b"", headers)[0] == 413
    assert not list(Path("work").iterdir()) and studio.project() is None
