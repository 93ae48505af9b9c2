"""Well-known networks as ONNX graphs without weights, from the layer tables of their papers."""

import onnx
import onnx_ir as ir

from kanfif_edge.compiler.inspection.shapes import infer_shapes


class Net:
    """Builds a graph. A tensor is its name; batch normalisation is taken as folded into the convolutions."""

    def __init__(self):
        self.nodes, self.constants, self.channels = [], [], {"x": 3}

    def op(self, kind, *inputs, channels=None, **attributes):
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(kind, inputs, [name], name, **attributes))
        self.channels[name] = channels or (self.channels.get(inputs[0]) if inputs else None)
        return name

    def numbers(self, *values, kind=onnx.TensorProto.INT64):
        self.constants.append(onnx.helper.make_tensor(f"c{len(self.constants)}", kind, [len(values)], values))
        return self.constants[-1].name

    def weight(self, *shape):
        return self.op("ConstantOfShape", self.numbers(*shape))

    def activate(self, x, kind):
        if kind == "Swish":
            return self.op("Mul", x, self.op("Sigmoid", x))
        return self.op(kind, x) if kind else x

    def conv(self, x, width, side=1, stride=1, then="Relu", group=1, pad=None, dilation=1):
        pad = dilation * (side // 2) if pad is None else pad
        weight = self.weight(width, self.channels[x] // group, side, side)
        shape = {"strides": [stride] * 2, "pads": [pad] * 4, "dilations": [dilation] * 2, "group": group}
        return self.activate(self.op("Conv", x, weight, channels=width, **shape), then)

    def depthwise(self, x, side, stride, then="Relu"):
        return self.conv(x, self.channels[x], side, stride, then, group=self.channels[x])

    def pool(self, x, side=2, stride=2, pad=0):
        return self.op(
            "MaxPool", x, kernel_shape=[side] * 2, strides=[stride] * 2, pads=[pad] * 4, ceil_mode=1
        )

    def join(self, *parts):
        return self.op("Concat", *parts, axis=1, channels=sum(self.channels[part] for part in parts))

    def double(self, x):
        scales = self.numbers(1, 1, 2, 2, kind=onnx.TensorProto.FLOAT)
        return self.op("Resize", x, "", scales)

    def dense(self, x, inputs, width):
        return self.op("Gemm", x, self.weight(inputs, width))

    def classes(self, x):
        return self.dense(self.op("Flatten", self.op("GlobalAveragePool", x)), self.channels[x], 1000)


def graph(build, batch, side):
    net = Net()
    outputs = build(net, "x")
    describe = onnx.helper.make_tensor_value_info
    ends = [describe(name, 1, None) for name in ([outputs] if isinstance(outputs, str) else outputs)]
    body = onnx.helper.make_graph(
        net.nodes, "net", [describe("x", 1, [batch, 3, side, side])], ends, net.constants
    )
    model = ir.from_proto(onnx.helper.make_model(body, opset_imports=[onnx.helper.make_opsetid("", 18)]))
    infer_shapes(model)
    return model


def mobilenet_v1(net, x):
    x = net.conv(x, 32, 3, 2)
    for width, stride in zip([64, 128, 128, 256, 256, *[512] * 6, 1024, 1024], "1212121111121"):
        x = net.conv(net.depthwise(x, 3, int(stride)), width)
    return net.classes(x)


def _vgg_stages(net, x, depths):
    for stage, (width, depth) in enumerate(zip((64, 128, 256, 512, 512), depths)):
        x = net.pool(x) if stage else x
        for _ in range(depth):
            x = net.conv(x, width, 3)
        yield x


def vgg16(net, x, depths=(2, 2, 3, 3, 3)):
    x = net.op("Flatten", net.pool(list(_vgg_stages(net, x, depths))[-1]))
    x = net.op("Relu", net.dense(x, 25088, 4096))
    return net.dense(net.op("Relu", net.dense(x, 4096, 4096)), 4096, 1000)


def vgg19(net, x):
    return vgg16(net, x, (2, 2, 4, 4, 4))


def ssd300(net, x):
    *_, fourth, x = _vgg_stages(net, x, (2, 2, 3, 3, 3))
    maps = [fourth, net.conv(net.conv(net.pool(x, 3, 1, 1), 1024, 3, dilation=6), 1024)]
    for width, stride in ((512, 2), (256, 2), (256, 1), (256, 1)):
        maps.append(net.conv(net.conv(maps[-1], width // 2), width, 3, stride, pad=stride - 1))
    outputs = []
    for each in (4, 81):
        heads = [net.conv(x, anchors * each, 3, then="") for x, anchors in zip(maps, (4, 6, 6, 6, 4, 4))]
        rows = [net.op("Transpose", head, perm=[0, 2, 3, 1]) for head in heads]
        outputs.append(net.join(*(net.op("Reshape", x, net.numbers(0, -1, each)) for x in rows)))
    return [outputs[0], net.op("Softmax", outputs[1])]


def unet(net, x):
    skipped = []
    for width in (64, 128, 256, 512, 1024):
        x = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]) if skipped else x
        skipped.append(x := net.conv(net.conv(x, width, 3), width, 3))
    for skip, odd in zip(skipped[-2::-1], (1, 1, 0, 0)):
        width = net.channels[skip]
        x = net.op("ConvTranspose", x, net.weight(2 * width, width, 2, 2), strides=[2, 2], channels=width)
        x = net.op("Pad", x, net.numbers(0, 0, 0, 0, 0, 0, 1, 1)) if odd else x
        x = net.conv(net.conv(net.join(skip, x), width, 3), width, 3)
    return net.conv(x, 1, then="")


def squeezenet(net, x):
    x = net.conv(x, 64, 3, 2, pad=0)
    for place, width in enumerate((16, 16, 32, 32, 48, 48, 64, 64)):
        x = net.conv(net.pool(x, 3) if place in (0, 2, 4) else x, width)
        x = net.join(net.conv(x, 4 * width), net.conv(x, 4 * width, 3))
    return net.op("GlobalAveragePool", net.conv(x, 1000))


def googlenet(net, x):
    x = net.conv(net.conv(net.pool(net.conv(x, 64, 7, 2), 3), 64), 192, 3)
    blocks = [
        *((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64), (192, 96, 208, 16, 48, 64)),
        *((160, 112, 224, 24, 64, 64), (128, 128, 256, 24, 64, 64), (112, 144, 288, 32, 64, 64)),
        *((256, 160, 320, 32, 128, 128), (256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
    ]
    for place, (one, narrow, three, narrower, five, pooled) in enumerate(blocks):
        x = net.pool(x, 3) if place in (0, 2, 7) else x
        branches = [net.conv(net.conv(x, a), b, 3) for a, b in ((narrow, three), (narrower, five))]
        x = net.join(net.conv(x, one), *branches, net.conv(net.pool(x, 3, 1, 1), pooled))
    return net.classes(x)


def _inverted_residuals(net, x, stages, then, excite):
    x = net.conv(x, 32, 3, 2, then)
    for place, (width, count, stride, side) in enumerate(stages):
        for block in range(count):
            narrow = net.channels[x]
            y = net.depthwise(
                net.conv(x, 6 * narrow, then=then) if place else x, side, 1 if block else stride, then
            )
            if excite:
                squeezed = net.conv(net.op("GlobalAveragePool", y), narrow // 4, then=then)
                y = net.op("Mul", y, net.conv(squeezed, net.channels[y], then="Sigmoid"))
            y = net.conv(y, width, then="")
            x = net.op("Add", y, x) if block else y
    return net.classes(net.conv(x, 1280, then=then))


def mobilenet_v2(net, x):
    stages = zip((16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1), [3] * 7)
    return _inverted_residuals(net, x, stages, "Clip", excite=False)


def efficientnet_b0(net, x):
    widths, sides = (16, 24, 40, 80, 112, 192, 320), (3, 3, 5, 3, 5, 5, 3)
    stages = zip(widths, (1, 2, 2, 3, 3, 4, 1), (1, 2, 2, 2, 1, 2, 1), sides)
    return _inverted_residuals(net, x, stages, "Swish", excite=True)


def resnet50(net, x, depths=(3, 4, 6, 3), bottleneck=True):
    x = net.op("MaxPool", net.conv(x, 64, 7, 2), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, depth in zip((64, 128, 256, 512), depths):
        for block in range(depth):
            stride, wide = 2 if width > 64 and not block else 1, 4 * width if bottleneck else width
            y = net.conv(net.conv(x, width) if bottleneck else x, width, 3, stride)
            y = net.conv(y, wide, 1 if bottleneck else 3, then="")
            x = x if net.channels[x] == wide else net.conv(x, wide, 1, stride, "")
            x = net.op("Relu", net.op("Add", y, x))
    return net.classes(x)


def resnet18(net, x):
    return resnet50(net, x, (2, 2, 2, 2), bottleneck=False)


def _leaky(net, x, *layers):
    for layer in layers:
        x = net.conv(x, *layer, then="LeakyRelu")
    return x


def _neck(net, x, width):
    return _leaky(net, x, *[(width,), (2 * width, 3)] * 2, (width,))


def _head(net, x):
    return net.conv(_leaky(net, x, (2 * net.channels[x], 3)), 255, then="")


def yolo_v3(net, x):
    x, maps, outputs = _leaky(net, x, (32, 3)), [], []
    for width, depth in zip((64, 128, 256, 512, 1024), (1, 2, 8, 8, 4)):
        x = _leaky(net, x, (width, 3, 2))
        for _ in range(depth):
            x = net.op("Add", _leaky(net, x, (width // 2,), (width, 3)), x)
        maps.append(x)
    for skip, width in zip(maps[:1:-1], (512, 256, 128)):
        x = _neck(net, net.join(net.double(_leaky(net, x, (width,))), skip) if outputs else x, width)
        outputs.append(_head(net, x))
    return outputs


def yolo_v4(net, x):
    def mish(x, *layer):
        return net.conv(x, *layer, then="Mish")

    x, maps = mish(x, 32, 3), []
    for width, depth in zip((64, 128, 256, 512, 1024), (1, 2, 8, 8, 4)):
        x, half = mish(x, width, 3, 2), max(64, width // 2)
        y = mish(x, half)
        for _ in range(depth):
            y = net.op("Add", mish(mish(y, width // 2), half, 3), y)
        maps.append(x := mish(net.join(mish(y, half), mish(x, half)), width))
    narrowing = ((512,), (1024, 3), (512,))
    x = _leaky(net, x, *narrowing)
    path = [_leaky(net, net.join(x, *(net.pool(x, side, 1, side // 2) for side in (5, 9, 13))), *narrowing)]
    for skip, width in ((maps[3], 256), (maps[2], 128)):
        joined = net.join(_leaky(net, skip, (width,)), net.double(_leaky(net, path[-1], (width,))))
        path.append(x := _neck(net, joined, width))
    outputs = [_head(net, x)]
    for skip, width in ((path[1], 256), (path[0], 512)):
        x = _neck(net, net.join(_leaky(net, x, (width, 3, 2)), skip), width)
        outputs.append(_head(net, x))
    return outputs
