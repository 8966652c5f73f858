import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt_vos import InputError
from trt_vos.runtime.prompts.prompt_file import entries_in, read_json

FORMAT_1 = """{"format": 1, "prompts": [
  {"frame": 0, "id": 3, "name": "Zoë", "box": [1, 2, 30, 40.5], "points": [[5, 6]]},
  {"frame": "00012", "id": 3, "negative_points": [[7, 8]]},
  {"frame": 20, "mask": "masks\\\\late.png"},
  {"frame": 30, "id": 3, "remove": true}
]}"""

MAX_BYTES = 1 << 20


def read_prompts(path):
    return entries_in(path, read_json(path, MAX_BYTES))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_format_1_reads_however_it_is_saved(encoding, line_end, tmp_path):
    (tmp_path / "p.json").write_bytes(FORMAT_1.replace("\n", line_end).encode(encoding))
    first, second, third, fourth = read_prompts(tmp_path / "p.json")
    assert (first.id, first.name, first.box, first.points) == (3, "Zoë", (1, 2, 30, 40.5), [(5, 6)])
    assert (second.frame, second.negative_points) == ("00012", [(7, 8)])
    assert third.mask == str(tmp_path / "masks/late.png") and fourth.remove


def one(**entry):
    return json.dumps({"format": 1, "prompts": [entry]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 1,\n"prompts": [,]}', "line 2"),
        ("[]", '"format": 1'),
        ('{"format": 2}', "newer trt-vos"),
        (one(id=70000, name="a"), 'prompt 1, "id".*65534'),
        (one(id=1, box=[1, 2, 3]), '"box"'),
        (one(id=1, pionts=[[1, 2]]), '"pionts"'),
        (one(points=[[1, 2]]), 'needs an "id"'),
        (one(id=1, points=[[1, float("nan")]]), "finite"),
        (" " * (MAX_BYTES + 1), "limit of 1 MB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_faulty_file_names_the_place(text, message, tmp_path):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_prompts(tmp_path / "p.json")


@given(st.text("aeinoñéàøßœ€µ ", min_size=1, max_size=12))
def test_any_western_name_keeps_its_letters(tmp_path, name):
    (tmp_path / "p.json").write_bytes(FORMAT_1.replace("Zoë", f"é {name}").encode("cp1252"))
    assert read_prompts(tmp_path / "p.json")[0].name == f"é {name}"
