"""Each limit, at its last allowed value and just past it."""

import re

import onnx
import onnx_ir as ir
import pytest

from kanfif_edge.ascend.chips import all_chips, find_chip, operator_table
from kanfif_edge.compiler.lint import lint
from kanfif_edge.compiler.quantities import QUANTITIES
from kanfif_edge.errors import InputError
from kanfif_edge.files.shipped import CHIPS
from tests.compiler.graphs import save_graph


@pytest.fixture
def findings(tmp_path):
    def of(inputs, body, soc="Ascend310B1", **options):
        path = save_graph(tmp_path / "graph.onnx", f"({inputs}) => () {{ {body} }}", **options)
        return lint(ir.from_proto(onnx.shape_inference.infer_shapes(onnx.load(path))), find_chip(soc))

    return of


IMAGE = "float[1,1,300,300] x"
FILTERED = f"{IMAGE}, float[1,1,1,1] w"
LSTM = "float[3,1,2] x, float[1,8,2] w, float[1,8,2] r"


def ints(name, values):
    return f"{name} = Constant<value = int64[{values.count(',') + 1}] {{{values}}}>() "


# The inputs and the body, with @ for the value; the last value allowed; one that is not; what is said of it.
LIMITS = [
    (IMAGE, "y = AveragePool<kernel_shape=[@]>(x)", "15,17", "16,16", "ai_cpu", "256, over the limit of 255"),
    (IMAGE, "y = MaxPool<kernel_shape=[@]>(x)", "1,255", "2,128", "ai_cpu", "area is 256"),
    (IMAGE, "y = MaxPool<kernel_shape=[2,2], strides=[1,@]>(x)", 63, 64, "ai_cpu", "stride is 64"),
    (IMAGE, "y = AveragePool<kernel_shape=[2,2], strides=[@,1]>(x)", 63, 64, "ai_cpu", "stride is 64"),
    (IMAGE, "y = MaxPool<kernel_shape=[2,2], dilations=[1,@]>(x)", 1, 2, "rejected", "dilation is 2"),
    (IMAGE, "y@ = MaxPool<kernel_shape=[2,2]>(x)", "", ", where", "rejected", "output count is 2"),
    (IMAGE, "y = MaxPool<kernel_shape=[2,2], storage_order=@>(x)", 0, 1, "rejected", "storage order"),
    (IMAGE, "y = AveragePool<kernel_shape=[3,2], pads=[2,0,0,@]>(x)", 1, 2, "doubtful", "beyond the kernel"),
    (
        IMAGE,
        "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=@>(x)",
        *(0, 1, "doubtful", "counted padding"),
    ),
    (FILTERED, "y = Conv<strides=[@,1]>(x, w)", 63, 64, "rejected", "64, over the limit of 63"),
    (FILTERED, "y = Conv<pads=[0,0,@,0]>(x, w)", 255, 256, "rejected", "padding is 256"),
    (FILTERED, "y = Conv<dilations=[@,1]>(x, w)", 255, 256, "rejected", "dilation is 256"),
    (FILTERED, "y = ConvTranspose<dilations=[@,1]>(x, w)", 1, 2, "doubtful", "dilation is 2"),
    (f"{IMAGE}, float[1,1,@,1] w", "y = Conv(x, w)", 255, 256, "rejected", "side is 256"),
    ("float[1,1,@] x, float[1,1,1] w", "y = Conv(x, w)", 4096, 4097, "rejected", "width is 4097"),
    ("float[1,1,@,3] x, float[1,1,3,3] w", "y = Conv(x, w)", 3, 4, "doubtful", "one-column output is 2"),
    ("float[@2,2] x", "y = MatMul(x, x)", "1," * 4, "1," * 5, "rejected", "rank is 7"),
    ("float[@2] x", "y = Relu(x)", "1," * 7, "1," * 8, "rejected", "rank 9, over the limit of 8"),
    ("float[4] x", ints("i", "@") + "y = Gather(x, i)", 3, -1, "doubtful", "negative index"),
    ("float[4] x, int64[1] n", ints("c", "1") + "y = Slice(x, c, @)", "c", "n", "ai_cpu", "computed"),
    ("float[1] x, int64[1] n", "s = Shape(x) y = Expand(x, @)", "s", "n", "rejected", "computed"),
    (
        "float[4,4] x",
        ints("b", "0") + ints("e", "4") + ints("a", "@") + ints("s", "2") + "y = Slice(x, b, e, a, s)",
        *(0, 1, "doubtful", "step is 2"),
    ),
    ("float[4] x", "y, z = Split<split=[@]>(x)", "3,1", "4,0", "rejected", "empty output"),
    ("float[4] x, @[1] e", "y = Pow(x, e)", "float", "int32", "rejected", "type count is 2"),
    (LSTM, "y = LSTM<hidden_size=2@>(x, w, r)", "", ", clip=1.0", "doubtful", "ignored attribute"),
    (
        LSTM,
        'y = LSTM<hidden_size=2, activations=["Sigmoid", "Tanh", "@"]>(x, w, r)',
        *("Tanh", "Relu", "doubtful", "ignored attribute"),
    ),
    (
        "float[4] x",
        ints("p", "1,1") + "v = Constant<value = float {@}>() y = Pad(x, p, v)",
        *(0, -0.5, "doubtful", "fill magnitude is 0.5"),
    ),
    ("@[1,1,2,2] x, @[1] p", "y = BatchNormalization(x, p, p, p, p)", "float", "float16", "doubtful", "is 4"),
    (f"{IMAGE}, float[4] s", 'y = Resize<mode="@">(x, s, s)', "nearest", "cubic", "ai_cpu", "degree is 3"),
    ("@[4] x", "y = Add(x, x)", "float", "double", "ai_cpu", "x is DOUBLE"),
    ("@[4] x", "y = Abs(x)", "int32", "int64", "ai_cpu", "INT64"),
]


