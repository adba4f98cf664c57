"""Comparing package versions."""


def parse_major_minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def format_version(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
