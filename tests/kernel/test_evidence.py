import asyncio
import json
import os
import shutil
import subprocess
from base64 import b64decode
from hashlib import sha256
from pathlib import Path

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st
from support.guarding import AGENT, Shop

from coadapt.core.errors import BadInput, KernelLost, RunFailed
from coadapt.guard.evidence import prove_consistency, prove_inclusion, verify_log
from coadapt_kernel import merkle
from coadapt_kernel.log import canonical
from coadapt_kernel.notes import Checkpoint, PrivateKey


def root_by_definition(entries):
    """RFC 6962, section 2.1, as written."""
    if len(entries) <= 1:
        return sha256(b"\0" + entries[0] if entries else b"").digest()
    split = max(power for power in (2**n for n in range(10)) if power < len(entries))
    return sha256(b"\1" + root_by_definition(entries[:split]) + root_by_definition(entries[split:])).digest()


def test_roots_and_proofs_of_every_small_tree_match_the_definition():
    entries, tree = [bytes([number]) for number in range(20)], merkle.Tree()
    leaves = [*map(merkle.leaf_hash, entries)]
    roots = [root_by_definition(entries[:size]) for size in range(21)]
    for size, leaf in enumerate(leaves, 1):
        tree.add(leaf)
        assert tree.root() == roots[size]
        for at in range(size):
            proof = merkle.hash_spans(leaves, merkle.inclusion_spans(at, size))
            assert merkle.includes(roots[size], size, at, leaves[at], proof)
            assert not merkle.includes(roots[size], size, at, leaves[at - 1], proof)
            proof = merkle.hash_spans(leaves, merkle.consistency_spans(at + 1, size))
            assert merkle.extends((at + 1, roots[at + 1]), (size, roots[size]), proof)
            assert not merkle.extends((at + 1, roots[at]), (size, roots[size]), proof)


@pytest.mark.parametrize("kind", ["inclusion", "consistency"])
def test_the_published_vectors_pass(shared_data, kind):
    cases = [json.loads(line) for line in (shared_data / "merkle" / f"{kind}.jsonl").read_text().splitlines()]
    for case in cases:
        proof = [b64decode(step or "") for step in case["proof"] or ()]
        hashes = {key: b64decode(case.get(key) or "") for key in ("root", "leafHash", "root1", "root2")}
        if kind == "inclusion":
            holds = merkle.includes(
                hashes["root"], case["treeSize"], case["leafIdx"], hashes["leafHash"], proof
            )
        else:
            holds = merkle.extends((case["size1"], hashes["root1"]), (case["size2"], hashes["root2"]), proof)
        assert holds != case["wantErr"], case
    assert len(cases) > 50


fields = st.none() | st.booleans() | st.integers(0, 2**53 - 1) | st.text() | st.lists(st.text())


@given(st.dictionaries(st.text("abz_", min_size=1), fields))
def test_entries_are_written_as_rfc_8785_has_them(entry):
    assert canonical(entry) == rfc8785.dumps(entry)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    async def run():
        async with shop.episode() as act:
            await act("send", to="zoë")
            (shop.root / "early").write_text(await act.kernel.checkpoint())
            for amount in (5, 500, 7):
                await act("refund", order_id=1, amount=amount)

    shop = Shop(tmp_path_factory.mktemp("finished"))
    asyncio.run(run())
    shutil.copy(shop.folder.checkpoint, shop.root / "late")
    return shop.root


@pytest.fixture
def shop(finished, tmp_path):
    return Shop(shutil.copytree(finished, tmp_path / "shop"))


def rewrite(shop, change):
    shop.folder.log.write_bytes(b"".join(change(shop.folder.log.read_bytes().splitlines(keepends=True))))


