"""The pipeline, over a back end that doubles its input and can be held still."""

import itertools
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor, TimeoutError
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanfif_edge import DeviceError, InputError, Model
from kanfif_edge.runtime.devices import DEVICES
from kanfif_edge.runtime.queue import LocalQueue
from kanfif_edge.runtime.runner import Runner
from kanfif_edge.tasks.tensor.task import TensorTask

TASK = TensorTask({"x": (2,)}, {"y": (2,)})
DEPTH = 3
POISON = 13_000
PATIENCE = 60


class Doubler(Runner):
    device, runtime, static = "cpu", "test", True

    def __init__(self, batch):
        self.batch, self.calls = batch, 0
        self.entered, self.gate = threading.Event(), threading.Event()
        self.gate.set()

    def infer(self, feeds):
        assert len(feeds[0]) == self.batch
        self.calls += 1
        self.entered.set()
        assert self.gate.wait(PATIENCE)
        if (feeds[0] == POISON).any():
            raise DeviceError("poisoned")
        return [2 * feeds[0]]

    def close(self):
        pass


def open_model(runner, threads=1):
    bundle = SimpleNamespace(task=TASK, model_hash="", manifest=SimpleNamespace(synthetic=False))
    return Model(
        bundle, LocalQueue(runner, DEVICES["cpu"]._replace(batch=runner.batch), TASK, DEPTH), threads
    )


def entry(value, rows=1):
    return {"x": value + np.arange(2.0 * rows, dtype=np.float32).reshape(rows, 2) / 64}


def doubled(prediction, value, rows=1):
    return np.array_equal(prediction["y"], 2 * entry(value, rows)["x"]) and len(prediction.flags) == rows


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 12), st.booleans(), st.booleans()), max_size=20),
    st.integers(1, 5),
    st.integers(1, 3),
)
def test_entries_of_any_size_and_kind_come_back_in_order(plan, batch, threads):
    entries = []
    for index, (rows, is_read, is_bad) in enumerate(plan):
        inputs = entry(np.nan if is_bad else index, rows)
        entries.append(partial(dict, inputs) if is_read else inputs)
    with open_model(Doubler(batch), threads) as model:
        outcomes = list(model.map(entries, return_exceptions=True))
        assert model.queue.free.qsize() == DEPTH
    assert len(outcomes) == len(plan)
    for index, ((rows, _, is_bad), outcome) in enumerate(zip(plan, outcomes)):
        assert isinstance(outcome, InputError) if is_bad and rows else doubled(outcome, index, rows)


def test_single_samples_share_calls():
    runner = Doubler(4)
    with open_model(runner) as model:
        assert len(list(model.map(partial(entry, index) for index in range(10)))) == 10
    assert runner.calls == 3


def test_submit_waits_for_a_free_slot():
    runner = Doubler(1)
    runner.gate.clear()
    with open_model(runner) as model, ThreadPoolExecutor(1) as producer:
        futures = [model.submit(**entry(index)) for index in range(DEPTH)]
        one_too_many = producer.submit(model.submit, **entry(DEPTH))
        with pytest.raises(TimeoutError):
            one_too_many.result(0.1)
        runner.gate.set()
        futures.append(one_too_many.result(PATIENCE))
    assert all(doubled(future.result(0), index) for index, future in enumerate(futures))


def test_callers_may_reuse_their_arrays():
    runner, shared = Doubler(2), entry(0)

    def refilled(values):
        for value in values:
            shared["x"][:] = entry(value)["x"]
            yield shared

    with open_model(runner) as model:
        runner.gate.clear()
        futures = [model.submit(**inputs) for inputs in refilled(range(DEPTH))]
        runner.gate.set()
        assert all(doubled(future.result(PATIENCE), index) for index, future in enumerate(futures))
        assert all(doubled(each, index) for index, each in enumerate(list(model.map(refilled(range(9))))))


