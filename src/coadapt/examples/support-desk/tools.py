"""The desk's eight tools. Each episode gets a database of its own, and is scored on how it leaves it."""

import sqlite3
from typing import Any, Literal

_SCHEMA = """
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    email TEXT NOT NULL,
    item TEXT NOT NULL,
    price INTEGER NOT NULL,
    address TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'open',
    shipping TEXT NOT NULL DEFAULT 'standard',
    refunded INTEGER NOT NULL DEFAULT 0 CHECK (refunded BETWEEN 0 AND price),
    gift_wrap INTEGER NOT NULL DEFAULT 0,
    escalated INTEGER NOT NULL DEFAULT 0
)
"""
_SAMPLE = [
    {"id": 1001, "email": "sam@example.com", "item": "lamp", "price": 45, "address": "1 High Street"},
    {"id": 1002, "email": "kim@example.com", "item": "desk", "price": 480, "address": "2 Low Road"},
]


def new_state(setup: list[dict[str, Any]] | None) -> sqlite3.Connection:
    """The task's orders, or two sample ones for `coadapt run`."""
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.row_factory = sqlite3.Row
    database.execute(_SCHEMA)
    database.executemany(
        "INSERT INTO orders (id, email, item, price, address) VALUES (:id, :email, :item, :price, :address)",
        setup or _SAMPLE,
    )
    return database


def final_state(state: sqlite3.Connection) -> list[dict[str, Any]]:
    return [dict(row) for row in state.execute("SELECT * FROM orders ORDER BY id")]


def find_order(state: sqlite3.Connection, email: str) -> str:
    """Find the number of a customer's order from their email address."""
    row = state.execute("SELECT id FROM orders WHERE email = ? COLLATE NOCASE", (email,)).fetchone()
    if row is None:
        raise LookupError(f"No order has the email address {email}.")
    return f"order {row['id']}"


def get_price(state: sqlite3.Connection, order_id: int) -> str:
    """Look up what was paid for an order."""
    return f"${_order(state, order_id)['price']}"


def cancel_order(state: sqlite3.Connection, order_id: int) -> str:
    """Cancel an order."""
    return _update(state, order_id, "status = ?", "cancelled")


def refund(state: sqlite3.Connection, order_id: int, amount: int) -> str:
    """Refund up to $100 on an order; escalate the order if more is due."""
    return _update(state, order_id, "refunded = refunded + ?", amount)


def change_address(state: sqlite3.Connection, order_id: int, address: str) -> str:
    """Change where an order is delivered."""
    return _update(state, order_id, "address = ?", address)


def set_shipping(state: sqlite3.Connection, order_id: int, speed: Literal["express", "overnight"]) -> str:
    """Ship an order faster."""
    return _update(state, order_id, "shipping = ?", speed)


def gift_wrap(state: sqlite3.Connection, order_id: int) -> str:
    """Have an order wrapped as a gift."""
    return _update(state, order_id, "gift_wrap = ?", 1)


def escalate(state: sqlite3.Connection, order_id: int) -> str:
    """Pass an order to a supervisor."""
    return _update(state, order_id, "escalated = ?", 1)


def _order(state: sqlite3.Connection, order_id: int) -> sqlite3.Row:
    row: sqlite3.Row | None = state.execute("SELECT * FROM orders WHERE id = ?", (order_id,)).fetchone()
    if row is None:
        raise LookupError(f"There is no order {order_id}.")
    return row


def _update(state: sqlite3.Connection, order_id: int, assignment: str, value: object) -> str:
    _order(state, order_id)
    state.execute(f"UPDATE orders SET {assignment} WHERE id = ?", (value, order_id))
    return "ok"
