"""The manual's commands do what it says, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from standins.camera import StandInCamera
from support import videos
from support.serving import Server, until
from trt_vos import cli as command_line
from trt_vos import scene

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """The language and the text of each block of code."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("command", command_line._COMMANDS)
def test_each_help_opens_with_examples_that_the_command_takes(command, colours, cli, capsys):
    shutil.copytree(colours, "build/sam2.1-tiny")
    with pytest.raises(SystemExit):
        command_line.main([command, "--help"])
    title, *examples = capsys.readouterr().out.partition("\n\n")[0].splitlines()
    assert title == "examples:" and examples
    for example in examples:
        program, *arguments = shlex.split(example, comments=True)
        assert program == "trt-vos" and command_line._parse(arguments, command).run


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.name)
def test_each_link_leads_to_a_page_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


@pytest.fixture
def checkout(sam2_default, builds, shared, cli, monkeypatch):
    """A folder like a checkout with the default build, and the files that the manual names."""
    for name in ("Makefile", ".venv", "pyproject.toml", "constraints.txt"):
        Path(name).symlink_to(ROOT / name)
    shutil.copytree(sam2_default, "build/sam2.1-tiny")
    monkeypatch.setenv("TRT_VOS_CACHE", str(builds.root / "cache"))
    monkeypatch.setenv("BROWSER", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    scene.write_clip(Path("build/demo"), 3, 480, 854, 2)
    Path("clips").mkdir()
    davis = shared / "clips/davis"
    for name, sequence in {
        "clip": "bmx-trees",
        "swan": "blackswan",
        "school": "dogs-jump",
        "clips/a": "dogs-jump",
        "clips/b": "libby",
    }.items():
        files = sorted((davis / "JPEGImages/480p" / sequence).iterdir())[:3]
        videos.write(f"{name}.mp4", [np.asarray(Image.open(x)) for x in files])
    shutil.copy(davis / "Annotations/480p/bmx-trees/00000.png", "first.png")
    Path("swan.txt").write_text("0 0.39 0.47 0.43 0.66")
    Path("prompts.json").write_text(
        '{"format": 1, "prompts": [{"id": 1, "frame": 1, "box": [380, 150, 540, 400]}]}'
    )
    yield
    shutil.rmtree("build")


def make(target):
    """It installs nothing, and does not run the tests within a test."""
    command = ["make", "--silent", "--assume-old=.venv/.tools", target]
    if target == "studio":
        with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
            try:
                assert any(b"http://127.0.0.1" in line for line in process.stdout)
            finally:
                os.killpg(process.pid, signal.SIGKILL)
    else:
        subprocess.run([*command, *["--dry-run"] * (target == "test")], check=True)


def serve(command, *arguments):
    with StandInCamera([np.zeros((96, 128, 3), np.uint8)]) as camera:
        arguments = [re.sub(r"rtsp://.*", camera.url, x) for x in arguments]
        with Server(command, *arguments, cwd=".") as server:
            until(lambda: server.send("GET", "/api/health")[0] == 200)
            assert command == "serve" or server.project()["clip"]


@pytest.mark.parametrize(
    ("page", "products"),
    [
        (
            "README.md",
            "build/demo/result/overlay.mp4 clip-prores.mov clip-blur.mp4 packed/manifest.json",
        ),
        (
            "docs/workflows.md",
            "swan-white.mp4 school-blurred.mp4 dogs-coco/images swan-yolo/labels/val",
        ),
    ],
)
def test_the_commands_of_a_page_run_with_the_default_build(page, products, checkout, cli, capsys):
    for language, text in blocks(ROOT / page):
        if language == "python":
            exec(text, {})
            assert len(capsys.readouterr().out.splitlines()) == 3  # a line for each frame
            continue
        for line in text.splitlines():
            program, *words = shlex.split(line, comments=True)
            if program == "make":
                make(words[0])
            elif words[0] in ("studio", "serve"):
                serve(*words)
            else:
                cli(*words)
    assert all(Path(x).exists() for x in products.split())
