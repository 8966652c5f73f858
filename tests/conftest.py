import os
import weakref
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from standins import colour_engine, cpu_without_bf16, cuda_driver, tensorrt_runtime
from support import edits, references
from support.running import Cli
from trt_vos import Engine, cuda, scene
from trt_vos.cli import main
from trt_vos.engines import tensorrt_api

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


_LARGE_BUILDS = {"swinb", "sam2_default", "sam2_exact"}


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """`make test` builds one small folder of each family, and each of its two workers begins with
    one of them, so that neither waits for the other.
    """
    for item in items:
        if _LARGE_BUILDS & {*item.fixturenames}:
            item.add_marker("thorough")
    yield
    for place, folder in ((0, "sam2"), (len(items) // 2, "deaott")):
        users = [x for x in items if {"sam2", "deaott"} & {*x.fixturenames} == {folder}]
        if users:
            items.remove(users[0])
            items.insert(place, users[0])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            cuda.gpus()
        except cuda.CudaError as error:
            pytest.skip(f"needs a GPU: {error}")


@pytest.fixture(scope="session", autouse=True)
def _no_bf16():
    """`auto` must give the same masks on every CPU. Tests of bf16 start processes of their own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trt_vos.runtime.backends.openvino._library", lambda: cpu_without_bf16)
        yield


@pytest.fixture(autouse=True)
def _engines_closed(monkeypatch):
    """An engine that outlived its test would free its memory on the next test's stand-in GPU."""

    def noting(engine):
        engines.add(engine)
        return acquire(engine)

    engines, acquire = weakref.WeakSet(), Engine.acquire_workspace
    monkeypatch.setattr(Engine, "acquire_workspace", noting)
    yield
    for engine in engines:
        engine.close()


class Builds:
    """Engine folders that all tests share. `build` redoes one only when its code has changed."""

    def __init__(self, root):
        self.root = root
        self._ready = {}

    def checkpoint(self, model):
        path = self.root / f"{model}.pth"
        with FileLock(self.root / f"{model}.checkpoint-lock"):
            if not path.exists():
                references.save_checkpoint(model, path)
        return path

    def folder(self, name, *arguments, detector=False):
        if name not in self._ready:
            from trt_vos.jobs import exporting

            out = self.root / name
            arguments += () if detector else ("--no-detector",)
            with FileLock(f"{out}.test-lock"), pytest.MonkeyPatch.context() as patch:
                patch.setattr(exporting, "_PROMPTER_SIZE", (256, 256))
                patch.setenv("TRT_VOS_CACHE", str(self.root / "cache"))
                assert main(["build", *map(str, arguments), "--out", str(out), "--debug"]) == 0
            self._ready[name] = out
        return self._ready[name]

    def reference(self, model):
        """The model with the weights, size and gap of its reference files."""
        case = references.load(model)
        arguments = ["--checkpoint", self.checkpoint(model), "--memory-gap", case["long_term_gap"]]
        arguments += ["--size", f"{case['height']}x{case['width']}"]
        return self.folder(model, *arguments, *([] if model == "deaott" else ["--no-prompter"]))


@pytest.fixture(scope="session")
def builds(request):
    return Builds(request.config.cache.mkdir("builds"))


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    return colour_engine.write(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="session")
def detecting(tmp_path_factory):
    """Like `colours`, with a detector."""
    return colour_engine.write(tmp_path_factory.mktemp("detecting"), detector=True)


@pytest.fixture(scope="session")
def sam2(builds):
    return builds.folder("sam2-small-input", "--size", "256x256")


@pytest.fixture(scope="session")
def sam2_default(builds):
    return builds.folder("sam2-default", detector=True)


@pytest.fixture(scope="session")
def sam2_exact(builds):
    return builds.folder("sam2-exact", "--preset", "exact")


@pytest.fixture(scope="session")
def deaott(builds):
    return builds.reference("deaott")


@pytest.fixture(scope="session")
def swinb(builds):
    return builds.reference("swinb-aotv3")


@pytest.fixture(params=["sam2", "deaott"])
def either_family(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def rtx():
    if not tensorrt_api.is_installed(tensorrt_api.RTX):
        pytest.skip("tensorrt-rtx is not installed")
    return tensorrt_api.load(tensorrt_api.RTX)


@pytest.fixture
def device(rtx, monkeypatch, tmp_path):
    """Installs the stand-ins for a GPU and for running a folder's engines."""

    def install(folder, is_rtx=True, **about):
        monkeypatch.setenv("TRT_VOS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("trt_vos.jobs.tuning.tune", lambda *_: None)  # its clock is not real
        driver = cuda_driver.install(monkeypatch, **about)
        return driver, tensorrt_runtime.install(monkeypatch, rtx, driver, folder, is_rtx)

    return install


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("TRT_VOS_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "clips").is_dir():
        pytest.skip(f"no real clips: {folder}/clips is absent (set TRT_VOS_TEST_DATA)")
    return folder.resolve()


@pytest.fixture(scope="session")
def fish(tmp_path_factory):
    """A folder with clip.mp4, of 6 frames of 256x144 and two objects, and first.png."""
    folder = tmp_path_factory.mktemp("fish")
    scene.write_clip(folder, 6, 144, 256, 2)
    return folder


@pytest.fixture(scope="session")
def long_fish(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long_fish")
    scene.write_clip(folder, edits.LENGTH, 144, 256, 2)
    return folder


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Cli(capsys)


@pytest.fixture
def own_cache(tmp_path_factory, monkeypatch):
    """The studio notes its recent projects there."""
    monkeypatch.setenv("TRT_VOS_CACHE", str(tmp_path_factory.mktemp("cache")))
