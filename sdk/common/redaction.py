"""Redaction of a camera's address, for every text that is displayed or stored.

A part of an address is kept only if it is syntax, a host and port, or on the allowlist in `harmless_values`. Where an
address is ambiguous, everything from that point on is redacted.
"""

import os
import re

from sdk.common.harmless_values import is_harmless_key, is_harmless_path_segment, is_harmless_setting

REDACTION_MARKER = "***"
# A pipeline starts with an element name, and links that element to another.
PIPELINE_PATTERN = re.compile(r"\s*[a-z][\w-]*\s(.*\s)?!", re.DOTALL)

# The colon or a slash may be missing, as after a typing error or a conversion to `Path`.
_SCHEME = r"[A-Za-z][A-Za-z0-9+]+(?::/+|//)"
_SCHEME_PATTERN = re.compile(_SCHEME)
# The start of a word that has a scheme, user info, a parameter (unless it is a /path or ./path), an IPv4 address
# or a port.
_ADDRESS_START_PATTERN = re.compile(
    rf"""(?<![^\s'"])(?:
        {_SCHEME}
        | [^\s:/\\'"]+:(?![/\\]).*@
        | (?![/.])[^\s'"]*[?=]
        | (?:[0-9]+\.){{3}}[0-9]+/
        | [\w.-]+:[0-9]+/
    )""",
    re.DOTALL | re.VERBOSE,
)
# User info extends to the last @. If it contains / ? or #, that @ could be in a parameter's value, so nothing matches.
_AUTHORITY_PATTERN = re.compile(
    r"(?P<user_info>[^/?#]*@)?(?P<host>(?:[\w.-]*|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?)(?P<resource>[/?#][^@]*)?"
)
# A link, or a word with its quotes and escapes. An unterminated quote extends to the end.
_PIPELINE_TOKEN_PATTERN = re.compile(
    r"""(?<!\S)!|(?:\\.?|"(?:\\.?|[^"\\])*"?|'(?:\\.?|[^'\\])*'?|\s*=\s*|[^\s"'\\])+""", re.DOTALL
)
# A URL whose password may contain whitespace, and the rest of the pipeline.
_SPLIT_URL_PATTERN = re.compile(r"(?<=://)\S*\s.*@.*", re.DOTALL)
_PIPELINE_NAME_PATTERN = re.compile(r"[a-z][a-z0-9_-]*")
_MEDIA_TYPE_PATTERN = re.compile(r"(?:video|image|audio|application)/[a-z0-9-]+(?:\(memory:\w+\))?")
_CAPS_FIELD_PATTERN = re.compile(r"""(?:\\.?|"(?:\\.?|[^"\\])*"?|'[^']*'?|[^,"'\\])+""", re.DOTALL)


def redact_credentials(text: str) -> str:
    """Replace each part of a URL or GStreamer pipeline that is not known to be harmless with ***.

    In any other `text`, an address extends from the first word that resembles one to the end.
    """
    if PIPELINE_PATTERN.match(text):
        return _redact_pipeline(text)
    if address_start := _ADDRESS_START_PATTERN.search(text):
        return text[: address_start.start()] + _redact_url(text[address_start.start() :])
    return text


def redact_missing_path(path: str | os.PathLike[str]) -> str:
    """Return `path` for an error message. One that does not exist may be a camera's address."""
    return os.fsdecode(path) if os.path.lexists(path) else redact_credentials(os.fsdecode(path))


def _redact_url(url: str) -> str:
    scheme = scheme_match[0] if (scheme_match := _SCHEME_PATTERN.match(url)) else ""
    if not (parts := _AUTHORITY_PATTERN.fullmatch(url, len(scheme))):
        return scheme + REDACTION_MARKER
    user_info = f"{REDACTION_MARKER}@" if parts["user_info"] else ""
    return scheme + user_info + parts["host"] + _redact_resource(parts["resource"] or "")


def _redact_resource(resource: str) -> str:
    """Redact a URL's path, query and fragment."""
    resource, fragment_separator, _ = resource.partition("#")
    path, query_separator, query = resource.partition("?")
    segments = path.split("/")
    redacted_segments = []
    for index, segment in enumerate(segments):
        if "=" in segment:
            # Some cameras have parameters in the path. A value may contain a slash, so the rest belongs to them.
            redacted_segments.append(_redact_parameters("/".join(segments[index:])))
            break
        is_harmless = is_harmless_path_segment(segment, segments[index - 1])
        redacted_segments.append(segment if is_harmless else REDACTION_MARKER)
    fragment = fragment_separator and f"#{REDACTION_MARKER}"
    return "/".join(redacted_segments) + query_separator + _redact_parameters(query) + fragment


def _redact_parameters(parameters: str) -> str:
    return re.sub(r"[^&]+", lambda parameter: _redact_parameter(parameter[0]), parameters)


def _redact_parameter(parameter: str) -> str:
    key, separator, value = parameter.partition("=")
    if not (separator and is_harmless_key(key)):
        return REDACTION_MARKER
    return parameter if is_harmless_setting(key, value) else f"{key}={REDACTION_MARKER}"


def _redact_pipeline(description: str) -> str:
    tokens = _PIPELINE_TOKEN_PATTERN.findall(_SPLIT_URL_PATTERN.sub(REDACTION_MARKER, description))
    redacted_tokens = []
    for previous_token, token in zip(["!", *tokens], tokens, strict=False):
        if token == "!" or (previous_token == "!" and _PIPELINE_NAME_PATTERN.fullmatch(token)):
            redacted_tokens.append(token)
        elif previous_token == "!" or previous_token.endswith(","):
            redacted_tokens.append(_CAPS_FIELD_PATTERN.sub(lambda field: _redact_caps_field(field[0]), token))
        else:
            redacted_tokens.append(_redact_property(token))
    return " ".join(redacted_tokens)


def _redact_caps_field(field: str) -> str:
    return field if _MEDIA_TYPE_PATTERN.fullmatch(field) else _redact_property(field)


def _redact_property(assignment: str) -> str:
    key, separator, value = map(str.strip, assignment.partition("="))
    if not (separator and _PIPELINE_NAME_PATTERN.fullmatch(key)):
        return REDACTION_MARKER
    value = value.strip("\"'")
    if key in ("location", "uri") and re.match(r"[a-z]+://", value):
        return f"{key}={_redact_url(value)}"
    return f"{key}={value if is_harmless_setting(key, value) else REDACTION_MARKER}"
