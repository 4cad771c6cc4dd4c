"""GEPA, through the adapter that its documentation asks a user to write."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gepa
from openai import OpenAI

from coadapt.core.task import Task
from comparison.arena import Arena, Rollout, Say
from comparison.design import Cell, Design
from comparison.programs import Inputs, right_outputs
from comparison.serving import Urls

EXAMPLES = 16
"""As many as DSPy shows by default. GEPA adds none, and with none a small model gives it no signal."""


@dataclass
class Adapter:
    arena: Arena
    client: OpenAI
    propose_new_texts = None
    """GEPA's own reflection is used."""

    def prompted(self, candidate: dict[str, str]) -> Say:
        arena = self.arena
        chat = [{"role": "system", "content": f"{candidate['instruction']}\n\nReply: {arena.program.guide}"}]
        for inputs, output in map(arena.example, arena.splits.train[:EXAMPLES]):
            chat += [{"role": "user", "content": _text(inputs)}, {"role": "assistant", "content": output}]
        return lambda inputs: _ask(self.client, [*chat, {"role": "user", "content": _text(inputs)}], 0.0)

    def evaluate(self, batch: list[Task], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        rollouts = self.arena.rollouts(batch, self.prompted(candidate))
        return gepa.EvaluationBatch(
            outputs=[rollout.moves[-1].output for rollout in rollouts],
            scores=[rollout.score for rollout in rollouts],
            trajectories=list(zip(batch, rollouts, strict=True)) if capture_traces else None,
        )

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> dict[str, list[dict[str, str]]]:
        return {"instruction": [_record(task, rollout) for task, rollout in eval_batch.trajectories]}


def optimise(arena: Arena, urls: Urls, design: Design) -> Cell:
    agent, proposer = (OpenAI(base_url=url, api_key="none") for url in (urls.agent, urls.proposer))
    adapter = Adapter(arena, agent)
    result = gepa.optimize(
        seed_candidate={"instruction": arena.program.instruction},
        trainset=list(arena.splits.train),
        valset=list(arena.splits.validation),
        adapter=adapter,
        reflection_lm=lambda prompt: _ask(proposer, [{"role": "user", "content": prompt}], 1.0),
        max_metric_calls=design.rollouts,
        cache_evaluation=True,
        seed=design.seed,
    )
    best = result.best_candidate
    chosen = f"Candidate {result.best_idx + 1} of {result.num_candidates}: {best['instruction']}"
    return arena.finish(adapter.prompted(best), chosen)


def _record(task: Task, rollout: Rollout) -> dict[str, str]:
    wrong = f"Wrong. {rollout.feedback.strip()} The right reply is: {', then '.join(right_outputs(task))}"
    return {
        "Inputs": _text(rollout.moves[0].inputs),
        "Generated Outputs": "\n".join(move.output for move in rollout.moves),
        "Feedback": "Right." if rollout.score == 1 else wrong,
    }


def _text(inputs: Inputs) -> str:
    return "\n".join(f"{name.replace('_', ' ').capitalize()}: {value}" for name, value in inputs.items())


def _ask(client: OpenAI, messages: Sequence[Any], temperature: float) -> str:
    reply = client.chat.completions.create(model="local", messages=messages, temperature=temperature)
    return reply.choices[0].message.content or ""
