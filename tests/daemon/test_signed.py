"""Packs, their signatures, and a daemon under --trust."""

import hashlib
import random
import shutil
import subprocess
import tracemalloc
import zlib
from datetime import timedelta

import pytest

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.manifest import write_manifest
from kanfif_edge.daemon.models import packs
from kanfif_edge.daemon.models.commands import Request, console
from kanfif_edge.daemon.models.offers import open_offer
from kanfif_edge.daemon.models.signing import read_private_key, read_public_keys
from kanfif_edge.daemon.models.store import ModelStore
from kanfif_edge.daemon.report import read_report
from kanfif_edge.errors import BundleError, InputError
from tests.commands import invoke
from tests.faults import shifted_bundle

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl, to make keys")


def openssl(folder, line):
    subprocess.run(["openssl", *line.split()], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def ground(cyclone_bundle, tmp_path_factory):
    """Keys, and models that are `newer` and `older` than the installed one, as folders and packs."""
    folder = tmp_path_factory.mktemp("ground")
    for name in ("ours", "theirs"):
        openssl(folder, f"genpkey -algorithm ed25519 -out {name}.pem")
        openssl(folder, f"pkey -in {name}.pem -pubout -out {name}.pub")
    for name, days in (("newer", 1), ("older", -1)):
        manifest = Bundle(shifted_bundle(cyclone_bundle, folder / name, days)).manifest
        dated = manifest.model_copy(update={"created": manifest.created + timedelta(days)})
        write_manifest(dated, folder / name / "manifest.json")
        result = invoke("pack", folder / name, "-o", folder / f"{name}.pack", "--key", folder / "ours.pem")
        assert result.returncode == 0, result.stderr
    return folder


def with_signature(source, path, key=None, edit=lambda message: message):
    """A pack with its statement edited, signed by `key` or as it was, and sealed as a forger would."""
    head, content = packs.check_pack(source), source.read_bytes()
    message = edit(head.message)
    forged = head._replace(message=message, signature=key(message) if key else head.signature)
    path.write_bytes(forged.to_bytes() + content[len(head.to_bytes()) :])
    return path


def test_a_pack_is_half_the_size_and_unpacks_to_the_same_model(ground, tmp_path):
    whole, path = Bundle(ground / "newer"), ground / "newer.pack"
    assert path.stat().st_size <= sum(each.stat().st_size for each in whole.path.iterdir()) / 2
    packs.unpack(path, packs.check_pack(path), tmp_path)
    small = Bundle(tmp_path)
    assert (small.model_hash, set(small.manifest.files)) == (
        whole.model_hash,
        {"model.cpu.onnx", "reference.npz"},
    )
    kept, known = (each.reference().outputs["wind_kt"] for each in (small, whole))
    assert (kept.min(), kept.max()) == (known.min(), known.max())


def test_a_pack_holds_the_om_of_the_chip_that_is_named(ground, tmp_path):
    bundle = Bundle(shutil.copytree(ground / "newer", tmp_path / "bundle"))
    arguments = ("pack", bundle.path, "-o", tmp_path / "pack", "--soc", "310")  # as npu-smi has it
    assert "is not built for Ascend310" in invoke(*arguments).stderr
    for chip in ("Ascend310", "Ascend310B1"):
        bundle.add_om(ground / "ours.pub", chip)  # any bytes will do, since nothing loads it
    assert invoke(*arguments).returncode == 0
    assert [graph.chip for graph in open_offer(tmp_path / "pack").manifest.graphs] == [None, "Ascend310"]


def test_openssl_verifies_the_signature(ground):
    content = (ground / "newer.pack").read_bytes()
    end = 21 + int.from_bytes(content[17:21], "big")
    (ground / "message").write_bytes(content[:end])
    (ground / "signature").write_bytes(content[end : end + 64])
    openssl(ground, "pkeyutl -verify -pubin -inkey ours.pub -rawin -in message -sigfile signature")


def test_any_flipped_bit_cut_or_addition_is_refused(ground, tmp_path):
    content, rng = (ground / "newer.pack").read_bytes(), random.Random(0)
    head = len(packs.check_pack(ground / "newer.pack").to_bytes())
    places = [
        *range(0, 24, 2),
        *rng.sample(range(head), 20),
        head - 40,
        head - 1,
        *rng.sample(range(len(content)), 9),
    ]
    flips = (content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :] for at in places)
    for bad in (*flips, content + b"\0", *(content[:at] for at in (0, 19, head - 1, head, -1))):
        (tmp_path / "bad").write_bytes(bad)
        with pytest.raises(BundleError, match=r"Send it again|is not a file that"):
            open_offer(tmp_path / "bad")


