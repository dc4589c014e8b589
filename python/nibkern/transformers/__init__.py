"""Runs the models of Hugging Face transformers on nibkern.

Importing this adds the name "nibkern" to transformers' registries of attention, masks, experts and
quantizers. No model uses them until it is given to `apply` or comes from `from_pretrained`.
"""

from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.moe import ExpertsInterface
from transformers.quantizers import register_quantization_config, register_quantizer

from ._attention import attention_forward
from ._common import NAME, FallbackWarning
from ._experts import experts_forward
from ._mask import make_mask
from ._models import apply, from_pretrained
from ._quantizer import NibkernConfig, NibkernQuantizer

__all__ = ["FallbackWarning", "apply", "from_pretrained"]

AttentionInterface.register(NAME, attention_forward)
AttentionMaskInterface.register(NAME, make_mask)
ExpertsInterface.register(NAME, experts_forward)
register_quantization_config(NAME)(NibkernConfig)
register_quantizer(NAME)(NibkernQuantizer)
