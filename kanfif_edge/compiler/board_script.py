"""KAN-FIF with the scaling of its authors' board script at its graph's ends."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.product import register_constants
from kanfif_edge.nets.checkpoint import TrainedModel
from kanfif_edge.tasks.cyclone.board_script import BoardScriptTask
from kanfif_edge.tasks.cyclone.task import CycloneTask


class _Rescaled(nn.Module):
    gain: Tensor
    shift: Tensor

    def __init__(self, network: nn.Module, task: BoardScriptTask) -> None:
        super().__init__()
        self.network, self.outputs = network, task.outputs_to_script.T.tolist()
        gain, shift = torch.from_numpy(task.track_to_model)
        register_constants(self, gain=gain, shift=shift)

    def forward(self, seq_input: Tensor, img_input: Tensor) -> tuple[Tensor, ...]:
        outputs = self.network(seq_input * self.gain + self.shift, img_input)
        return tuple(
            output if (gain, shift) == (1, 0) else output * gain + shift
            for output, (gain, shift) in zip(outputs, self.outputs)
        )


def for_board_script(trained: TrainedModel) -> TrainedModel:
    assert isinstance(trained.task, CycloneTask)  # no other family takes the option
    task = BoardScriptTask(trained.task.ranges)
    return replace(trained, module=_Rescaled(trained.module, task).eval(), task=task)
