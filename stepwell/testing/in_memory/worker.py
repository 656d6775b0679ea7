"""A worker, and a client for it, with no server between them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from temporalio import client as temporal_client
from temporalio.worker import WorkflowInterceptorClassInput

from stepwell.activities.dispatch import Activities
from stepwell.activities.runtime import Runtime
from stepwell.client import Client, Run, Status
from stepwell.telemetry.propagation import TracePropagation
from stepwell.testing.in_memory.service import InMemoryService
from stepwell.worker import Worker

STORE_SECONDS = 5


class InMemoryRun(Run[Any]):
    async def wait(self) -> Status:
        service = self._temporal.service_client
        assert isinstance(service, InMemoryService)
        service.watched[self.id] += 1
        service.clock.recheck()
        try:
            return await super().wait()
        finally:
            service.watched[self.id] -= 1


class InMemoryClient(Client):
    """Its lists wait for the store, which a run in memory would otherwise outpace."""

    _run_class = InMemoryRun

    def __init__(self, task_queue: str, database_url: str) -> None:
        self._service = InMemoryService()
        temporal = temporal_client.Client(self._service)
        super().__init__(temporal, task_queue=task_queue, database_url=database_url)
        self.temporal = temporal  # Without the environment's codec: no payload leaves the process.

    async def runs(self, *args: Any, **filters: Any) -> Any:
        await self._service.stored()
        return await super().runs(*args, **filters)

    async def search(self, *args: Any, **filters: Any) -> Any:
        await self._service.stored()
        return await super().search(*args, **filters)

    async def writes(self, **filters: Any) -> Any:
        await self._service.stored()
        return await super().writes(**filters)

    async def _wait_for_the_store(self) -> None:
        await self._service.stored()

    async def conversation(self, id: str) -> Any:
        await self._service.stored()
        return await super().conversation(id)

    async def reviews(self, *args: Any, **filters: Any) -> Any:
        await self._service.stored()
        return await super().reviews(*args, **filters)


class InMemoryWorker(Worker):
    @asynccontextmanager
    async def _serving(self, runtime: Runtime) -> AsyncIterator[None]:
        service = self._temporal.service_client
        assert isinstance(service, InMemoryService)
        service.perform = Activities(runtime).perform
        service.flush_store = partial(runtime.writer.flush, STORE_SECONDS)
        service.interceptors = [
            TracePropagation().workflow_interceptor_class(WorkflowInterceptorClassInput({}))
        ]
        try:
            yield
        finally:
            await service.close()
