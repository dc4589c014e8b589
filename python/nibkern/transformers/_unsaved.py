"""Packed weights that keep save_pretrained from writing a model that nothing could load.

They refuse for themselves, because any model around them may be the one that is saved. accelerate,
torch.export and load_state_dict all need their state_dict, so only that one caller is refused.
"""

import sys
import traceback

import transformers

from ..pytorch import PackedStack, PackedWeight
from ._common import unsupported


def _is_saving_weights() -> bool:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "save_pretrained":
            model = frame.f_locals.get("self")
            if isinstance(model, transformers.PreTrainedModel):
                # With adapters, it saves only those.
                return not getattr(model, "_hf_peft_config_loaded", False)
    return False


class _Unsaved:
    @property
    def _tied_weights_keys(self) -> None:
        """save_pretrained asks each module before it touches weights, even with a state_dict."""
        if _is_saving_weights():
            advice = "keep its checkpoint, or save it before nibkern.transformers.apply"
            raise unsupported(f"a model with packed weights is not serializable; {advice}")


class UnsavedWeight(_Unsaved, PackedWeight):  # type: ignore[misc, override]
    pass


class UnsavedStack(_Unsaved, PackedStack):  # type: ignore[misc, override]
    pass
