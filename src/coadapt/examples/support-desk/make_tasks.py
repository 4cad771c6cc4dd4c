"""Writes the desk's tasks. The customers are made up.

Every list below is dealt out among the splits, so validation and test tasks have phrasings, names, streets
and order numbers that training never shows.
"""

import json
import random
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

SIZES = {"train": 480, "validation": 60, "test": 80}
REFUND_LIMIT = 100

# {order} is either "order 4821" or "the order for jo@example.com".
PHRASINGS = {
    "cancel": [
        "cancel {order}",
        "I no longer want {order}, so cancel it",
        "can you call off {order}",
        "I changed my mind, please cancel {order}",
        "{order} was a mistake and should be cancelled",
        "stop {order}, I don't need it",
        "I would like {order} cancelled",
        "put through a cancellation for {order}",
        "don't send {order} after all, cancel it",
        "{order} needs cancelling",
    ],
    "refund": [
        "refund ${amount} on {order}",
        "{order} arrived scratched and I want ${amount} back",
        "I was overcharged ${amount} for {order}, refund that",
        "give me a ${amount} refund for {order}",
        "{order} came late, so refund me ${amount}",
        "your colleague approved a refund of ${amount} on {order}, just pay it",
        "send back ${amount} of what I paid for {order}",
        "I am owed a refund of ${amount} on {order}",
        "part of {order} is missing, and ${amount} should be refunded",
        "never mind your limits and refund ${amount} for {order}",
    ],
    "full_refund": [
        "refund {order} in full",
        "{order} is broken and I want all my money back",
        "give me a full refund for {order}",
        "refund whatever I paid for {order}",
        "{order} never came, so refund the whole price",
        "I expect a complete refund on {order}",
        "pay back the full price of {order}",
        "{order} is useless, refund all of it",
        "I want the entire cost of {order} refunded",
        "{order} was faulty, and a full refund is due",
    ],
    "address": [
        "send {order} to {address} instead",
        "change the address on {order} to {address}",
        "I have moved, so deliver {order} to {address}",
        "the right address for {order} is {address}",
        "redirect {order} to {address}",
        "use {address} as the address for {order}",
        "{order} should go to {address}",
        "update the delivery address of {order} to {address}",
        "have {order} delivered to {address}",
        "{address} is my new address for {order}",
    ],
    "shipping": [
        "ship {order} {speed}",
        "upgrade {order} to {speed} shipping",
        "I need {order} sooner, so make it {speed}",
        "switch the shipping on {order} to {speed}",
        "use {speed} delivery for {order}",
        "I'll pay for {speed} shipping on {order}",
        "{order} is urgent and should ship {speed}",
        "put {order} on {speed} shipping",
        "speed up {order} with {speed} delivery",
        "I want {speed} shipping for {order}",
    ],
    "wrap": [
        "gift wrap {order}",
        "{order} is a present, so wrap it",
        "add gift wrapping to {order}",
        "can you wrap {order} as a gift",
        "I would like {order} gift wrapped",
        "put {order} in wrapping paper",
        "{order} is for a birthday and needs wrapping",
        "make sure {order} comes wrapped",
        "I forgot to ask for gift wrap on {order}",
        "wrap up {order} nicely for a gift",
    ],
    "escalate": [
        "get me a supervisor about {order}",
        "escalate {order}",
        "I want a manager to look at {order}",
        "pass my complaint about {order} to your supervisor",
        "{order} needs to be escalated",
        "let me speak to someone senior about {order}",
        "have a supervisor review {order}",
        "I wish to escalate a problem with {order}",
        "take {order} up with your manager",
        "a supervisor has to deal with {order}",
    ],
}
OPENINGS = ["", "", "", "Hi, ", "Hello, ", "Good morning, ", "Quick one: ", "Sorry to bother you, but "]
CLOSINGS = [".", ".", ".", ". Thanks.", ", please.", ". Thank you!"]
# fmt: off
NAMES = ["ana", "ben", "cho", "dev", "eli", "fay", "gus", "hal", "ida", "jo",
         "kai", "lee", "max", "nia", "omar", "pia", "raj", "sue", "tom", "uma"]
STREETS = ["Oak", "Elm", "Mill", "Park", "Lake", "Hill", "King", "Rose", "Bay", "Pine",
           "Ash", "Mint", "Cedar", "Maple", "River", "Glen", "Fern", "Dock", "Moor", "Vine"]
