"""A world with a fault to plant in each module, which no remedy mends, and the code that mends each."""

import re

from support.projects import write_project

from coadapt.core.chat import ToolCall
from coadapt.tailor.remedies.blocks import seed_harness

SEED = seed_harness().files
TOOLS = '''
def stock(item: int) -> str:
    """Look an item up in the stock book."""
    filler = "checked, no remarks\\n" * {filler}
    return f"{{filler}}count: {{7 * item + 3}}\\n{{filler}}"
'''
MENDS = {
    "planning": SEED["planning.py"].replace("text.strip()", 'text.split("<<")[-1].split(">>")[0]'),
    "action": SEED["action.py"].replace(
        '    return {"text": reply',
        '    if reply["content"].startswith("USE "):\n'
        '        _, name, key, value = reply["content"].split()\n'
        '        return {"text": "", "calls": [{"id": "c", "name": name, "arguments": {key: int(value)}}]}\n'
        '    return {"text": reply',
    ),
    "memory": SEED["memory.py"].replace(
        "    return result\n",
        '    lines = result.split("\\n")\n'
        '    return "\\n".join([line for line in lines if lines.count(line) == 1])\n',
    ),
}


def clerk(*faults):
    """The agent's model. It heeds no instruction, and reads only the start of a tool's result."""

    def respond(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            count = re.search(r"count: (\d+)", last["content"][:200])
            if not count:
                return "The book does not say."
            return f"We have <<{count[1]}>> of those" if "planning" in faults else count[1]
        if not (item := re.search(r"item (\d+)", last["content"])):
            return "Pardon?"
        if "action" in faults:
            return f"USE stock item {item[1]}"
        return ToolCall(name="stock", arguments={"item": int(item[1])})

    return respond


def write_stockroom(folder, url, proposer, *faults, rounds=1, episodes=40):
    rows = [
        {"question": f"How many of item {n} are left?", "answer": str(7 * n + 3)} for n in range(100, 130)
    ]
    tables = f"[proposer]\n{proposer}\n[search]\nrounds = {rounds}\n[budget]\nepisodes = {episodes}\n"
    write_project(folder, url, rows, top='tools = "tools.py"', tables=tables)
    (folder / "tools.py").write_text(TOOLS.format(filler=60 if "memory" in faults else 0))
    (folder / "rules.cedar").write_text("permit (principal, action, resource);\n")
    return folder
