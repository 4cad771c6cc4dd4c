import pytest_asyncio
from support.playing import open_stage


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage(tmp_path_factory):
    async with open_stage(tmp_path_factory.mktemp("stage")) as stage:
        yield stage
