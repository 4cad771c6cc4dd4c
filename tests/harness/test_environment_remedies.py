"""Each remedy for an environment's fault, run for real: diagnosed, proposed, and then without the fault."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from types import SimpleNamespace

import llguidance
import pytest
import pytest_asyncio
from support.environments import environment_project
from support.playing import Script, call
from support.traces import acted, episode_of, ran, told_user

from coadapt import Project
from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Tool
from coadapt.core.errors import ContextOverflow
from coadapt.core.history import Fault
from coadapt.core.lab import Trial
from coadapt.core.overlay import Overlay
from coadapt.core.task import Score, Task
from coadapt.models.hosted.cost_limit import CostLimit
from coadapt.runtime.runtime import open_runtime
from coadapt.store.blobs import Blobs
from coadapt.tailor.diagnosis.faults import diagnose
from coadapt.tailor.diagnosis.kinds import ONLY_IN
from coadapt.tailor.remedies import examples
from coadapt.tailor.remedies.actions import legal_actions
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.remedies.program import overlay_proposals
from coadapt.tailor.remedies.proposals import apply, propose_edits

pytestmark = pytest.mark.asyncio(loop_scope="module")

CORRIDOR = """
class Corridor:
    def reset(self, setup):
        self.at, self.end, self.left = 0, setup["end"], setup["end"] + 4
        return "Walk to the end.\\nActions: left, right"

    def step(self, action):
        self.left -= 1
        if action not in ("left", "right"):
            return "Invalid move.", 0, not self.left
        self.at = max(self.at + (action == "right") - (action == "left"), 0)
        won = self.at == self.end
        return f"At {self.at}." + " Dust." * self.end, int(won), won or not self.left
"""
SHOP = """
def new_state(setup):
    return []

def call_tool(state, name, arguments):
    state.append([name, arguments])
    return "Cancelled."
"""
USER = """
def reply(persona, messages):
    asked = messages[-1]["content"]
    if "?" in asked and len(messages) < 6:
        return f"It is {persona}." if "Which" in asked else "Yes."
"""


@dataclass
class World:
    """A project's real runtime with a scripted model. It also stands in for the lab of a search."""

    runtime: object
    start: Harness
    is_solved: object
    tasks: list = field(default_factory=list)
    abilities: frozenset = frozenset({"grammar"})
    played: int = 0

    @property
    def tools(self):
        return self.runtime.kernel.tools

    def seed(self, *labels):
        return 0

    def allowance(self):
        return 2

    async def run(self, trials):
        return [await self.play(t.candidate.harness, None, t.task, guided=True) for t in trials]

    async def play(self, harness, model, task, guided=False):
        await self.runtime.kernel.admit(candidate := Candidate(harness=harness), None)
        self.played += 1
        executor = replace(self.runtime.executor, backend=Script((model,)), decoders=None)
        episode = await executor(
            Trial(candidate=candidate, task=task, guided=guided), f"{self.played:064x}", 7
        )
        return episode.but(score=Score(value=float(self.is_solved(episode))))

    async def mend(self, model, task, kind, remedy):
        """The episode under `remedy`, which must be proposed for the seed's fault and must remove it."""
        attempts = [(task, await self.play(self.start, model, task))]
        faults = diagnose(attempts, self.tools)
        inputs = RemedyInput([task], self.tools, self.abilities, faults, (), attempts)
        offered = {tuple(e.name for e in p.edits): p.harness for p in propose_edits(self.start, inputs)}
        after = await self.play(offered[remedy,], model, task)
        assert ([fault.kind for fault in faults], after.value, after.error) == ([kind], 1, "")
        return after


@asynccontextmanager
async def open_world(folder, is_solved, top, tables, **files):
    project = Project.read(environment_project(folder, "http://127.0.0.1:1/v1", None, top, tables, **files))
    store = SimpleNamespace(folder=project.store, blobs=Blobs(project.store / "blobs"))
    async with open_runtime(project, store, None, CostLimit()) as runtime:
        yield World(runtime, project.harness(), is_solved)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def game(tmp_path_factory):
    folder, top = tmp_path_factory.mktemp("game"), 'environment = "env.py:Corridor"'
    async with open_world(folder, lambda e: e.turns[-1].reward, top, "", env_py=CORRIDOR) as world:
        yield world


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shop(tmp_path_factory):
    folder, user = tmp_path_factory.mktemp("shop"), '[user]\nfunction = "user.py:reply"'
    files = {"tools_py": SHOP, "user_py": USER}
    solved = [["cancel", {"id": "W417"}]]
    async with open_world(folder, lambda e: e.state == solved, 'tools = "tools.py"', user, **files) as world:
        world.abilities |= {"runs_task_tools"}
        yield world


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def desk(tmp_path_factory):
    folder, verify = tmp_path_factory.mktemp("desk"), '[workspace]\nverify = ["bash", "check.sh"]'
    async with open_world(folder, lambda episode: episode.workspace.tests.passed, "", verify) as world:
        yield world


