"""Turning a runner's plain data into its record, with ${VARIABLES} filled in."""

import os
import re
from typing import Any
from urllib.parse import quote

from regsearch.spec.document import missing_file
from regsearch.spec.faults import Faults, Key, shown
from regsearch.spec.fields import as_number, fill, section
from regsearch.spec.runner import ClusterSpec, RunnerSpec
from regsearch.spec.secrets import QUERY_PASSWORD, URL_PASSWORD
from regsearch.spec.study import StudySpec
from regsearch.spec.study_parser import absolute

_VARIABLE = re.compile(r"\$\{([^}]*)\}")
_TLS_FILES = ("tls_ca_file", "tls_cert", "tls_key")
_HOMES = {
    **{name: f"cluster.{name}" for name in ClusterSpec.model_fields},
    **{name: f"{name}, in the study file" for name in StudySpec.model_fields},
    "gpus": "devices",
}


def parse_runner(raw: dict[Any, Any], faults: Faults) -> RunnerSpec:
    raw = _filled_in(raw, (), faults)
    raw["devices"] = _devices(raw.get("devices"), faults)
    if raw.get("cluster") is not None:
        raw["cluster"] = _cluster(raw["cluster"], faults)
    runner = fill(RunnerSpec, raw, (), faults, _HOMES)
    if runner.storage is not None and "://" not in runner.storage:
        faults.add(("storage",), "must be a database URL, such as postgresql://me@host/optuna.")
    if isinstance(runner.devices, tuple) and len(runner.devices) % runner.devices_per_trial:
        faults.add(
            ("devices_per_trial",),
            f"must divide the number of devices, {len(runner.devices)}; "
            f"got {runner.devices_per_trial}.",
        )
    return runner


def _filled_in(value: Any, key: Key, faults: Faults) -> Any:
    if isinstance(value, dict):
        return {name: _filled_in(item, (*key, name), faults) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_filled_in(item, (*key, position), faults) for position, item in enumerate(value)]
    if not isinstance(value, str):
        return value
    if missing := [name for name in _VARIABLE.findall(value) if name not in os.environ]:
        faults.add(key, f"needs the environment variable {', '.join(missing)}, which is not set.")
        return value
    passwords = [
        range(*found.span(2))
        for pattern in (URL_PASSWORD, QUERY_PASSWORD)
        for found in pattern.finditer(value)
    ]

    def variable(found: re.Match[str]) -> str:
        text = os.environ[found[1]]
        is_password = any(found.start() in span for span in passwords)
        return quote(os.fsencode(text), safe="") if is_password else text

    return _VARIABLE.sub(variable, value)


def _devices(raw: Any, faults: Faults) -> str | tuple[int, ...]:
    if raw is None or (isinstance(raw, str) and raw.strip().lower() in ("auto", "cpu")):
        return (raw or "auto").strip().lower()
    items = raw.strip("[] ").replace(",", " ").split() if isinstance(raw, str) else raw
    numbers = [as_number(item) for item in items] if isinstance(items, list | range) else []
    # Lightning reads `devices: 2` as a count, so a bare number is refused, not guessed at.
    if not numbers or not all(type(number) is int and number >= 0 for number in numbers):
        fault = f"must be auto, cpu, or a list of GPU numbers, such as [0, 1]; got {shown(raw)}."
    elif len(set(numbers)) < len(numbers):
        fault = "lists a GPU twice. To share one, set workers_per_device."
    else:
        return tuple(numbers)
    faults.add(("devices",), fault)
    return "auto"


def _cluster(raw: Any, faults: Faults) -> ClusterSpec:
    key = ("cluster",)
    given = {"address": raw} if isinstance(raw, str) else section(raw, key, faults)
    for name in _TLS_FILES:
        given[name] = path = absolute(given.get(name), (*key, name), faults)
        if path is not None and not os.path.exists(path):
            faults.add((*key, name), missing_file(path))
    return fill(ClusterSpec, given, key, faults)
