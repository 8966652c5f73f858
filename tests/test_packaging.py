import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import zipfile
from importlib.metadata import distributions
from pathlib import Path
from string import Template

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from support.serving import Server, until

ROOT = Path(__file__).parents[1]
FOLDERS = ("engines", "export", "model", "plugins", "runtime")


def run(*command, **how):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **how
    )


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for folder in ("trt_vos", *FOLDERS):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", out, source)
    return next(out.iterdir())


def installed(package, folder):
    """The Python of a new environment that has the package."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package)
    # The dependencies are borrowed; a plain path does not bring the editable install with it.
    site = next(folder.glob("venv/lib/*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    found = run(python, "-c", "import trt_vos.model as m; print(m.__file__)", cwd=folder).stdout
    assert str(site) in found
    return python


def test_the_wheel_holds_every_module_under_one_name(wheel):
    expected = {x.relative_to(ROOT) for x in ROOT.glob("trt_vos/**/*.py")}
    expected |= {
        "trt_vos" / x.relative_to(ROOT) for f in FOLDERS for x in ROOT.glob(f"{f}/**/*.py")
    }
    assert {Path(x) for x in zipfile.ZipFile(wheel).namelist() if x.endswith(".py")} == expected


def test_the_studio_runs_from_the_wheel_outside_the_checkout(wheel, colours, fish, tmp_path):
    python = installed(wheel, tmp_path)
    program = [python.with_name("trt-vos")]
    with Server(
        "studio", fish / "clip.mp4", "--engine", colours, cwd=tmp_path, program=program
    ) as studio:
        page = ROOT / "trt_vos/studio/page"
        assert studio.send("GET", "/") == (200, (page / "index.html").read_bytes())
        for path in page.iterdir():
            assert studio.send("GET", f"/page/{path.name}") == (200, path.read_bytes())
        studio.edit("stroke", frame=0, id=1, points=[[70, 60]], radius=5)
        studio.ask("POST", "track")
        assert studio.idle()["is_complete"]
    assert len(list(tmp_path.glob("clip-vos/masks/*.png"))) == 6


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_elsewhere_it_builds_and_infers(origin, source, wheel, fish, tmp_path):
    if origin == "git":
        author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
            run("git", *author, *step, cwd=source)
    installed(wheel if origin == "wheel" else f"git+{source.as_uri()}", tmp_path)
    how = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}}
    command = tmp_path / "venv/bin/trt-vos"
    run(
        command,
        "build",
        "--model",
        "deaott",
        "--random-weights",
        "--no-prompter",
        "--size",
        "65x65",
        **how,
    )
    clip = ("--video", fish / "clip.mp4", "--mask", fish / "first.png")
    assert (
        "RANDOM WEIGHTS" in run(command, "infer", "--engine", "build/deaott", *clip, **how).stderr
    )
    assert len(list(tmp_path.glob("clip-vos/masks/*.png"))) == 6


def final_stage():
    """The instructions of the Dockerfile's last stage, each as its keyword and its text."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "").rpartition("\nFROM ")[2]
    return [x.split(" ", 1) for x in text.splitlines()[1:] if not x.startswith("#")]


def ordinary_user(number):
    """A Python for the image's venv, and how to run as its user, if this process may."""
    if os.geteuid():
        return sys._base_executable, {}
    return "/usr/bin/python3", {"user": number, "group": number, "extra_groups": []}