def renumbered(lines):
    return [canonical(json.loads(line) | {"index": index}) + b"\n" for index, line in enumerate(lines)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: [line.replace(b'"deny"', b'"run"') for line in lines], "was edited"),
        (lambda lines: lines[:4] + lines[5:], "removed"),
        (lambda lines: [*lines[:4], lines[5], lines[4], *lines[6:]], "reordered"),
        (lambda lines: renumbered([*lines[:4], lines[5], lines[4], *lines[6:]]), "was edited"),
        (lambda lines: lines[:-1], "tail was cut"),
        (lambda lines: [], "tail was cut"),
        (lambda lines: renumbered(lines[1:]), "did not certify"),
        (lambda lines: renumbered([*lines, lines[4]]), "nothing vouches"),
        (lambda lines: [*lines[:3], b"\xff\n", *lines[4:]], "Line 4"),
    ],
    ids=["edit", "removal", "swap", "renumbered swap", "cut", "emptied", "beheaded", "addition", "garbage"],
)
def test_verification_detects_tampering(shop, change, message):
    assert shop.verify().signed == len(shop.entries())
    rewrite(shop, change)
    with pytest.raises(RunFailed, match=message):
        shop.verify()


def test_a_cut_that_comes_with_an_older_checkpoint_fails_against_a_saved_one(shop):
    shutil.copy(shop.root / "early", shop.folder.checkpoint)
    rewrite(shop, lambda lines: lines[: Checkpoint.parse((shop.root / "early").read_text()).size])
    shop.verify()
    with pytest.raises(RunFailed, match="tail was cut"):
        shop.verify(shop.root / "late")
    with pytest.raises(RunFailed, match="does not extend"):
        prove_consistency(shop.folder, shop.root / "late")


def test_a_log_made_anew_with_other_keys_fails_against_the_pinned_key(shop):
    pinned = shop.verify().operator
    shutil.rmtree(shop.root / ".coadapt")
    shop.operator.set_up()
    assert verify_log(shop.folder, str(shop.folder.operator)).pinned
    with pytest.raises(RunFailed, match="another operator"):
        verify_log(shop.folder, pinned)
    with pytest.raises(BadInput, match="damaged"):
        verify_log(shop.folder, pinned[:-4] + "AAAA")


async def test_a_kernel_does_not_start_on_a_log_that_was_edited(shop):
    rewrite(shop, lambda lines: [line.replace(b'"deny"', b'"run"') for line in lines])
    with pytest.raises(KernelLost, match="does not verify"):
        async with shop.start():
            pass


async def test_after_a_rotation_old_checkpoints_hold_and_the_old_key_signs_nothing_new(shop):
    before = shop.verify()
    old = PrivateKey.load(*shop.folder.path.glob("private/*.key"))
    new = shop.operator.rotate()
    async with shop.start() as kernel:
        await kernel.promote(AGENT.id, None, {"run": "r", "start": True})
    after = verify_log(shop.folder, before.operator, [shop.root / "early", shop.root / "late"])
    assert after.kernel == str(new) != before.kernel

    shop.folder.checkpoint.write_text(Checkpoint.parse(shop.folder.checkpoint.read_text()).note(old))
    with pytest.raises(RunFailed, match="not signed by the kernel's key"):
        shop.verify()


@pytest.mark.skipif(not shutil.which("go"), reason="needs Go, whose sumdb packages are the outside verifier")
def test_gos_own_verifier_accepts_a_real_log_and_its_proofs(shop, tmp_path):
    # Go carries these packages for its own use, so nothing has to be fetched.
    vendored = Path(subprocess.check_output(["go", "env", "GOROOT"], text=True).strip(), "src/cmd/vendor")
    for package in ("golang.org/x/mod/sumdb", "golang.org/x/crypto"):
        if (vendored / package).is_dir():
            shutil.copytree(vendored / package, tmp_path / "src" / package)
    env = os.environ | {"GO111MODULE": "off", "GOPATH": str(tmp_path), "CGO_ENABLED": "0", "GOFLAGS": ""}
    source = Path(__file__).with_name("outside") / "main.go"
    subprocess.run(
        ["go", "build", "-gcflags=all=-N -l", "-o", tmp_path / "outside", source], env=env, check=True
    )
    (tmp_path / "in").write_text(json.dumps(prove_inclusion(shop.folder, 4)))
    (tmp_path / "on").write_text(json.dumps(prove_consistency(shop.folder, shop.root / "early")))
    command = [
        tmp_path / "outside",
        shop.folder.log,
        shop.verify().kernel,
        shop.folder.checkpoint,
        "in",
        "on",
    ]

    def verdict():
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    assert verdict() == f"accepted {len(shop.entries())}\n"
    rewrite(shop, lambda lines: [line.replace(b'"deny"', b'"run"') for line in lines])
    assert verdict().startswith("rejected")
