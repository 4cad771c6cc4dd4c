"""An agent that has levels, traffic for it, and a server in a process of its own."""

import asyncio
import itertools
import os
import re
import subprocess
import time
from contextlib import contextmanager

import httpx2
from support.projects import COMMAND

import coadapt
from coadapt.core.chat import Message
from coadapt.core.traffic import Exchange, Feedback
from coadapt.traffic.log import open_log

_NUMBERS = itertools.count(100)


def level_in(prompt):
    return int(found[1]) if (found := re.search(r"Level (\d+)", prompt)) else 0


def answer(question, prompt):
    """It does the sums up to the level that its prompt names. `Echo X` shows that level."""
    if question.startswith("Echo "):
        return f"{question[5:]} at {level_in(prompt)}"
    *terms, level = map(int, re.findall(r"\d+", question))
    return str(sum(terms)) if level <= level_in(prompt) else "Too hard."


def levelled(body):
    return answer(body["messages"][-1]["content"], body["messages"][0]["content"])


def next_level(request):
    return {"prompt.md": f"Level {level_in(request.files['prompt.md']) + 1}.\n"}


def levelled_project(folder, url, **settings):
    search = {"proposers": ["reflect"], "ablation": False, "rounds": 1}
    usual = {"proposer": next_level, "budget": {"episodes": 80}, "search": search}
    return coadapt.Project(model={"name": "mock", "url": url}, folder=folder, **usual | settings)


def function_project(folder, **settings):
    def agent(question, files):
        return answer(question, files["prompt.md"])

    usual = {"agent": agent, "proposer": next_level, "budget": {"episodes": 80}}
    return coadapt.Project(editable={"prompt.md": "Level 0.\n"}, folder=folder, **usual | settings)


def sum_at(level):
    """A question that was not asked before, and its answer."""
    number = next(_NUMBERS)
    return f"{number} + {2 * number} at {level}", str(3 * number)


def exchange(question, reply="Too hard.", **fields):
    usual = {"id": f"reply-{next(_NUMBERS)}", "time_s": time.time()}
    messages = (Message(role="user", content=question),)
    return Exchange(messages=messages, reply=Message(role="assistant", content=reply), **usual | fields)


def record(folder, *rated):
    """Put pairs of an exchange and its feedback, as a dict, into the project's traffic log."""
    with open_log(folder / ".coadapt") as log:
        log.add(one for one, _ in rated)
        with log.together():
            for one, said in rated:
                if said:
                    log.add_feedback(one.id, Feedback(**said))
    return [one for one, _ in rated]


def corrected(folder, count, level=1):
    sums = [sum_at(level) for _ in range(count)]
    return record(folder, *((exchange(question), {"reference": right}) for question, right in sums))


def chat(text, *earlier, **fields):
    return {"model": "any", "messages": [*earlier, {"role": "user", "content": text}], **fields}


async def ask(client, text, *earlier, headers=None, **fields):
    """The reply's id and text."""
    response = await client.post("/v1/chat/completions", json=chat(text, *earlier, **fields), headers=headers)
    assert response.status_code == 200, response.text
    return response.json()["id"], response.json()["choices"][0]["message"]["content"]


async def level_of(client, **fields):
    return int((await ask(client, "Echo level", **fields))[1].split()[-1])


async def until(holds, deadline_s=60):
    async with asyncio.timeout(deadline_s):
        while not await holds():
            await asyncio.sleep(0.05)


async def until_level(client, level):
    async def is_there():
        return await level_of(client) == level

    await until(is_there)


def client_of(url, **options):
    return httpx2.AsyncClient(base_url=url, timeout=60, trust_env=False, **options)


@contextmanager
def server_process(folder, *options, **variables):
    """Yield the process, and its address. Its standard error is a pipe."""
    command = [*COMMAND, "serve", folder, "--port", "0", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | variables, **pipes) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield process, re.search(r"(http://\S+)/v1", line)[1]
        finally:
            process.kill()


def files_with(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]
