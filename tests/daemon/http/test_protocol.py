"""The request parser, against `json`, NumPy and tritonclient's encoder."""

import asyncio
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from tritonclient.http import InferenceServerClient, InferInput, InferResult

from kanfif_edge.daemon.http.protocol import InferRequest, RequestParser, format_answer
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.tensor.task import TensorTask

quick = settings(derandomize=True, deadline=None, max_examples=80, database=None)
tensors = arrays(np.float32, array_shapes(max_dims=4, max_side=3))
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["data", "name", "a"]), inner)
    ),
    max_leaves=5,
)


async def unlimited(size):
    pass


def parsing(text, binary=b"", shapes=None):
    task = TensorTask(shapes or {"x": (2,)}, {"output": ()})
    return RequestParser(task, max_batch=10**7).parse(
        bytearray(text), np.frombuffer(binary, np.uint8), unlimited
    )


def parse(*arguments, **options):
    return asyncio.run(parsing(*arguments, **options))


def with_data(data, samples=2):
    return b'{"inputs": [{"name": "x", "datatype": "FP32", "shape": [%d, 2], "data": %b}]}' % (samples, data)


@quick
@given(st.lists(st.tuples(tensors, st.booleans()), min_size=1, max_size=3), st.text(min_size=1))
def test_tritonclients_requests_are_read_exactly(sent, identity):
    inputs = [
        InferInput(f"t{index}", array.shape, "FP32").set_data_from_numpy(array, in_binary)
        for index, (array, in_binary) in enumerate(sent)
    ]
    body, length = InferenceServerClient.generate_request_body(inputs, request_id=identity)
    shapes = {each.name(): each.shape()[1:] for each in reversed(inputs)}
    request = parse(body[:length], body[length or len(body) :], shapes)
    assert request.id == identity and request.outputs == {"output": True}
    for index, (array, _) in enumerate(sent):
        np.testing.assert_array_equal(request.inputs[f"t{index}"], array, strict=True)


@quick
@given(tensors, st.integers(0, 3), st.sampled_from([None, 1, "\t"]), st.booleans(), json_values)
def test_any_layout_of_the_json_gives_the_same_tensor(array, depth, indent, sort_keys, extra):
    data = array.reshape(*array.shape[: min(depth, array.ndim - 1)], -1).tolist()
    tensor = {"name": "x", "datatype": "FP32", "shape": array.shape, "data": data}
    content = {"id": '"data": [1, \\"', "parameters": {"note": json.dumps(extra)}, "inputs": [tensor]}
    text = json.dumps(content, indent=indent, sort_keys=sort_keys).encode()
    request = parse(text, shapes={"x": array.shape[1:]})
    np.testing.assert_array_equal(request.inputs["x"], array, strict=True)
    assert request.id == content["id"]


@quick
@given(
    st.sampled_from(["name", "datatype", "shape", "data", "parameters", "inputs", "outputs", "id"]),
    json_values,
)
def test_any_value_in_any_member_is_read_or_refused(key, value):
    content = json.loads(with_data(b"[1, 2, 3, 4]"))
    (content if key in ("inputs", "outputs", "id") else content["inputs"][0])[key] = value
    try:
        request = parse(json.dumps(content).encode())
    except InputError:
        return
    assert request.inputs["x"].ravel().tolist() == np.ravel(content["inputs"][0]["data"]).tolist()


@settings(quick, max_examples=300)
@given(st.integers(0, 95), st.integers(0, 3), st.text('[]{}",:\\ -.e01', max_size=3))
def test_damaged_json_is_refused_or_read_as_json_reads_it(place, cut, insertion):
    text = with_data(b"[[1.5, -2], [3e1, 4]]")
    text = text[:place] + insertion.encode() + text[place + cut :]
    try:
        request = parse(text)
    except InputError:
        return
    expected = np.array(json.loads(text)["inputs"][0]["data"], np.float32)
    np.testing.assert_array_equal(request.inputs["x"].ravel(), expected.ravel())


@pytest.mark.parametrize(
    "data",
    b"[1,2,3] [1,2,3,4,5] [1,2,3,true] [1,2,3,null] [[1,2,3],[4]] [[1],[2],[3],[4]] [1,2,3,4,] [[1,2],3[,4]] "
    b'[1,2,3,04] [1,2,3,"4"] ["1",2,3,4] [] 0 [0] {}'.split(),
)
def test_wrong_data_is_refused(data):
    with pytest.raises(InputError):
        parse(with_data(data))


