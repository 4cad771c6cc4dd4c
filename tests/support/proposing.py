"""A test project in which the words of the system prompt decide the score, for the methods that propose."""

import re
from contextlib import contextmanager

import pytest
from support.endpoint import mock_endpoint
from support.projects import write_project

import coadapt
from coadapt.store.database import read_store


def heeding(body):
    """Told `odd` or `even`, it solves the sums that start with such a number, unless told `rhyme`."""
    told = body["messages"][0]["content"]
    first, second = map(int, re.findall(r"\d+", body["messages"][-1]["content"]))
    return str(first + second) if ["even", "odd"][first % 2] in told and "rhyme" not in told else "No."


@contextmanager
def heeded(folder, respond, search, episodes=200):
    """A project with a scripted proposer, which is yielded."""
    with mock_endpoint(heeding) as agent, mock_endpoint(respond) as proposer:
        tables = f'[proposer]\nname = "big"\nurl = "{proposer.url}"\n[search]\nrounds = 1\n{search}\n'
        write_project(folder, agent.url, tables=f"{tables}[budget]\nepisodes = {episodes}\n")
        yield proposer


def evolve_in_two_goes(folder, episodes):
    """Break off the run once it has spent `episodes`, and resume it."""

    def watch(progress):
        if progress.episodes >= episodes:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        coadapt.evolve(folder, only="harness", on_progress=watch)
    return coadapt.evolve(folder, only="harness")


def events(folder, kind):
    with read_store(folder / ".coadapt") as store:
        return [entry.event for entry in store.runs()[-1].history() if entry.event.kind == kind]


def file_of(folder, candidate, path):
    with read_store(folder / ".coadapt") as store:
        return store.candidate(candidate).harness.files[path]
