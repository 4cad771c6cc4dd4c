import pytest
import pytest_asyncio
from support.stored_run import StoredRun

from coadapt.pages.live import serve
from coadapt.store.database import write_store


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    from support.browser import chromium

    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    from support.browser import tab

    async with tab(browser) as page:
        yield page


@pytest.fixture
def project(tmp_path):
    (tmp_path / "my project").mkdir()
    return tmp_path / "my project"


@pytest.fixture
def made(project):
    """A run in the middle of its search, with markup in every text."""
    from support.browser import MARKUP

    with write_store(project / ".coadapt") as store:
        yield StoredRun(store, MARKUP).search()


@pytest_asyncio.fixture(loop_scope="module")
async def live(page, project):
    """Opens a path of the project's live site, with the token."""
    async with serve(project / ".coadapt", 0) as address:
        yield lambda path="/": page.goto(address.replace("/#", f"{path}#"))
