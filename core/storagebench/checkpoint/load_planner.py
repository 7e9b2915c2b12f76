"""A load planner for torch.distributed.checkpoint. Importing this module imports torch."""

from typing import Any

from storagebench.checkpoint.read_items import (
    create_read_items_for_chunk_list,
    torch_parts,
)

_torch = torch_parts()


class LoadPlanner(_torch.DefaultLoadPlanner):  # type: ignore[misc,name-defined]
    """PyTorch's `DefaultLoadPlanner`, with our `create_read_items_for_chunk_list`."""

    def create_local_plan(self) -> Any:
        items = []
        for fqn, value in self.state_dict.items():
            saved = self.metadata.state_dict_metadata.get(fqn)
            is_tensor = hasattr(saved, "chunks")
            if saved is None or (is_tensor and saved.size != getattr(value, "shape", None)):
                # PyTorch decides what a missing key or another size means, and says so.
                return super().create_local_plan()
            if isinstance(value, _torch.DTensor) and value.device_mesh.get_coordinate() is None:
                continue
            if is_tensor:
                chunks = _torch.helpers._create_chunk_list(value)
                items += create_read_items_for_chunk_list(fqn, saved, chunks)
            else:
                items += _torch.helpers._create_read_items(fqn, saved, value)
        return _torch.LoadPlan(items)
