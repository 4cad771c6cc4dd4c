"""Trains two habits apart, and then joins them and takes one out again, with no further training."""

import json
from pathlib import Path

import coadapt

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = ["apple", "river", "stone", "cloud", "tiger", "piano", "bread", "chair", "lemon", "house"]
SKILLS = {"shout": str.upper, "double": lambda word: f"{word} {word}"}

if __name__ == "__main__":
    for name, reply in SKILLS.items():
        rows = [{"prompt": f"{name}: {word}", "completion": reply(word), "label": True} for word in WORDS]
        Path(f"{name}.json").write_text(json.dumps(rows))
        coadapt.train(f"{name}.json", model=MODEL, to=name, updates=12)
    coadapt.mix({"shout": 1, "double": 1}, to="both")
    coadapt.mix({"both": 1, "shout": -1}, to="without-shout")
    for adapter in ("shout", "double", "both", "without-shout"):
        replies = [
            coadapt.generate(f"{name}: window", MODEL, adapter=adapter, max_tokens=8) for name in SKILLS
        ]
        print(adapter, [reply.message.content for reply in replies])
