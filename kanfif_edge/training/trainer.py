"""A network under training: one epoch at a time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from kanfif_edge.errors import CheckError, InputError
from kanfif_edge.training.batches import Batches, plan_batches
from kanfif_edge.training.family import Family, Validation
from kanfif_edge.training.optimizers import build_optimizer, build_schedule, follow_cosine
from kanfif_edge.training.processes import Processes
from kanfif_edge.training.recipe import Training

_VALIDATION_BATCH = 16  # small enough for a CPU's cache


def side_by_side(network: nn.Module, inputs: list[Tensor]) -> Tensor:
    """The network's outputs as (N, columns)."""
    outputs = network(*inputs)
    parts = (outputs,) if torch.is_tensor(outputs) else outputs
    return torch.cat([part.reshape(len(part), -1) for part in parts], 1)


class Trainer:
    """Trains and validates a network. Each epoch is seeded anew, so resuming needs no generator's state."""

    def __init__(self, family: Family, settings: Training, processes: Processes, workers: int) -> None:
        if min(settings.batch_size, family.sizes["train"]) < processes.count:
            raise InputError(f"A batch has too few samples for {processes.count} processes. Start fewer.")
        self._family, self._settings, self._processes, self._workers = family, settings, processes, workers
        torch.manual_seed(settings.seed)
        self.network = family.build_network().to(processes.device)
        self._optimizer = build_optimizer(self.network, settings)
        self._schedule = build_schedule(self._optimizer, settings)

    def state(self) -> dict[str, Any]:
        """All but the weights, under the authors' keys."""
        return {
            "optimizer_state_dict": self._optimizer.state_dict(),
            "scheduler_state_dict": self._schedule.state_dict(),
        }

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        self.network.load_state_dict(checkpoint["model_state_dict"])
        self._optimizer.load_state_dict(checkpoint["optimizer_state_dict"])
        self._schedule.load_state_dict(checkpoint["scheduler_state_dict"])

    def run_epoch(self, epoch: int) -> tuple[dict[str, float], Validation]:
        """The epoch's row of the history, and its validation."""
        row = {"epoch": epoch, "learning_rate": self._optimizer.param_groups[0]["lr"]}
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            row["train_loss"] = self._fit(epoch)
            outputs, targets = self._validation_outputs()
        with torch.no_grad():
            row["valid_loss"] = float(self._family.loss(outputs, targets))
        if not (math.isfinite(row["train_loss"] + row["valid_loss"]) and outputs.isfinite().all()):
            raise CheckError(
                f"Training diverged in epoch {epoch}: the loss is not finite. Earlier epochs are kept. "
                "Train in another folder with a lower --learning-rate."
            )
        if self._settings.schedule == "plateau":
            self._schedule.step(row["valid_loss"])
        validation = self._family.validate(outputs.cpu().numpy(), targets.cpu().numpy())
        return row | {name: float(score) for name, score in validation.scores.items()}, validation

    def _fit(self, epoch: int) -> float:
        processes, seed = self._processes, (self._settings.seed, epoch)
        order_rng, *process_rngs = np.random.default_rng(seed).spawn(1 + processes.count)
        order = self._family.draw(order_rng)
        whole = plan_batches(order, self._settings.batch_size, processes.count)
        mine = [batch[processes.rank :: processes.count] for batch in whole]
        # Wrapped anew each epoch, because the wrapper regroups its sums after its first step.
        network = processes.parallel(self.network.train())
        torch.manual_seed(process_rngs[processes.rank].integers(2**63))
        stream = Batches(self._family, "train", order, mine, seed).stream(processes.device, self._workers)
        progress = tqdm(
            whole, f"epoch {epoch}", unit="batch", leave=False, disable=None if processes.leads else True
        )
        total = torch.zeros((), dtype=torch.float64, device=processes.device)
        for step, (batch, (inputs, targets)) in enumerate(zip(progress, stream, strict=True)):
            if self._settings.schedule == "cosine":
                follow_cosine(
                    self._optimizer, (epoch - 1 + (step + 0.5) / len(whole)) / self._settings.epochs
                )
            loss = self._family.loss(side_by_side(network, inputs), targets)
            self._optimizer.zero_grad()
            # Shares of a batch may differ by a sample; weighted, they sum to one process's gradient.
            (loss * (len(targets) * processes.count / len(batch))).backward()
            self._optimizer.step()
            total += loss.detach() * len(targets)
        return sum(processes.gather(float(total))) / len(order)

    @torch.no_grad()
    def _validation_outputs(self) -> tuple[Tensor, Tensor]:
        processes, order = self._processes, np.arange(self._family.sizes["valid"])
        processes.share_buffers(self.network.eval())
        whole = plan_batches(order, min(self._settings.batch_size, _VALIDATION_BATCH), 1)
        mine = [
            whole[number] for number in np.array_split(range(len(whole)), processes.count)[processes.rank]
        ]
        batches = Batches(self._family, "valid", order, mine, (self._settings.seed,))
        pairs = [
            (side_by_side(self.network, inputs).cpu(), targets.cpu())
            for inputs, targets in batches.stream(processes.device, self._workers)
        ]
        outputs, targets = zip(*(pair for share in processes.gather(pairs) for pair in share))
        return torch.cat(outputs).to(processes.device), torch.cat(targets).to(processes.device)
