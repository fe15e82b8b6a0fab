"""One whole pipeline for each tenant, each in a folder of its own. They share only the workers."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from collector.pipeline.jobs import Runner
from collector.pipeline.wiring import Options, Pipeline
from collector.storage.budget import DiskBudget, volume_bytes
from collector.storage.rejected import kept_bytes
from collector.storage.settings import StoreSettings
from collector.storage.store import FILE_NAME, STORAGE_ERRORS, Store
from collector.storage.traces import Traces
from collector.threads import map_in_threads
from otel_bridge.delivery.protocol import Backend
from otel_bridge.errors import BridgeError, SettingError
from otel_bridge.log import logger, tenant_in_log

# The name of the top level, which is a tenant like any other.
TOP = ""
FOLDER = "tenants"
Pipelines = Mapping[str, Pipeline]
_LEAST_SHARE = 1 << 20


@contextmanager
def about(tenant: str) -> Iterator[None]:
    """Log lines and errors of the block name the tenant."""
    before = tenant_in_log.set(tenant)
    try:
        yield
    except BridgeError as error:
        if tenant and not re.search(rf"\btenants?[. ]{re.escape(tenant)}[\]:]", str(error)):
            error.args = (f"tenant {tenant}: {error}",)
        raise
    finally:
        tenant_in_log.reset(before)


def for_each(tenants: Collection[str], work: Callable[[str], object]) -> None:
    """All at once, so that none waits for another's backend. Raises once all have ended, if any failed."""

    def run(name: str) -> str:
        try:
            with about(name):
                work(name)
        except (BridgeError, *STORAGE_ERRORS) as error:
            if len(tenants) == 1:
                raise
            return str(error)
        return ""

    ended = map_in_threads(run, tenants, len(tenants)) if len(tenants) > 1 else map(run, tenants)
    if failures := list(filter(None, ended)):
        raise BridgeError("; ".join(failures))


def within_volume(directory: Path, options: Mapping[str, Options]) -> dict[str, Options]:
    """Checks that all shares fit. Those left at the default are made smaller if they have to be."""
    if len(options) == 1:
        return dict(options)
    volume, default = volume_bytes(directory), StoreSettings().max_disk
    stated = {name: each.store.max_disk for name, each in options.items() if each.store.max_disk != default}
    left, others = volume - sum(stated.values()), len(options) - len(stated)
    if left < others * _LEAST_SHARE:
        shares = ", ".join(f"{name or 'the top level'} {size:,}" for name, size in stated.items())
        raise SettingError(
            f"the max-disk shares ({shares}) do not fit {directory}: its volume has {volume:,}"
        )
    if (share := min(default, left // max(others, 1))) < default and others:
        logger.info("max-disk is %s bytes where none is set, so that all shares fit the volume", f"{share:,}")
    return {
        name: each if name in stated else each._replace(store=replace(each.store, max_disk=share))
        for name, each in options.items()
    }


def backends_of(options: Mapping[str, Options]) -> dict[str, Backend]:
    backends = {}
    for name, each in options.items():
        with about(name):
            backends[name] = Backend(each.delivery)
    return backends


def open_pipelines(
    directories: Mapping[str, Path],
    options: Mapping[str, Options],
    backends: Mapping[str, Backend],
    runner: Runner,
    running: ExitStack,
) -> Pipelines:
    pipelines: dict[str, Pipeline] = {}
    running.callback(for_each, pipelines, lambda name: pipelines[name].close())
    for name, directory in directories.items():
        with about(name):
            pipelines[name] = Pipeline(
                directory, options[name], backends[name], runner, bears_damage=len(directories) > 1
            )
        pipelines[name].placer.lookup.is_shared = partial(_has_trace, pipelines, name)
    if all(each.store.damage for each in pipelines.values()):
        raise BridgeError("every tenant's store is damaged: run otel-bridge salvage")
    return pipelines


def _has_trace(pipelines: Pipelines, but: str, trace_id: bytes) -> bool:
    for name, pipeline in list(pipelines.items()):
        # That tenant's own engine meets and reports any fault of its store.
        with suppress(*STORAGE_ERRORS):
            if name != but and Traces(pipeline.store).find([trace_id]):
                return True
    return False


def stored_tenants(directory: Path) -> dict[str, Path]:
    return {folder.name: folder for folder in sorted((directory / FOLDER).glob("*/"))}


def name_removed(directory: Path, tenants: Collection[str]) -> list[str]:
    """Logs and returns the tenants that left data behind, which no other's backend may get."""
    left = {n: f for n, f in stored_tenants(directory).items() if n not in tenants and holds_data(f)}
    for name, folder in left.items():
        logger.warning(
            "%s has undelivered data of the tenant %s, which is not in the config: it is sent nowhere. "
            "Add the tenant again and drain it, or delete the folder",
            *(folder, name),
        )
    return list(left)


def holds_data(folder: Path) -> bool:
    if any(kept_bytes(folder)) or not (folder / FILE_NAME).exists():
        return any(kept_bytes(folder))
    try:
        with closing(Store(folder, DiskBudget(StoreSettings().max_disk))) as store:
            counters = store.counters
            return bool(counters.spans.waiting or counters.logs.waiting or counters.records.waiting)
    except BridgeError:
        return True
