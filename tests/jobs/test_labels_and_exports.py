import subprocess
from pathlib import Path

import pytest

from support.labels_and_exports import CASES
from trt_vos.cli import main

# The stand-in engine does not find these objects from their prompts.
NEED_TRAINED_WEIGHTS = ["yolo_files_counted_from_one", "coco_rotated_box", "labelme_rotation_shape"]


@pytest.fixture
def check(capsys, tmp_path, monkeypatch):
    def run(*arguments):
        status = main([str(x) for x in arguments])
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    def check(name, engine):
        is_right, text = CASES[name](Path(), run, engine)
        assert is_right, text

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return check


@pytest.mark.parametrize("name", [x for x in CASES if x not in NEED_TRAINED_WEIGHTS])
def test_it_comes_out_right(name, check, colours):
    check(name, colours)


@pytest.mark.parametrize("name", NEED_TRAINED_WEIGHTS)
def test_it_comes_out_right_with_the_default_model(name, check, sam2_default):
    check(name, sam2_default)
