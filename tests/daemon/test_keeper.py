"""The healing state machine, over a store whose workers are only records, and a clock that tests move."""

from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from kanfif_edge.ascend import discovery
from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.models import keeper as keeper_module
from kanfif_edge.daemon.models.choice import Choice
from kanfif_edge.daemon.models.keeper import Keeper, State
from kanfif_edge.daemon.models.store import Loaded, ModelStore
from kanfif_edge.daemon.models.suspects import Suspects
from kanfif_edge.daemon.status import Health, UnavailableError
from kanfif_edge.errors import DeviceError
from kanfif_edge.runtime.devices import devices_for
from kanfif_edge.runtime.known_answers import WrongAnswers


class Rig:
    """`broken` holds the devices and models that cannot start."""

    def __init__(self, device, monkeypatch, first="old"):
        self.now, self.broken, self.workers, self.health = 0.0, set(), [], Health()
        monkeypatch.setattr(keeper_module, "monotonic", lambda: self.now)
        monkeypatch.setattr(discovery, "may_have_npu", lambda: True)
        self.store, self.suspects = mock.create_autospec(ModelStore)(None), mock.Mock(Suspects)
        self.store.load.side_effect, self.store.folder = self._load, Path("models")
        self.store.damage.return_value, self.store.repair.return_value = None, 0
        self.store.describe.return_value = None
        config = Config(device=device, healing={"max_restarts": 1})
        choice = Choice(active=first, named=first, named_path="bundle")
        self.keeper = Keeper(config, self.store, choice, self.suspects, self.health)
        self.keeper.start()

    def _load(self, model_id, name, config, keys):
        manifest, is_built = SimpleNamespace(synthetic=False, model_hash=model_id), model_id != "unbuilt"
        bundle = SimpleNamespace(manifest=manifest, built_socs=["Ascend310"] * is_built)
        for device in devices_for(name):
            if not {device.name, model_id} & self.broken and (is_built or not device.is_chip):
                self.workers.append(
                    SimpleNamespace(model_hash=model_id, device=device.name, bundle=bundle, close=mock.Mock())
                )
                return Loaded(model_id, self.workers[-1])
        raise DeviceError("It is broken.")

    def fail(self, error=DeviceError):
        assert self.keeper.fail(self.keeper.loaded, error("It failed."))
        return self.seen()

    def switch(self, model_id):
        self.keeper.change(lambda choice: choice.switched_to(model_id))

    def after(self, seconds):
        self.now += seconds
        self.keeper.tend()
        return self.seen()

    def seen(self):
        """The state, model and device. Only the worker in service may be open."""
        loaded = self.keeper.loaded
        assert [each for each in self.workers if not each.close.called] == ([loaded.model] if loaded else [])
        return self.keeper.state, self.keeper.choice.active, self.keeper.device


@pytest.fixture
def rig(request, monkeypatch):
    return Rig(getattr(request, "param", "auto"), monkeypatch)


def test_auto_leaves_an_npu_that_keeps_failing_and_returns_when_it_works(rig):
    assert rig.fail() == (State.SERVING, "old", "npu")
    assert rig.fail() == (State.FALLBACK, "old", "cpu")
    assert rig.fail() == rig.after(599) == (State.FALLBACK, "old", "cpu")
    rig.broken = {"npu"}
    assert rig.after(2) == (State.FALLBACK, "old", "cpu")
    assert [problem.kind for problem in rig.health.problems] == ["npu"]
    rig.broken = set()
    assert rig.after(599) == (State.FALLBACK, "old", "cpu")
    assert rig.after(2) == (State.SERVING, "old", "npu")
    assert (rig.health.problems, rig.health.counters["npu_fallbacks"]) == ([], 1)


def test_a_model_with_no_om_says_so_and_the_npu_is_tried_as_soon_as_one_comes(monkeypatch):
    rig = Rig("auto", monkeypatch, "unbuilt")
    for seconds in (1, 600):
        assert rig.after(seconds) == (State.FALLBACK, "unbuilt", "cpu")
        assert "has no .om. Run `kanfif-edge build`" in str(*rig.health.problems)
    rig.switch("built")
    assert (rig.after(1), rig.health.problems) == ((State.SERVING, "built", "npu"), [])


def test_faults_are_forgiven_after_an_hour(rig):
    for _ in range(3):
        assert rig.fail() == rig.after(3601) == (State.SERVING, "old", "npu")


@pytest.mark.parametrize("rig", ["npu:1"], indirect=True)
def test_a_named_device_stays_down_and_is_tried_ever_more_rarely(rig):
    rig.broken, tries = {"npu:1"}, []
    assert rig.fail() == (State.DOWN, "old", "npu:1")
    with pytest.raises(UnavailableError, match="broken"):
        rig.keeper.run(lambda loaded: None)
    for second in range(1, 100):
        before = rig.store.load.call_count
        rig.after(1)
        tries += [second] * (rig.store.load.call_count - before)
    assert tries == [1, 3, 7, 15, 31, 61, 91]
    rig.broken = set()
    assert (rig.after(30), rig.health.problems) == ((State.SERVING, "old", "npu:1"), [])


@pytest.mark.parametrize("rig", ["cpu"], indirect=True)
@pytest.mark.parametrize(("seconds", "survivor"), [(599, "old"), (600, "new")])
def test_a_model_is_reverted_only_during_its_trial(rig, seconds, survivor):
    rig.switch("new")
    rig.after(seconds)
    rig.keeper.check_passed(rig.keeper.loaded, 7)
    rig.suspects.check_passed.assert_called_once_with(7)
    assert rig.fail() == (State.SERVING, "new", "cpu")
    assert rig.fail() == (State.SERVING, survivor, "cpu")


def test_a_switch_that_cannot_be_proved_or_recorded_changes_nothing(rig):
    rig.broken, rig.store.write_choice.side_effect = {"new"}, OSError
    for model_id, error in (("new", DeviceError), ("newer", OSError)):
        with pytest.raises(error):
            rig.switch(model_id)
        assert rig.seen() == (State.SERVING, "old", "npu")


def test_only_wrong_answers_and_damage_make_results_suspect(rig):
    rig.fail()
    assert not rig.suspects.check_failed.called
    rig.fail(WrongAnswers)
    rig.store.damage.return_value, damaged = "A file is damaged.", rig.keeper.loaded
    assert not rig.keeper.check_files(damaged)
    assert (rig.suspects.check_failed.call_count, damaged.model.close.called) == (2, True)


def test_a_worker_that_has_left_service_neither_fails_again_nor_records(rig):
    gone = rig.keeper.loaded
    rig.fail()
    assert not rig.keeper.fail(gone, DeviceError("Late news."))
    with pytest.raises(DeviceError, match="replaced"), rig.keeper.while_in_service(gone):
        pass
    rig.keeper.close()
    assert rig.after(1000)[0] is State.STOPPED