def test_a_future_holds_its_own_error_and_any_number_of_rows():
    with open_model(Doubler(2)) as model:
        futures = [
            model.submit(**inputs) for inputs in (entry(np.nan), entry(POISON), entry(1, 25), entry(2, 0))
        ]
    assert isinstance(futures[0].exception(), InputError)
    assert isinstance(futures[1].exception(), DeviceError)
    assert doubled(futures[2].result(), 1, 25)
    assert doubled(futures[3].result(), 2, 0)


def test_map_is_lazy_and_can_be_abandoned():
    counter = itertools.count()
    with open_model(Doubler(1)) as model:
        results = model.map(partial(entry, index) for index in counter)
        assert doubled(next(results), 0)
        assert next(counter) <= DEPTH + 2
        # The queue is full of that iterator's work, and the model must still answer.
        assert doubled(model.submit(**entry(7)).result(PATIENCE), 7)


def test_reading_overlaps_inference_and_writing():
    runner, second_read, third_read = Doubler(1), threading.Event(), threading.Event()
    runner.gate.clear()

    def read_during_inference():
        assert runner.entered.wait(PATIENCE)
        runner.gate.set()
        assert second_read.wait(PATIENCE)
        return entry(1)

    def read_during_writing():
        third_read.set()
        return entry(2)

    with open_model(runner) as model:
        results = model.map([partial(entry, 0), read_during_inference, read_during_writing])
        assert doubled(next(results), 0)
        second_read.set()
        assert third_read.wait(PATIENCE)
        assert [doubled(each, index) for index, each in enumerate(results, 1)] == [True, True]


def test_errors_come_in_their_turn_after_the_results_before_them():
    def source():
        yield from (entry(0), entry(1))
        raise OSError("the source failed")

    def unreadable():
        raise OSError("the reader failed")

    with open_model(Doubler(1)) as model:
        for entries, error, words in [
            (source(), OSError, "the source failed"),
            ([entry(0), entry(1), unreadable], OSError, "the reader failed"),
            ([entry(0), entry(1), entry(POISON), entry(3)], DeviceError, "Entry 2: poisoned"),
            ([entry(0), entry(1), np.zeros((1, 2))], InputError, "Entry 2: .* dict"),
        ]:
            results = model.map(entries)
            assert doubled(next(results), 0)
            assert doubled(next(results), 1)
            with pytest.raises(error, match=words):
                next(results)


def test_a_callback_may_use_the_model_while_its_queue_is_full():
    runner, answers, finished = Doubler(1), [], threading.Event()

    def ask_again(_):
        futures = [model.submit(**entry(index)) for index in range(2 * DEPTH)]
        answers.extend([model.predict(**entry(0, 3)), *(future.result(PATIENCE) for future in futures)])
        model.close()
        finished.set()

    model = open_model(runner)
    runner.gate.clear()
    first, *_ = [model.submit(**entry(index)) for index in range(DEPTH)]
    first.add_done_callback(ask_again)
    runner.gate.set()
    assert finished.wait(PATIENCE)
    assert doubled(answers[0], 0, 3)
    assert [doubled(each, index) for index, each in enumerate(answers[1:])] == [True] * 2 * DEPTH


def test_closing_waits_for_callbacks_and_outlasts_one_that_fails():
    runner, seen = Doubler(1), []
    with open_model(runner) as model:
        runner.gate.clear()
        future = model.submit(**entry(1))
        future.add_done_callback(lambda _: 1 / 0)
        future.add_done_callback(seen.append)
        runner.gate.set()
    assert seen == [future]


def _use_every_route(model):
    assert doubled(model.submit(**entry(1)).result(PATIENCE), 1)
    assert doubled(model.predict(**entry(2, 9)), 2, 9)
    assert all(doubled(each, 3) for each in model.map([partial(entry, 3)] * 9))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_a_model_whose_threads_and_slots_are_the_parents():
    with open_model(Doubler(1), threads=2) as model:
        _use_every_route(model)
        for _ in range(DEPTH):
            model.queue.free.get()
        child = multiprocessing.get_context("fork").Process(target=_use_every_route, args=(model,))
        child.start()
        child.join(PATIENCE)
        child.kill()
    assert child.exitcode == 0
