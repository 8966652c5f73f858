from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from support import squares
from support.browsing import CHROMIUM, Tab, chromium
from support.projects import Work
from support.serving import Server
from trt_vos import Engine


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium or Chrome on the PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def start(detecting, cli, own_cache):
    with ExitStack() as servers:

        def start(*arguments, engine=detecting, **how):
            server = Server("studio", *arguments, "--engine", engine, cwd=Path.cwd(), **how)
            return servers.enter_context(server)

        yield start


@pytest.fixture
def visit(browser):
    tabs = []

    def visit(server, **how):
        tabs.append(Tab(browser, server, **how))
        return tabs[-1]

    yield visit
    for tab in tabs:
        tab.page.close()
        assert not tab.problems  # no error in a script, and no request to anywhere else


@pytest.fixture
def street(cli):
    return squares.save("street", squares.street())


@pytest.fixture
def tab(start, visit, street):
    """On the street, where object 1 is the person in red and has been tracked."""
    server = start(street)
    server.edit("click", frame=0, id=1, x=55, y=45)
    server.ask("POST", "track")
    server.idle()
    tab = visit(server)
    tab.settled(0, "tracked")
    return tab


@pytest.fixture(scope="module")
def engine(colours):
    return Engine(colours)


@pytest.fixture
def opening(engine, cli, own_cache):
    squares.save("street", squares.street())
    with ExitStack() as projects:

        def opening(clip="street", engine=engine, **more):
            projects.close()
            return projects.enter_context(closing(Work(engine, Path(clip), Path("out"), **more)))

        opening.close = projects.close
        yield opening