@pytest.mark.thorough
def test_the_images_last_stage_installs_no_compiler_and_serves(wheel, sam2, cli):
    """No engine for containers is needed: each instruction runs here, with a folder for `$APP`."""
    with tempfile.TemporaryDirectory() as work, socket.create_server(("127.0.0.1", 0)) as free:
        app, port, steps = Path(work, "app"), str(free.getsockname()[1]), dict(final_stage())
        free.close()
        Path(work).chmod(0o755)
        python, as_user = ordinary_user(int(steps["USER"]))
        Path(work, "python3").symlink_to(python)
        Path("shipped").mkdir()
        for file in (wheel, ROOT / "constraints.txt"):
            shutil.copy(file, "shipped")
        cli("pack", sam2, "--backend", "onnxruntime", "--out", "packed")
        env = {"PATH": f"{work}:/usr/bin:/bin", "APP": str(app), "BACKEND": "onnxruntime"}
        outside = {x: y for x, y in os.environ.items() if re.match("PIP_|HOME|.*_PROXY", x, re.I)}
        for keyword, text in final_stage():
            words = Template(text).safe_substitute(env).split()
            if keyword == "ENV":
                env |= dict(x.split("=") for x in words if not x.startswith("APP="))
            elif keyword == "COPY":
                shutil.copytree(words[1].lstrip("/"), words[2])
            elif keyword == "RUN":
                run("sh", "-c", text, env=env | outside, cwd=work)
        how = {"env": env, "cwd": work, **as_user}
        names = {x.name.partition("-")[0] for x in app.glob("venv/lib/*/site-packages/*-info")}
        assert "trt_vos" in names and not names & {"torch", "triton", "onnx", "onnxscript"}
        assert (
            "All checks passed"
            in run("trt-vos", "validate", "--engine", app / "engine", **how).stdout
        )
        assert (
            "frames a second" in run("trt-vos", "bench", "--engine", app / "engine", **how).stdout
        )
        start = [*json.loads(steps["ENTRYPOINT"]), "--host", "127.0.0.1", "--port", port]
        assert subprocess.run(start, **how).returncode  # it has no token
        env["TRT_VOS_TOKEN"] = "a-token-for-the-tests"
        probe = [*steps["HEALTHCHECK"].partition("CMD ")[2].split(), "--port", port]
        with subprocess.Popen(start, **how) as server:
            try:
                until(
                    lambda: server.poll() is not None or not subprocess.run(probe, **how).returncode
                )
            finally:
                server.terminate()
        assert server.returncode == 0 and subprocess.run(probe, **how).returncode == 1


def required(extras, **machine):
    """The packages that `pip install '.[extras]'` asks for on a machine."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + [
        x for y in extras for x in project["optional-dependencies"][y]
    ]
    machine = {"sys_platform": "linux", "platform_release": "6.8.0"} | machine
    wanted = map(Requirement, lines)
    return {x.name for x in wanted if x.marker is None or x.marker.evaluate(machine)}


@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
def test_one_onnx_runtime_wheel_is_installed(processor):
    names = required(["tensorrt", "cuda", "rtx"], platform_machine=processor)
    assert len(names & {"onnxruntime", "onnxruntime-gpu"}) == 1 and "tensorrt" in names


def test_no_extra_for_running_brings_a_compiler_or_onnx_tools():
    extras = ["server", "rtx", "rtx-cu12", "tensorrt", "tensorrt-cu12", "cuda", "openvino"]
    assert not required(extras, platform_machine="x86_64") & {"trt-vos", "triton", "torch", "onnx"}


def test_a_jetson_keeps_the_tensorrt_of_jetpack():
    jetson = {"platform_machine": "aarch64", "platform_release": "6.8.12-tegra"}
    assert not any(
        "tensorrt" in x for x in required(["tensorrt", "tensorrt-cu12", "rtx"], **jetson)
    )


def test_every_pinned_package_installs_on_the_python_of_debian_12():
    pinned = set(re.findall(r"^(\S+)==", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    pinned = set(map(canonicalize_name, pinned))
    needs = {
        x.name: x.metadata.get("Requires-Python", "")
        for x in distributions()
        if canonicalize_name(x.name) in pinned
    }
    assert "soupsieve" in needs
    assert not {name: x for name, x in needs.items() if "3.11.2" not in SpecifierSet(x)}


@pytest.mark.parametrize(
    ("version", "extras"), [("12.4", "rtx-cu12,tensorrt-cu12"), ("13.0", "rtx,tensorrt,cuda")]
)
def test_make_installs_the_wheels_that_the_driver_takes(version, extras, tmp_path):
    stand_in = tmp_path / "nvidia-smi"
    stand_in.write_text(f"#!/bin/sh\necho 'GPU 0: Stand-in | CUDA Version: {version} |'\n")
    stand_in.chmod(0o755)
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    commands = run("make", "--dry-run", "--always-make", "engines", cwd=ROOT, env=path).stdout
    assert f"'.[build,exr,openvino,server,{extras}]'" in commands
    assert ("cuda-bindings==12" in commands) == version.startswith("12")
