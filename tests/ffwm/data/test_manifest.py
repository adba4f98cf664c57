"""Reading a damaged or newer labels.json."""

import json

import pytest

from ffwm.data.manifest import load_manifest
from sdk.errors import Error

RECORD = {
    "path": "/a.jpg",
    "mask": "masks/0.png",
    "person": "",
    "sitting": "",
    "boxes": [[0, 0, 9, 9, 1]],
    "box": [0, 0, 9, 9],
    "landmarks": [[1, 2]] * 68,
    "spread": 0.01,
}


def encode_manifest(record=RECORD, **entries):
    return json.dumps({"format": 2, "photos": [RECORD, record], "backgrounds": []} | entries)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (encode_manifest(format=3, photos=None), "has format 3, from a newer release"),
        ("", "is damaged: Expecting value"),
        (encode_manifest()[:-40], "is damaged: "),
        ("[]", "is damaged: the top level has the unexpected type list"),
        ("{}", "is damaged: the key 'photos' is missing"),
        (encode_manifest(format="2"), "is damaged: format has the unexpected type str"),
        (encode_manifest(backgrounds="wall.png"), "is damaged: backgrounds has the unexpected type str"),
        (encode_manifest({"path": "/a.jpg"}), "is damaged: the key 'photos[1].mask' is missing"),
        (encode_manifest(RECORD | {"spread": None}), "is damaged: photos[1].spread has the unexpected type NoneType"),
        (encode_manifest(RECORD | {"landmarks": [[1, 2]] * 67}), "is damaged: photos[1].landmarks is not an array"),
        (encode_manifest(RECORD | {"boxes": [0, 0, 9, 9, 1]}), "is damaged: photos[1].boxes is not an array"),
        (encode_manifest(RECORD | {"box": [0, 0, 9, None]}), "is damaged: photos[1].box is not an array"),
    ],
    ids=lambda value: value[:50],
)
def test_load_manifest_names_the_file_and_cause(tmp_path, text, expected_message):
    (tmp_path / "labels.json").write_text(text)
    with pytest.raises(Error) as raised:
        load_manifest(tmp_path)
    assert f"{tmp_path / 'labels.json'} {expected_message}" in str(raised.value)