@pytest.mark.parametrize(("inputs", "body", "allowed", "excessive", "verdict", "words"), LIMITS)
def test_a_limit_holds_exactly(findings, inputs, body, allowed, excessive, verdict, words):
    def at(value):
        return findings(inputs.replace("@", str(value)), body.replace("@", str(value)))

    assert at(allowed) == []
    (finding,) = at(excessive)
    assert (finding.verdict, finding.node) == (verdict, "y")
    assert words in str(finding) and finding.remedy in str(finding)


@pytest.mark.parametrize("body", ["y = GatherElements(x, i)", "y = Sub(i, i)", "y = Less(i, i)"])
def test_the_310b_has_kernels_that_the_310_lacks(findings, body):
    inputs = "float[4] x, int64[4] i"
    assert [finding.verdict for finding in findings(inputs, body, "Ascend310")] == ["ai_cpu"]
    assert findings(inputs, body, "Ascend310B4") == []


def test_shape_arithmetic_is_folded_and_so_needs_no_kernel(findings):
    body = "s = Shape(x) d = Sub(s, s) y = Slice(x, d, s)"
    assert findings("float[4] x", body, "Ascend310") == []
    assert {each.node for each in findings("float[N] x", body, "Ascend310")} == {"x", "d", "y"}


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [("y = GreaterOrEqual(x, x)", 12, 11), ("y = LayerNormalization(x, x)", 17, 16), ("y = Relu(x)", 18, 19)],
)
def test_a_parser_takes_only_its_opsets(findings, body, good, bad):
    assert findings("float[4] x", body, opset=good) == []
    (finding,) = findings("float[4] x", body, opset=bad)
    assert finding.verdict == "rejected" and f"opset is {bad}" in finding.reason


def test_operators_without_a_parser_and_a_second_import_are_rejected(findings):
    found = findings("float[1,4,1] x", "y = DFT(x) z = mine.Relu(x)", opset=17, imports=', "mine": 1')
    assert [(each.node, each.verdict) for each in found] == [(n, "rejected") for n in ("the model", "y", "z")]
    assert "E16005" in found[0].reason and "E19010" in found[1].reason and "mine" in found[2].reason


