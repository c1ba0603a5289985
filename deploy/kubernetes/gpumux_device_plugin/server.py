"""What the node's gpumux server has to offer, as the gpumux command tells it."""

import json
import logging
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpumux_device_plugin import units

log = logging.getLogger(__name__)


class Unusable(Exception):
    """The server does not answer, or is not set up for pods."""


@dataclass(frozen=True)
class Card:
    uuid: str
    units: int
    healthy: bool = True


@dataclass
class Server:
    gpumux: Path
    address: str
    tenant: str
    unit: int
    containers: int

    def __post_init__(self) -> None:
        self._cards: dict[str, Card] = {}
        self._ceilings: dict[str, int] = {}

    def ask(self, command: str, *words: str, address: str = "") -> str:
        line = [str(self.gpumux), command, f"--server={address or self.address}", *words]
        try:
            done = subprocess.run(line, capture_output=True, text=True, errors="replace", timeout=30)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Unusable(str(error)) from None
        if done.returncode != 0:
            raise Unusable((done.stderr or done.stdout).strip().removeprefix("gpumux: "))
        return done.stdout

    def last_cards(self) -> list[Card]:
        """Running pods keep their units while the server is away, and new ones get none."""
        self._ceilings.clear()
        return [replace(card, healthy=False) for card in self._cards.values()]

    def cards(self) -> list[Card]:
        report = json.loads(self.ask("status", "--json"))
        tenant: dict[str, Any] = next((each for each in report["tenants"] if each["name"] == self.tenant), {})
        socket = next((each for each in tenant.get("listeners", []) if each.startswith("unix:")), None)
        if socket is None:
            raise Unusable(f"the server has no tenant {self.tenant!r} with a Unix socket of its own")
        found = {}
        for device in report["devices"]:
            uuid = device["uuid"]
            if report["stopping"] or device["draining"]:
                found[uuid] = replace(self._cards.get(uuid, Card(uuid, 0)), healthy=False)
                continue
            found[uuid] = Card(uuid, self._units(device, socket, tenant["rules"]))
        self._cards = found
        return [*found.values()]

    def _units(self, device: dict[str, Any], socket: str, rules: dict[str, Any]) -> int:
        overhead, ceiling = device["worker_overhead"], self._ceiling(device, socket, rules)
        room = device["budget"]
        # A percentage includes the overhead of every container, and the ceiling is what is left beside one.
        if (rules["memory"] or "").endswith("%"):
            room = min(room, ceiling + overhead)
        return min(units.count(room, overhead, self.unit, self.containers), ceiling // self.unit)

    def _ceiling(self, device: dict[str, Any], socket: str, rules: dict[str, Any]) -> int:
        """The total that a client of the tenant is shown, which follows its rules for memory and devices."""
        if rules["memory"] is None and rules["devices"] is None:
            return int(device["budget"])
        key = json.dumps([device["uuid"], device["budget"], device["worker_overhead"], rules])
        if key not in self._ceilings:
            query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
            try:
                self._ceilings[key] = int(self.ask("run", f"--device={device['uuid']}", "--", *query, address=socket))
            except Unusable as error:
                if rules["devices"] is None:
                    raise
                log.warning("pods get nothing of %s: %s", device["uuid"], error)
                self._ceilings[key] = 0
        return self._ceilings[key] << 20