@pytest.mark.parametrize("size", [0, 1, 5, 2**20 - 1, 2**20 + 6])
def test_files_of_any_length_come_back(ground, tmp_path, size):
    content = b"".join(number.to_bytes(4, "little") for number in range(size // 4 + 1))[:size]
    path = _crafted(ground, tmp_path, "file", content, packs.squeeze(content))
    packs.unpack(path, packs.check_pack(path), tmp_path / "out")
    assert (tmp_path / "out" / "file").read_bytes() == content


def _crafted(ground, folder, name, stated, squeezed):
    manifest = open_offer(ground / "newer.pack").manifest
    manifest = manifest.model_copy(update={"files": {name: hashlib.sha256(stated).hexdigest()}})
    (folder / "crafted").write_bytes(packs.pack_bytes(manifest, {name: squeezed}, None))
    return folder / "crafted"


def test_unpacking_stays_within_its_folder_and_its_limits(ground, tmp_path):
    for name in ("../out", str(tmp_path / "out"), "..", "", "manifest.json"):
        with pytest.raises(BundleError, match="altered"):
            open_offer(_crafted(ground, tmp_path, name, b"x", packs.squeeze(b"x")))
    zeros = zlib.compress(bytes(30_000_000), 1)

    def stating(size):
        member = packs.Member(size=size, packed_size=len(zeros), stride=1)
        return _crafted(ground, tmp_path, "file", b"other", packs.Squeezed(member, zeros))

    with pytest.raises(BundleError, match="over the limit"):
        open_offer(stating(10**10))
    for size in (5, 30_000_001):
        path = stating(size)
        tracemalloc.start()
        with pytest.raises(BundleError, match="altered"):
            packs.unpack(path, packs.check_pack(path), tmp_path / "out")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10e6 and not list((tmp_path / "out").iterdir())


def test_a_pack_past_the_quota_is_refused_before_it_is_unpacked(start_daemon, ground, tmp_path):
    # Its hash is wrong, which only unpacking would show.
    path = _crafted(ground, tmp_path, "file", b"other", packs.squeeze(bytes(20_000_000)))
    daemon = start_daemon(ground / "newer", config={"storage.quota_mb": 40})
    result = invoke("update", path, "--state", daemon.state)
    assert (result.returncode, "over the quota of 40 MB" in result.stderr) == (1, True), result.stderr
    daemon.stop()
    daemon = start_daemon(path, config={"storage.quota_mb": 40}, wait=False)
    assert (daemon.process.wait(120), "over the quota of 40 MB" in daemon.log) == (2, True), daemon.log


def test_keys_are_read_as_users_keep_them_and_wrong_ones_are_explained(ground, tmp_path, monkeypatch):
    ours, theirs = ((ground / f"{name}.pub").read_bytes() for name in ("ours", "theirs"))
    (tmp_path / "two").write_bytes(
        b"\xef\xbb\xbf" + ours.replace(b"\n", b"\r\n") + b"# next year's\n" + theirs
    )
    assert read_public_keys(tmp_path / "two") == (
        *read_public_keys(ground / "ours.pub"),
        *read_public_keys(ground / "theirs.pub"),
    )
    openssl(ground, "genpkey -algorithm ed448 -out other.pem")
    openssl(ground, "pkey -in other.pem -pubout -out other.pub")
    openssl(ground, "pkey -in ours.pem -aes128 -passout pass:secret -out locked.pem")
    for read, name, message in (
        (read_public_keys, "ours.pem", "is a private key"),
        (read_public_keys, "other.pub", "not an Ed25519 public"),
        (read_private_key, "ours.pub", "is a public key"),
        (read_private_key, "other.pem", "not an Ed25519 private"),
        (read_private_key, "newer/manifest.json", "not an Ed25519 private"),
        (read_private_key, "locked.pem", "is encrypted"),
    ):
        with pytest.raises(InputError, match=message):
            read(ground / name)
    monkeypatch.setenv("KANFIF_EDGE_KEY_PASSWORD", "secret")
    assert read_private_key(ground / "locked.pem").sign(b"") == read_private_key(ground / "ours.pem").sign(
        b""
    )


def test_trust_takes_only_a_newer_signed_model_by_any_route(start_daemon, cyclone_bundle, ground, tmp_path):
    named, good = shutil.copytree(cyclone_bundle, tmp_path / "named"), ground / "newer.pack"
    trust = {"arguments": ["--trust", ground / "ours.pub"]}
    daemon = start_daemon(named, **trust)
    state, first = daemon.state, Bundle(named).model_hash
    refused = {
        ground / "newer": "is not signed",
        with_signature(good, tmp_path / "bare", lambda _: None): "is not signed",
        with_signature(
            good, tmp_path / "theirs", read_private_key(ground / "theirs.pem").sign
        ): "another key",
        with_signature(
            good, tmp_path / "later", None, lambda text: text.replace(b'"packed":"2', b'"packed":"3')
        ): "altered",
        ground / "older.pack": "is older than",
    }

    def assert_each_is_refused():
        for path, reason in refused.items():
            result = invoke("update", path, "--state", state, "--accept-change")
            assert (result.returncode, reason in result.stderr) == (2, True), result.stderr
            with console(state) as hold:  # past the command's own checks
                hold.store.stage(open_offer(path))
                assert reason in hold.send(Request("update", open_offer(path).model_id, "It"))
        assert len(ModelStore(state).stored()) == 1

    assert_each_is_refused()
    daemon.stop()
    assert_each_is_refused()

    shutil.rmtree(named)
    shutil.copytree(ground / "newer", named)
    for choice in state.glob("models/choice*"):
        choice.unlink()
    daemon = start_daemon(named, state, **trust)
    report = read_report(state)
    assert report.status.model_hash == first
    assert any(each.kind == "bundle" and "is not signed" in each.reason for each in report.problems)

    assert invoke("update", good, "--state", state).returncode == 0
    daemon.kill()
    start_daemon(named, state, **trust)
    assert read_report(state).status.model_hash == Bundle(ground / "newer").model_hash
    assert invoke("rollback", "--state", state).returncode == 0
    assert read_report(state).status.model_hash == first


def test_a_model_that_came_unsigned_stops_serving_once_trust_is_asked_for(start_daemon, ground, tmp_path):
    daemon = start_daemon(ground / "older.pack")
    daemon.stop()
    for path in (shifted_bundle(ground / "older", tmp_path / "between", 3), ground / "newer"):
        assert invoke("update", path, "--state", daemon.state).returncode == 0
    start_daemon(ground / "older.pack", daemon.state, arguments=["--trust", ground / "theirs.pub"])
    report = read_report(daemon.state)
    assert report.status.model_hash == Bundle(ground / "older").model_hash
    assert "revert" in [problem.kind for problem in report.problems]