RESIZE = 's = Constant<value = float[4] {1,1,2,2}>() y = Resize<mode="@"%s>(x, , s)'
PICKED = "n = NonZero(c) k = Squeeze<axes=[0]>(n) g = Gather<axis=%d>(x, k) "
TOP = ints("k", "2") + "v, i = TopK(x, k) j = Transpose(i) c = Cast<to=7>(j) "


@pytest.mark.parametrize(
    ("inputs", "body", "good", "bad", "verdict"),
    [
        (IMAGE, ints("p", "@") + "y = Pad(x, p)", "0,0,1,1,0,0,1,1", "0,0,0,0,0,3,0,0", "doubtful"),
        (IMAGE, ints("p", "@") + "y = Pad(x, p)", "1,0,0,0,0,0,0,0", "0,2,0,0,0,0,0,0", "doubtful"),
        (IMAGE, RESIZE % "", "nearest", "linear", "doubtful"),
        (
            IMAGE,
            RESIZE.replace("@", "linear") % ', coordinate_transformation_mode="@"',
            "align_corners",
            "pytorch_half_pixel",
            "doubtful",
        ),
        (f"{FILTERED}, bool[1] c", PICKED % 0 + "y = Conv(@, w)", "x", "g", "doubtful"),
        (
            "float[1,1,8] x, float[1,8,4] b, bool[8] c",
            PICKED % 2 + "y = NonMaxSuppression(b, @)",
            "x",
            "g",
            "rejected",
        ),
        ("float[2,9] x, int64[2,2] o", TOP + "y = Add(@, o)", "c", "j", "doubtful"),
        ("float[2,9] x, int64[2,2] o", TOP + "y = Concat<axis=0>(@, i)", "j", "o", "doubtful"),
    ],
)
def test_what_failed_on_real_chips_is_found(findings, inputs, body, good, bad, verdict):
    def verdicts(value):
        text = body.replace("int64[1] {@}", "int64[8] {@}").replace("@", value)
        return [each.verdict for each in findings(inputs, text) if each.node == "y"]

    assert (verdicts(good), verdicts(bad)) == ([], [verdict])


def test_huaweis_own_operators_have_parsers(findings):
    assert (
        findings("float[1,8,1,4] b, float[1,8,2] s", "y = BatchMultiClassNMS(b, s) z = NPUFastGelu(s)") == []
    )
    assert [each.node for each in findings("float[4] x", "y = npu.NPUMish(x)", imports=', "npu": 1')] == [
        "the model"
    ]


def test_a_wide_concat_is_left_for_atc_to_split(findings):
    assert findings("float[4] x", f"y = Concat<axis=0>({', '.join(['x'] * 70)})") == []


def test_the_table_names_only_real_operators_quantities_and_families():
    operators = operator_table().operators
    table = (CHIPS / "operators.toml").read_text()
    huaweis = table[table.index("# Huawei's own") : table.index("[operators.")]
    assert all(onnx.defs.has(name) != bool(re.search(rf"^{name}\b", huaweis, re.M)) for name in operators)
    assert {limit.quantity for each in operators.values() for limit in each.limits} == set(QUANTITIES)
    lists = [names or [] for each in operators.values() for names in (each.fp32, each.int64, each.ai_cpu)]
    assert {name for names in lists for name in names} == {chip.family for chip in all_chips()}


@pytest.mark.parametrize("typed", ["Ascend310B3", "ascend310b3", "310B3", "Ascend 310B3"])
def test_a_chip_is_found_as_people_write_it(typed):
    assert (find_chip(typed).soc, find_chip(typed).clock_mhz) == ("Ascend310B3", 1224)


@pytest.mark.parametrize("typed", ["310B", "Ascend910", ""])
def test_a_chip_is_never_guessed(typed):
    with pytest.raises(InputError, match="Ascend310B1"):
        find_chip(typed)
