"""Reads one library's file in idl/libraries/."""

import zlib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from codegen.diagnostics import InputError, Place
from codegen.tables import Table, open_table

FORWARDED = (
    "work",
    "blocking",
    "synchronous",
    "cached",
    "exact",
    "version",
    "create",
    "destroy",
    "set",
    "finalize",
    "setting",
    "getting",
)
ROLES = (*FORWARDED, "status_name", "custom", "unsupported")
BUFFERS = ("in", "out", "inout", "scratch")
PASSES = ("address", "rewritten", *BUFFERS)
NATURES = ("value", "handle", "state")
STATUSES = ("unavailable", "invalid", "unsupported", "failed", "partial")
EXPRESSIONS = ("count", "bytes", "on_host", "objects", "addresses", "host_scalars", "filled")
FLAGS = ("always", "varies", "anywhere", "devices", "unbounded")


def matches(name: str, patterns: dict[str, Place]) -> list[str]:
    return [pattern for pattern in patterns if fnmatchcase(name, pattern)]


@dataclass(frozen=True, eq=False)
class CallRule:
    place: Place
    names: dict[str, Place]
    toolkits: list[str]  # The older ones that it is for. Empty: all.
    role: str
    reason: str
    subject: str
    key: str
    only_if: str
    remember: dict[str, str]


@dataclass(frozen=True, eq=False)
class PointerRule:
    place: Place
    functions: dict[str, Place]
    names: dict[str, Place]
    toolkits: list[str]
    passing: str
    flags: dict[str, bool]
    expressions: dict[str, str]


@dataclass(frozen=True)
class ObjectType:
    pattern: str
    nature: str
    id: int


@dataclass(frozen=True)
class Annotations:
    name: str
    toolkit: str  # The older one whose release of the library this describes, or empty.
    place: Place
    soname: str
    oldest_toolkit: int  # That has this soname too.
    major: str  # The soname's version, or the macro that gives it.
    versioned: bool  # Its symbols have the soname as their version.
    defines: list[str]
    package: str
    companions: list[str]
    headers: list[str]
    symbols: str
    status: str
    statuses: dict[str, str]
    waits: bool
    varying: list[str]
    facts: dict[str, int]
    objects: list[ObjectType]
    tables: dict[str, dict[str, int]]
    calls: list[CallRule]
    pointers: list[PointerRule]

    def object_type(self, spelling: str | None) -> ObjectType | None:
        return next((each for each in self.objects if spelling and fnmatchcase(spelling, each.pattern)), None)


def _call(table: Table) -> CallRule:
    rule = CallRule(
        place=table.place,
        names=table.names("names"),
        toolkits=table.strings("toolkits"),
        role=table.choice("role", ROLES),
        reason=table.take("reason", str, ""),
        subject=table.take("subject", str, ""),
        key=table.take("key", str, ""),
        only_if=table.take("only_if", str, ""),
        remember=table.mapping("remember", str),
    )
    table.finish()
    if bool(rule.reason) != (rule.role == "unsupported"):
        raise InputError(rule.place, "'reason' goes with role 'unsupported', which needs one")
    return rule


def _pointer(table: Table) -> PointerRule:
    rule = PointerRule(
        place=table.place,
        functions=table.names("functions") or {"*": table.place},
        names=table.names("names"),
        toolkits=table.strings("toolkits"),
        passing=table.choice("pass", PASSES),
        flags={key: table.take(key, bool, False) for key in FLAGS},
        expressions={key: table.take(key, str) for key in EXPRESSIONS if key in table.values},
    )
    table.finish()
    if rule.expressions and rule.passing not in BUFFERS:
        raise InputError(rule.place, f"only a buffer has '{next(iter(rule.expressions))}'")
    return rule


def _objects(table: Table, same: dict[str, str]) -> list[ObjectType]:
    return [
        ObjectType(
            pattern, table.choice(pattern, NATURES), zlib.crc32(same.get(pattern, pattern).encode()) % 0xFFFF + 1
        )
        for pattern in list(table.values)
    ]


def older_toolkits(path: Path) -> list[str]:
    """Those in which the library has a soname that no later toolkit has."""
    return list(open_table(path).table("older").values)


def read_annotations(path: Path, toolkit: str = "") -> Annotations:
    table = open_table(path)
    table.values |= table.table("older").table(toolkit).values
    calls = [_call(each) for each in table.array("calls")]
    pointers = [_pointer(each) for each in table.array("pointers")] if "pointers" in table.values else []
    statuses = table.table("statuses")
    tables = open_table(path.with_name("tables.toml"))
    annotations = Annotations(
        name=path.stem,
        toolkit=toolkit,
        oldest_toolkit=max(
            (int(each) + 1 for each in older_toolkits(path) if not toolkit or int(each) < int(toolkit)), default=0
        ),
        place=table.place,
        soname=f"lib{path.stem}.so.",
        major=table.take("major", str),
        versioned=table.take("versioned", bool, True),
        defines=table.strings("defines"),
        package=table.take("package", str),
        companions=table.strings("companions"),
        headers=table.strings("headers"),
        symbols=table.take("symbols", str, path.stem),
        status=table.take("status", str),
        statuses={key: statuses.take(key, str, "" if key == "partial" else None) for key in STATUSES},
        waits=table.take("waits", bool, False),
        varying=table.strings("varying"),
        facts=table.mapping("facts", int),
        objects=_objects(table.table("objects"), table.mapping("same_objects", str)),
        tables={name: tables.mapping(name, int) for name in list(tables.values)},
        calls=[rule for rule in calls if toolkit in (rule.toolkits or [toolkit])],
        pointers=[rule for rule in pointers if toolkit in (rule.toolkits or [toolkit])],
    )
    statuses.finish()
    table.finish()
    return annotations