@pytest.mark.parametrize(
    "size, sent, reason", [(8, 7, "add up to 8"), (8, 9, "add up to 8"), (4, 4, "takes 8 bytes")]
)
def test_binary_sizes_must_agree(size, sent, reason):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2], "parameters": {"binary_data_size": size}}
    with pytest.raises(InputError, match=reason):
        parse(json.dumps({"inputs": [tensor]}).encode(), bytes(sent))


def test_repeated_json_is_still_checked_against_each_bodys_own_bytes():
    parser = RequestParser(TensorTask({"x": ()}, {"output": ()}), max_batch=1)
    tensor = {"name": "x", "datatype": "FP32", "shape": [1], "parameters": {"binary_data_size": 4}}

    def ask(*values):
        text = bytearray(json.dumps({"inputs": [tensor]}).encode())
        return (
            asyncio.run(parser.parse(text, np.float32(values).view(np.uint8), unlimited)).inputs["x"].tolist()
        )

    assert [ask(1), ask(2)] == [[1], [2]]
    with pytest.raises(InputError, match="8 bytes follow"):
        ask(1, 2)


def test_json_as_editors_save_it_is_read():
    text = b"\xef\xbb\xbf" + with_data(b"[1,\r\n2,3,4]").replace(b'"data"', b'"d\\u0061ta"') + b"\r\n"
    assert parse(text).inputs["x"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "text", [b"[" * 60_000, b'{"a": [%b0]}' % (b"0," * 10**6), b'"data"' * 10**6], ids=len
)
def test_deep_or_long_json_is_refused(text):
    with pytest.raises(InputError):
        parse(text)


def test_long_arrays_take_little_memory_and_let_others_run():
    array = np.random.default_rng(0).integers(0, 99, (100_000, 2))
    coroutine = parsing(with_data(json.dumps(array.tolist()).encode(), len(array)))
    pauses = 0
    tracemalloc.start()
    with pytest.raises(StopIteration) as finished:
        while True:
            coroutine.send(None)
            pauses += 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(finished.value.value.inputs["x"], array)
    assert pauses > 10 and peak < 4_000_000  # json.loads takes 9 MB


@quick
@given(st.lists(st.tuples(tensors, st.booleans()), min_size=1, max_size=3))
def test_tritonclient_reads_any_answer(sent):
    outputs = {f"t{index}": array for index, (array, _) in enumerate(sent)}
    wanted = {name: in_binary for name, (_, in_binary) in zip(outputs, sent)}
    body, length = format_answer(InferRequest(None, {}, wanted), outputs, {})
    json.loads(body[:length], parse_constant=pytest.fail)
    result = InferResult.from_response_body(body, header_length=length)
    for name, array in outputs.items():
        expected = array if wanted[name] else np.where(np.isfinite(array), array, np.nan)
        np.testing.assert_array_equal(result.as_numpy(name), expected, strict=True)


def test_integer_tensors_are_declared_taken_and_given_as_integers(stage):
    service = stage(TensorTask({"x": (2,)}, {"output": (2,)}, integers={"x": None, "output": None}))
    described = service.ask("/v2/models/kan").content
    assert [described[side][0]["datatype"] for side in ("inputs", "outputs")] == ["INT64", "INT64"]

    def ask(datatype, binary=b"", **members):
        head = json.dumps({"inputs": [{"name": "x", "shape": [1, 2], "datatype": datatype, **members}]})
        headers = {"Inference-Header-Content-Length": len(head)}
        return service.ask(body=head.encode() + binary, headers=headers)

    replies = [ask("INT64", data=[3, -4])]
    for datatype, dtype in (("INT64", "<i8"), ("INT32", "<i4")):
        binary = np.array([3, -4], dtype).tobytes()
        replies.append(ask(datatype, binary, parameters={"binary_data_size": len(binary)}))
    for reply in replies:
        assert reply.content["outputs"] == [
            {"name": "output", "datatype": "INT64", "shape": [1, 2], "data": [6, -8]}
        ]
    assert [ask("INT64", data=[wrong, 1]).status for wrong in (0.5, 2**24 + 1)] == [400, 400]