def walk(end):
    return Task(id=f"walk {end}", setup={"end": end})


def allows(grammar, text):
    matcher = llguidance.LLMatcher(llguidance.LLTokenizer("byte"), grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


def last(request):
    return request.messages[-1].content


async def test_a_talkative_player_is_held_to_the_listed_actions(game):
    def talkative(request):
        return next(t for t in ("I go right!", "right") if not request.grammar or allows(request.grammar, t))

    after = await game.mend(talkative, walk(2), "illegal_action", "legal-actions")

    assert "exactly one of: left, right." in after.steps[0].request.messages[0].content


@pytest.mark.parametrize(
    ("opening", "played", "reference", "allowed", "refused"),
    [
        ("Available Moves: '[0]', '[4]'", ["x"], [], ["[0]", "[4]"], ["[1]", "0"]),
        ("Available moves: [0, 1], [2, 1]", ["x"], [], ["[0, 1]"], ["[0"]),
        ("Reply with one action: up, turn left.", ["x"], [], ["turn left"], ["left"]),
        ("Go.", ["jump"], ["up", "down"] * 3, ["up", "down"], ["jump"]),
        ("Go.", ["x"], ["take 1", "take 25", "pass", "pass"], ["take 7", "pass"], ["give 7"]),
        ("Guess.", ["[crane]", "[slate]"], [], ["[moist]"], ["moist", "I say [moist]"]),
        ("Guess a number. For example, [5].", ["x"], [], ["[17]"], ["17"]),
    ],
)
async def test_actions_are_learnt_from_lists_references_and_forms(
    opening, played, reference, allowed, refused
):
    task = Task(id="t", reference={"turns": reference})
    steps = [acted(action, "Invalid." if action == "x" else f"Saw {action}") for action in played]

    forms = legal_actions([task], [(task, episode_of(task, *steps, opening=opening))] * 2).forms

    grammar = "start: ACTION\nACTION: " + " | ".join(forms)
    assert [text for text in allowed + refused if allows(grammar, text)] == allowed


async def test_no_form_is_learnt_from_free_text():
    steps = [acted(text, f"Saw {text}") for text in ("look", "take the lamp", "go north, fast", "say 'hi'")]

    assert legal_actions([walk(1)], [(walk(1), episode_of(walk(1), *steps, opening="A cave."))]) is None


async def test_a_player_who_walks_into_a_wall_is_told_what_it_tried(game):
    def stubborn(request):
        return "right" if any("tried: left." in message.content for message in request.messages) else "left"

    after = await game.mend(stubborn, walk(2), "circling", "avoid-repeats")

    first, second = (step.request.messages for step in after.model_steps[-2:])
    assert second[: len(first)] == first


async def test_a_player_that_needs_to_reason_may_and_only_its_action_is_played(game):
    attempts = [(walk(2), await game.play(game.start, "left", walk(2)))]
    harness = apply(
        game.start, ["think-first"], RemedyInput([], (), game.abilities, (), (), attempts)
    ).harness

    after = await game.play(harness, "The end is not here.\nAnswer: right", walk(2))

    assert [turn.action for turn in after.turns] == ["right", "right"]
    assert "action alone" not in harness.files["prompt.md"]


async def test_a_window_keeps_a_long_game_in_the_context_and_mostly_extends_its_prompt(game):
    def small(request):
        if sum(len(message.content) for message in request.messages) > 6000:
            raise ContextOverflow("too long")
        return "right"

    after = await game.mend(small, walk(32), "overflow", "window")

    prompts = [step.request.messages for step in after.model_steps]
    assert prompts[-1][1].content.startswith("Walk to the end.")
    assert "earlier steps are left out" in prompts[-1][3].content
    assert sum(new[: len(old)] != old for old, new in pairwise(prompts)) <= 5


CANCEL = Tool(name="cancel", parameters={"properties": {"id": {"type": "string"}}, "required": ["id"]})
CALLS = {"calls": [{"name": "cancel", "arguments": {"id": "W417"}}]}
ORDER = Task(id="order", input="Cancel my order.", persona="W417", tools=(CANCEL,), reference=CALLS)
SCRIPTED = ORDER.but(id="scripted", reference={"turns": ["Which one?", CALLS]})


def cancelling(request, text):
    return "Done." if request.messages[-1].role == "tool" else call("cancel", id=text)


async def test_a_guesser_is_told_to_ask(shop):
    def guesser(request):
        if "ask for each detail" in request.messages[0].content and len(request.messages) == 2:
            return "Which order?"
        return cancelling(request, "W417" if "W417" in last(request) else "W1")

    await shop.mend(guesser, ORDER, "acted_before_asking", "ask-first")


async def test_a_model_that_reads_only_the_last_message_gets_a_recap(shop):
    def forgetful(request):
        is_known = "W417" in last(request).partition("\n")[2] or request.messages[-1].role == "tool"
        return cancelling(request, "W417") if is_known else "Which order?"

    await shop.mend(forgetful, ORDER, "asked_again", "recap")


async def test_a_model_that_keeps_asking_is_told_that_turns_are_few(shop):
    def wordy(request):
        if len(request.messages) == 2:
            return "Which order?"
        is_brief = "few turns" in request.messages[0].content
        return cancelling(request, "W417") if is_brief else f"And question {len(request.messages)}?"

    await shop.mend(wordy, ORDER, "unfinished", "get-to-the-point")


async def test_a_value_from_an_earlier_turn_is_no_guess(shop):
    optional = ORDER.but(tools=(CANCEL.but(parameters={"properties": {"id": {}}}),))
    inputs = RemedyInput([optional], (), shop.abilities, (), (), [(optional, episode_of(optional))])
    replies = iter(["Which order?", "Really?", call("cancel", id="W417"), "Done."])
    harness = apply(shop.start, ["drop-guesses"], inputs).harness

    assert (await shop.play(harness, lambda request: next(replies), optional)).value == 1


async def test_a_call_is_forced_only_if_every_turn_of_every_reference_has_one(shop):
    def is_forced(task):
        attempts = [(task, episode_of(task, told_user("Hm.")))]
        return bool(
            apply(shop.start, ["call-first"], RemedyInput([task], (), shop.abilities, (), (), attempts)).edits
        )

    assert [is_forced(task) for task in (ORDER, SCRIPTED)] == [False, False]
    assert is_forced(ORDER.but(reference={"turns": [CALLS, CALLS]}))


async def test_a_conversation_is_an_example_whole_or_not_at_all(shop):
    lab = replace(shop, tasks=[ORDER, ORDER.but(id="answer", reference="W417"), SCRIPTED], played=1000)
    attempts = [(ORDER, episode_of(ORDER, told_user("No.")))]

    [example] = pool = await examples.collect(Candidate(harness=shop.start), attempts, lab)
    inputs = RemedyInput(lab.tasks, (), lab.abilities, (), pool, attempts)
    harness = apply(shop.start, ["fixed-examples"], inputs).harness
    shown = (await shop.play(harness, "No.", ORDER.but(input="Hello."))).steps[0].request.messages[1:]

    assert example.task == "scripted"
    said = ["Cancel my order.", "Which one?", "It is W417.", "", "Cancelled.", "Done.", "Hello."]
    assert [message.content for message in shown] == said


async def test_an_example_is_not_shown_where_its_tools_are_not_on_offer(shop):
    single = episode_of(ORDER, ran("cancel", id="W417"), told_user("Done."), value=1)
    pool = await examples.collect(Candidate(harness=shop.start), [(ORDER, single)], replace(shop, tasks=[]))
    harness = shop.start.with_files({"examples.json": examples.write(pool)})

    counts = [
        len((await shop.play(harness, "No.", ORDER.but(tools=(tool,)))).steps[0].request.messages)
        for tool in (CANCEL, CANCEL.but(name="refund"))
    ]

    assert counts == [6, 2]


async def test_a_game_with_few_final_answers_gets_no_list_of_them(game):
    tasks = [walk(n).but(reference=["odd", "even"][n % 2]) for n in range(20)]
    attempts = [(tasks[0], episode_of(tasks[0], acted("left", "At 0.")))]

    assert (
        apply(game.start, ["list-answers"], RemedyInput(tasks, (), game.abilities, (), (), attempts)).edits
        == ()
    )


FIX = Task(id="fix", input="Make a.sh print 2.", files={"a.sh": "echo 1\n"})
FIX = FIX.but(test_files={"check.sh": 'test "$(bash a.sh)" = 2'})


async def test_code_in_a_reply_is_saved(desk):
    await desk.mend("Here:\n```sh\necho 2\n```", FIX, "code_in_reply", "save-code")


async def test_an_untested_edit_is_sent_back_until_it_runs(desk):
    def hasty(request):
        if len(request.messages) == 2 or "Fix that" in last(request):
            command = "echo" if "Fix that" in last(request) else "ecko"
            return call("write_file", path="a.sh", content=f"{command} 2\n")
        return call("bash", command="bash a.sh") if "Run it now" in last(request) else "Done."

    after = await desk.mend(hasty, FIX, "untested", "check-work")

    assert [step.outcome.status for step in after.tool_steps] == ["ok", "error", "ok", "ok"]


async def test_a_model_that_never_runs_its_edit_is_not_sent_back_without_end(desk):
    def stubborn(request):
        has_written = request.messages[-1].role == "tool"
        return "Done." if has_written else call("write_file", path="a.sh", content="echo 2\n")

    inputs = RemedyInput(
        [FIX], desk.tools, frozenset(), (), (), [(FIX, await desk.play(desk.start, "No.", FIX))]
    )

    episode = await desk.play(apply(desk.start, ["check-work"], inputs).harness, stubborn, FIX)

    assert (episode.stop, len(episode.tool_steps)) == ("answered", 4)


async def test_a_coder_is_told_to_test_the_whole_request(desk):
    def literal(request):
        number = 2 if "read the request again" in request.messages[0].content else 3
        return (
            call("bash", command=f"echo echo {number} > a.sh; bash a.sh")
            if len(request.messages) == 2
            else "Done."
        )

    await desk.mend(literal, FIX, "failed_tests", "test-the-work")


async def test_a_window_also_holds_within_one_turn(desk):
    def reader(request):
        if sum(len(message.content) for message in request.messages) > 7000:
            raise ContextOverflow("too long")
        number = int(last(request).split()[-1]) + 1 if len(request.messages) > 2 else 1
        command = f"echo echo {7 - number} > a.sh; printf %02000d 0; echo ' {number}'"
        return call("bash", command=command) if number < 6 else "Done."

    after = await desk.mend(reader, FIX, "overflow", "window")

    assert last(after.model_steps[-1].request).startswith("[4 earlier steps are left out.")


async def test_a_fact_that_was_trimmed_away_is_shown(desk):
    def reader(request):
        if len(request.messages) == 2:
            return call("bash", command="printf '%09000d code W417 %09000d' 0 0")
        return "W417" if "W417" in last(request) else "I cannot tell."

    task = FIX.but(input="What is the code?", reference="W417")
    harness = apply(desk.start, ["show-more"], RemedyInput([], (), frozenset(), (), ())).harness

    before, after = [await desk.play(one, reader, task) for one in (desk.start, harness)]

    untested = before.but(workspace=before.workspace.but(tests=None))
    assert [fault.kind for fault in diagnose([(task, untested)], desk.tools)] == ["lost_fact"]
    assert after.answer == "W417"


async def test_a_wrapper_stays_when_the_function_inside_it_is_replaced(desk):
    inputs = RemedyInput(
        [FIX], desk.tools, frozenset(), (), (), [(FIX, await desk.play(desk.start, "No.", FIX))]
    )
    harness = apply(apply(desk.start, ["check-work"], inputs).harness, ["retry-calls"], inputs).harness
    replies = iter([call("nothing"), "Done.", "Done."])

    episode = await desk.play(harness, lambda request: next(replies), FIX)

    heard = [last(step.request)[:18] for step in episode.model_steps]
    assert heard[1:] == ["Error: there is no", "No file has change"]


@pytest.mark.parametrize("kind", sorted(set().union(*ONLY_IN.values()) | {"lost_fact"}))
async def test_a_program_gets_an_instruction_for_each_fault(game, kind):
    attempts = [(walk(1), episode_of(walk(1), acted("x", "Invalid."), opening="Actions: left, right"))]
    faults = [Fault(kind=kind, module="planning", evidence=())]

    [first, *_] = await overlay_proposals(Candidate(harness=Harness(files={})), attempts, faults, game)

    overlay = Overlay.of(first.harness)
    assert overlay.instructions
    assert (overlay.answers, overlay.constrain) == (
        (("left", "right"), True) if kind == "illegal_action" else ((), False)
    )
