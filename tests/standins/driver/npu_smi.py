"""Stands in for `npu-smi info`."""

import sys

from standin_control import settings

board = settings()
if sys.argv[1:] != ["info"] or board["driver"] == "refuse":
    print("dcmi module initialize failed. ret is -8005")
    sys.exit(187)

name, rule = board["soc"][len("Ascend") :], "+" + "=" * 100 + "+"
sensors = f"{board['power_w']:<13}{board['temperature_c']:<18}15    / 15"
print(f"""{rule.replace("=", "-")}
| {"npu-smi 23.0.rc3":<49}{"Version: 23.0.rc3":<49} |
{rule.replace("=", "-")}
| NPU     Name              | Health          | Power(W)     Temp(C)           Hugepages-Usage(page) |
| Chip    Device            | Bus-Id          | AICore(%)    Memory-Usage(MB)                        |
{rule}""")
for index in range(board["devices"]):
    print(f"""| {index}       {name:<17} | {board["driver"]:<15} | {sensors:<52} |
| 0       0                 | NA              | 0            2166 / 7545                             |
{rule}""")
