"""Route a bank customer's message to a queue. Nothing here knows of coadapt."""

import sys
from pathlib import Path

from openai import OpenAI

reply = OpenAI().chat.completions.create(
    model="gpt-4o-mini",
    messages=[
        {"role": "system", "content": Path("prompt.md").read_text(encoding="utf-8")},
        {"role": "user", "content": f"Message: {sys.stdin.read()}"},
    ],
    max_tokens=16,
)
print(reply.choices[0].message.content)