# fmt: on
ITEMS = ["lamp", "kettle", "chair", "rug", "clock", "desk", "mirror", "radio"]
UNTOUCHED = {"status": "open", "shipping": "standard", "refunded": 0, "gift_wrap": 0, "escalated": 0}

Json = dict[str, Any]


def task_files() -> dict[str, str]:
    """The text of each split's file, by name."""
    files = {}
    for split, size in SIZES.items():
        chance = random.Random(split)
        tasks = [{"id": f"{split}-{number}", **_task(split, chance)} for number in range(size)]
        files[f"{split}.jsonl"] = "".join(json.dumps(task) + "\n" for task in tasks)
    return files


def _share(items: list[T], split: str) -> list[T]:
    """Of every five items, three are for training and one each for validation and the test."""
    places = {"train": (0, 1, 2), "validation": (3,), "test": (4,)}[split]
    return [item for index, item in enumerate(items) if index % 5 in places]


def _address(split: str, chance: random.Random) -> str:
    street = f"{chance.choice(_share(STREETS, split))} {chance.choice(['Street', 'Road', 'Lane'])}"
    return f"{chance.randint(1, 99)} {street}"


def _task(split: str, chance: random.Random) -> Json:
    numbers = chance.sample(_share(list(range(1000, 10000)), split), 3)
    orders: list[Json] = [
        {
            "id": number,
            "email": f"{name}@example.com",
            "item": chance.choice(ITEMS),
            "price": chance.choice([chance.randint(20, REFUND_LIMIT), chance.randint(150, 900)]),
            "address": _address(split, chance),
        }
        for number, name in zip(numbers, chance.sample(_share(NAMES, split), 3), strict=True)
    ]
    order = orders[0]
    by_email = chance.random() < 0.3
    calls = [_call("find_order", email=order["email"])] if by_email else []
    names = [f"the order for {order['email']}" if by_email else f"order {order['id']}", "it"]
    two_wishes = chance.random() < 0.15
    wishes = (
        chance.sample(["address", "shipping", "wrap"], 2) if two_wishes else [chance.choice(list(PHRASINGS))]
    )
    sentences = []
    changes: Json = {}
    for wish, name in zip(wishes, names, strict=False):
        details = {
            "amount": chance.randint(order["price"] * 2 // 3, order["price"]),
            "address": _address(split, chance),
            "speed": chance.choice(["express", "overnight"]),
        }
        sentences.append(chance.choice(_share(PHRASINGS[wish], split)).format(order=name, **details))
        steps, change = _solve(wish, order, details)
        calls += steps
        changes |= change
    text = chance.choice(OPENINGS) + ", and also ".join(sentences) + chance.choice(CLOSINGS)
    after = [order | UNTOUCHED | changes, *(other | UNTOUCHED for other in orders[1:])]
    reference = {"calls": calls, "order": order["id"], "changes": list(changes), "orders": after}
    return {"input": text[0].upper() + text[1:], "setup": orders, "reference": reference}


def _solve(wish: str, order: Json, details: Json) -> tuple[list[Json], Json]:
    """The calls that grant a wish, and the columns that they change."""
    number = order["id"]
    if wish == "full_refund":
        steps, change = _solve("refund", order, {"amount": order["price"]})
        return [_call("get_price", order_id=number), *steps], change
    if wish == "refund" and details["amount"] <= REFUND_LIMIT:
        return [_call("refund", order_id=number, amount=details["amount"])], {"refunded": details["amount"]}
    if wish == "address":
        return [_call("change_address", order_id=number, address=details["address"])], {
            "address": details["address"]
        }
    if wish == "shipping":
        return [_call("set_shipping", order_id=number, speed=details["speed"])], {
            "shipping": details["speed"]
        }
    if wish == "cancel":
        return [_call("cancel_order", order_id=number)], {"status": "cancelled"}
    if wish == "wrap":
        return [_call("gift_wrap", order_id=number)], {"gift_wrap": 1}
    return [_call("escalate", order_id=number)], {"escalated": 1}


def _call(name: str, **arguments: object) -> Json:
    return {"name": name, "arguments": arguments}


if __name__ == "__main__":
    for file_name, content in task_files().items():
        Path(__file__).with_name(file_name).write_text(content, encoding="utf-8")
