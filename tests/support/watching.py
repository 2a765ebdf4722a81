"""The dashboard under Textual's pilot, in this process and with a project's environment."""

import asyncio
import contextlib
import os
from unittest import mock

from bernstein.api.serving.projection import RunProjection
from bernstein.tui.app import DashboardApp
from bernstein.tui.client import DashboardClient


class Watcher:
    def __init__(self, pilot):
        self.pilot, self.app, self.press = pilot, pilot.app, pilot.press

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def sees(self, *texts, without=()):
        for _ in range(1500):
            screen = self.screen
            if all(text in screen for text in texts) and not any(text in screen for text in without):
                return screen
            await asyncio.sleep(0.1)
        raise AssertionError(f"{texts} never came:\n{screen}")


@contextlib.asynccontextmanager
async def watching(project, size=(140, 40), run=None):
    with mock.patch.dict(os.environ, project.env | {"USER": "ann"}, clear=True):
        projection = RunProjection(project.root, run)
        with projection.following():
            async with DashboardApp(DashboardClient(projection)).run_test(size=size, notifications=True) as pilot:
                yield Watcher(pilot)
