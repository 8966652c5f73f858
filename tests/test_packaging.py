import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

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


def test_the_wheel_holds_every_module_under_one_name(wheel):
    expected = {x.relative_to(ROOT) for x in ROOT.glob("trt_vos/**/*.py")}
    expected |= {
        "trt_vos" / x.relative_to(ROOT) for f in FOLDERS for x in ROOT.glob(f"{f}/**/*.py")
    }
    assert {Path(x) for x in zipfile.ZipFile(wheel).namelist() if x.endswith(".py")} == expected


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_elsewhere_it_builds_and_infers(origin, source, wheel, fish, tmp_path):
    if origin == "git":
        author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
            run("git", *author, *step, cwd=source)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        wheel if origin == "wheel" else f"git+{source.as_uri()}",
    )
    # The dependencies are borrowed; a plain path does not bring the editable install with it.
    site = next(tmp_path.glob("venv/lib/*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    how = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}}
    assert (
        str(site) in run(python, "-c", "import trt_vos.model as m; print(m.__file__)", **how).stdout
    )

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
