import traceback
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sdk
from sdk.cli import main
from sdk.common.redaction import redact_credentials

SPECIAL_CHARACTERS = st.text("@:/#?&!%;,_.- '\"=\\é\n", max_size=5)
KEYS = st.sampled_from(["p", "password", "user-pw", "x", "channel", "format", "location"])
URL_TEMPLATES = [
    "rtsp://me:{secret}@camera.example/live",
    "rtsp://{secret}@camera.example/live",
    "rtsp://me:554{secret}@camera.example/live",
    "http://camera.example/video?{key}={secret}&channel=2",
    "http://me:x@camera.example:8080?channel=2&{key}={secret}",
    "http://camera.example/video?{secret}",
    "http://camera.example/video#{secret}",
    "http://camera.example/{secret}/index.m3u8",
    "http://camera.example/video;{key}={secret}",
    "rtmp://camera.example/live/{secret}",
    "rtmp://camera.example/live {key}={secret}",
    "rtsp://camera.example/user=admin_{key}={secret}_channel=1_stream=0.sdp",
    "rtsp://camera.example/user=admin&{key}={secret}&channel=1",
    "rtsp:/me:{secret}@camera.example/live",
    "rtsp//me:{secret}@camera.example/live",
    "me:{secret}@camera.example/live",
    "camera.example/video?{key}={secret}",
    "192.0.2.1/live/{secret}",
]
PIPELINE_TEMPLATES = [
    'rtspsrc {key}="{escaped}" ! decodebin',
    'rtspsrc {key} = "{escaped}" latency=0 ! decodebin',
    "rtspsrc location=rtsp://me:{secret}@camera.example/live ! decodebin",
    "souphttpsrc location=http://camera.example/video?{key}={encoded} ! jpegdec",
    'udpsrc ! application/x-srtp,{key}=(string)"{escaped}", width=2 ! srtpdec',
    'souphttpsrc extra-headers="headers, {key}={escaped}" ! jpegdec',
    'rtspsrc {key}="{escaped}"',
]
SECRET_URL = "rtsp://me:SEC'RET@127.0.0.1/live/SECRET?p=SECRET"


@pytest.mark.parametrize("template", URL_TEMPLATES + PIPELINE_TEMPLATES)
@given(KEYS, SPECIAL_CHARACTERS, SPECIAL_CHARACTERS)
def test_redact_credentials_removes_any_secret(template, key, infix, suffix):
    secret = f"qzx{infix}jwq{suffix}"
    escaped = secret.replace("\\", "\\\\").replace('"', '\\"')
    redacted = redact_credentials(template.format(key=key, secret=secret, escaped=escaped, encoded=quote(secret)))
    assert "qzx" not in redacted and "jwq" not in redacted


@given(SPECIAL_CHARACTERS, SPECIAL_CHARACTERS)
def test_redact_credentials_keeps_host_only_after_unambiguous_user_info(infix, suffix):
    is_ambiguous = any(character in "/?#" for character in infix + suffix)
    redacted = redact_credentials(f"rtsp://me:SEC{infix}RET{suffix}@camera.example/live")
    assert redacted == ("rtsp://***" if is_ambiguous else "rtsp://***@camera.example/live")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("http://camera.example/?user=me&password=a@b&channel=2", "http://***"),
        ("http://camera.example/?pwd=secret&channel=2", "http://camera.example/?pwd=***&channel=2"),
        ("http://[::1]:80/video?u=admin&p=1234&c2VjcmV0==&x=1", "http://[::1]:80/video?u=***&p=***&***&***"),
        ("http://camera.example/video?channel=secret&p=live#a", "http://camera.example/video?channel=***&p=***#***"),
        ("rtsp://camera.example/admin/1234/live", "rtsp://camera.example/***/***/live"),
        ("rtsp://camera.example/camera1234", "rtsp://camera.example/***"),
        ("rtsp://camera.example/user=me&password=a/live&channel=1", "rtsp://camera.example/user=***&password=***&channel=1"),
        ('rtspsrc user-id=me user-pw="a ! b" ! decodebin', "rtspsrc user-id=*** user-pw=*** ! decodebin"),
        ("rtspsrc user-pw=a b latency=0 ! decodebin", "rtspsrc user-pw=*** *** latency=0 ! decodebin"),
        ("rtspsrc location='rtsp://a:b@host/live' ! decodebin", "rtspsrc location=rtsp://***@host/live ! decodebin"),
    ],
)  # fmt: skip
def test_redact_credentials_keeps_only_harmless_parts(source, expected):
    assert redact_credentials(source) == expected


@pytest.mark.parametrize(
    "source",
    [
        "rtsp://192.0.2.1:554/Streaming/Channels/101",
        "rtsp://camera.example/cam/realmonitor?channel=1&subtype=0",
        "rtsp://camera.example/h264Preview_01_main",
        "http://camera.example/axis-cgi/mjpg/video.cgi?resolution=640x480",
        "v4l2src device=/dev/video0 ! image/jpeg,width=1920,height=1080,framerate=30/1 ! jpegdec",
        "nvarguscamerasrc sensor-id=1 ! video/x-raw(memory:NVMM), width=(int)1280, format=NV12 ! nvvidconv",
        "clips/me@home.mp4",
        "/data/year=2020/clip.mp4",
        'no element "nosuchsrc"',
    ],
)
def test_redact_credentials_leaves_harmless_source_unchanged(source):
    assert redact_credentials(source) == source


@pytest.mark.parametrize(
    "arguments",
    [
        [SECRET_URL],
        ["run", "a.jpg", "-o", "output", "--size", SECRET_URL],
        ["run", "a.jpg", "-o", "output", f"--size={SECRET_URL}"],
        ["run", "a.jpg", "-o", "output", f"--camera={SECRET_URL}", "user-pw=SECRET", "rtspsrc pw='a SECRET' ! queue"],
        ["exemplars", SECRET_URL, "-o", "output.npz"],
        ["build", "--model", SECRET_URL],
    ],
)
def test_command_errors_redact_arguments(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(tmp_path)
    try:
        exit_status = main(arguments)
    except SystemExit as error:
        exit_status = error.code
    message = capsys.readouterr().err
    assert exit_status == 2
    assert "***@127.0.0.1/live/***" in message and "SEC" not in message and "RET" not in message


@pytest.mark.parametrize("options", [{"frame": Path(SECRET_URL)}, {"frame": "a.jpg", "model": SECRET_URL}])
def test_traceback_redacts_address_passed_as_path(options):
    with pytest.raises(sdk.Error, match=r"\*\*\*@127.0.0.1") as error:
        sdk.frontalize(**options)
    assert "RET" not in "".join(traceback.format_exception(error.value))
