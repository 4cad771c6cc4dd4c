"""What one client may ask of a kernel."""

import os

from coadapt_kernel.claims import Unclaimed
from coadapt_kernel.facts import Call
from coadapt_kernel.gate import Asked, Episode
from coadapt_kernel.kernel import Kernel
from coadapt_kernel.plan import Plan
from coadapt_kernel.tools import STEP
from coadapt_kernel.wire import Halted, Json, Malformed, Refusal, compact, digest, maybe, take, texts

MAX_EPISODES = 1_024
MAX_NAME_CHARS = 200


class Session:
    """One client's episodes. No client can reach another's."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._log = kernel, kernel.log
        self._episodes: dict[str, Episode] = {}

    async def answer(self, message: Json) -> Json:
        op = take(message, "op", str)
        if op == "act":
            return await self._act(message)
        if op == "checkpoint":
            return {"note": self._log.checkpoint()}
        if op in ("enrol", "settle"):  # They only add evidence, which a stop must not lose.
            reply = (self._kernel.ledger.enrol if op == "enrol" else self._kernel.ledger.settle)(message)
            await self._log.commit()
            return reply
        try:
            if stopped := self._kernel.memory.switch.reason():
                raise Halted(stopped)
            return await self._answer(op, message)
        except (Refusal, Halted) as refusal:
            self._log.append("refusal", op=op[:MAX_NAME_CHARS], subject=digest(message), reason=str(refusal))
            await self._log.commit()
            raise

    def abandon(self) -> None:
        while self._episodes:
            self._episodes.popitem()[1].abandon()

    async def _answer(self, op: str, message: Json) -> Json:
        kernel, lineage = self._kernel, self._kernel.memory.lineage
        if op == "hello":
            return {
                "tools": [vars(tool) | {"schema": None} for tool in kernel.tools],
                "key": str(self._log.key.public),
                "isolation": kernel.isolation,
                "uid": os.getuid(),
                "longest_s": kernel.config.tool_deadline_s + kernel.config.approval_wait_s,
                "added": kernel.memory.additions.texts,
                "commits": kernel.config.commit,
                "takes_setup": bool(kernel.host and kernel.host.takes_setup),
            }
        if op == "load":
            lineage.load(take(message, "candidate", str))
            return {}
        if op in ("begin", "end"):
            return await (self._begin if op == "begin" else self._end)(message)
        if op in ("step", "user", "hear", "commit"):
            return await self._turn(op, message)
        changes = {"admit": lineage.admit, "promote": lineage.promote, "tighten": kernel.tighten}
        changes |= {"seal": lineage.seal, "unseal": lineage.unseal, "claim": kernel.ledger.claim}
        if op not in changes:
            raise Malformed(f"there is no request `{op[:MAX_NAME_CHARS]}`")
        reply = changes[op](message)
        await self._log.commit()
        return reply

    async def _begin(self, message: Json) -> Json:
        kernel, name = self._kernel, take(message, "episode", str)
        candidate, request = take(message, "candidate", str), take(message, "request", str)
        if len(name) > MAX_NAME_CHARS:
            raise Malformed(f"an episode's id has at most {MAX_NAME_CHARS} characters")
        if name not in self._episodes and len(self._episodes) >= MAX_EPISODES:
            raise Malformed(f"at most {MAX_EPISODES:,} episodes can be in flight")
        kernel.memory.lineage.load(candidate)
        if earlier := self._episodes.get(name):
            earlier.abandon()
        self._log.append("begin", episode=name, candidate=candidate, request=digest(request))
        self._episodes[name] = episode = kernel.new_episode(message)
        begun = {"workspace": str(episode.workspace.folder)} if episode.workspace else {}
        try:
            async with episode.lock:
                if (tool_state := episode.tool_state) and maybe(message, "stepped", bool):
                    begun["observation"] = await tool_state.reset()
                elif tool_state and tool_state.host.stateful:
                    await tool_state.open()
        except BaseException:
            self._forget(episode)
            raise
        return begun

    async def _turn(self, op: str, message: Json) -> Json:
        """Serve a stepped environment or a simulated user, or take the episode's plan."""
        if (episode := self._episodes.get(take(message, "episode", str))) is None:
            raise Refusal("its episode has not begun, or has ended")
        async with episode.lock:
            if op == "hear":
                episode.history.hear(text := take(message, "message", str))
                self._log.append("request", episode=episode.id, request=digest(text))
                return {}
            if op == "commit":
                episode.history.commit(Plan(effects := take(message, "effects", list)))
                plan = compact(self._kernel.secrets.redact_json(effects))
                return self._log.receipt(self._log.append("plan", episode=episode.id, effects=plan))
            if op == "user" and episode.tool_state:
                persona, messages = message.get("persona"), take(message, "messages", list)
                return {"message": await episode.tool_state.ask_user(persona, messages)}
            if op == "step" and (tool := next((one for one in self._kernel.tools if one.name == STEP), None)):
                call = Call(tool, STEP, {"action": take(message, "action", str)})
                return await self._kernel.gate.judge(episode, call)
        raise Malformed(f"the project has nothing that answers `{op}`")

    async def _act(self, message: Json) -> Json:
        name, arguments = take(message, "name", str)[:MAX_NAME_CHARS], take(message, "arguments", str)
        asked = Asked(name, arguments, (maybe(message, "role", str) or "")[:MAX_NAME_CHARS])
        objections = [text[:2000] for text in texts(message, "objections")[:10]]
        key, clearance = take(message, "episode", str), maybe(message, "clearance", dict)
        if episode := self._episodes.get(key):
            async with episode.lock:
                if self._episodes.get(key) is episode:
                    try:
                        return await self._kernel.gate.act(episode, asked, objections, clearance)
                    except Unclaimed as unclaimed:
                        return {"claim": unclaimed.claim}
        stopped = self._kernel.memory.switch.reason()
        refusal = Halted(stopped) if stopped else Refusal("its episode has not begun, or has ended")
        self._log.append("refusal", op="act", subject=name, reason=str(refusal))
        await self._log.commit()
        raise refusal

    async def _end(self, message: Json) -> Json:
        key = take(message, "episode", str)
        if (episode := self._episodes.get(key)) is None:
            return {"state": None}
        episode.ending = True
        async with episode.lock:
            try:
                ended = self._episodes.get(key) is not episode
                return {
                    "state": None
                    if ended or not episode.tool_state
                    else await episode.tool_state.final_state()
                }
            finally:
                self._forget(episode)
                if episode.workspace:
                    await episode.workspace.abandon()

    def _forget(self, episode: Episode) -> None:
        episode.abandon()
        if self._episodes.get(episode.id) is episode:
            del self._episodes[episode.id]
