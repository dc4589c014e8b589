"""Writes the folders beside this file with the packages that own each format. See README.md."""

import importlib.util
import json
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import save_file

HERE = Path(__file__).parent
N, K = 32, 96


def random_weight(rows=N, columns=K):
    """Rows and columns differ in size, so that a misplaced scale changes the values."""
    return torch.randn(rows, columns) * (0.1 + torch.rand(rows, 1)) * (0.1 + torch.rand(columns))


def linear_with(weight):
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False, dtype=weight.dtype)
    linear.weight.data = weight
    return linear


def layer(tensors, name="layer"):
    return {f"{name}.{key}": value for key, value in tensors.items()}


def save(name, settings, tensors, expected, config_name="config.json"):
    folder = HERE / name
    folder.mkdir(exist_ok=True)
    config = {"quantization_config": settings} if config_name == "config.json" else settings
    (folder / config_name).write_text(json.dumps(config, indent=2, default=str) + "\n")
    assert all(value.dtype == torch.float32 for value in expected.values())
    for file, contents in (("model", tensors), ("expected", expected)):
        packed = {key: value.detach().contiguous() for key, value in contents.items()}
        save_file(packed, folder / f"{file}.safetensors")


def skip_package_start(name):
    """The archived packages start by importing parts of transformers that no longer exist."""
    sys.modules.setdefault(name, importlib.util.module_from_spec(importlib.util.find_spec(name)))


def integer_grid(bits, group_size, act_order=False, lowest_zero=0):
    """A weight that lies on a random grid, with its [N, G] scales and zeros and its group index."""
    groups = torch.arange(K, dtype=torch.int32) // (group_size if group_size > 0 else K)
    if act_order:
        groups = groups[torch.randperm(K)]
    shape = (N, int(groups.max()) + 1)
    scales = (0.01 + torch.rand(shape) / 10).half().float()
    zeros = torch.randint(lowest_zero, 2**bits, shape).float()
    codes = torch.randint(0, 2**bits, (N, K))
    return linear_with((codes - zeros[:, groups]) * scales[:, groups]), scales, zeros, groups


def auto_gptq(name, bits, group_size, act_order):
    skip_package_start("auto_gptq")
    from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear

    module = QuantLinear(bits, group_size, K, N, bias=False)
    module.pack(*integer_grid(bits, group_size, act_order, lowest_zero=1))
    values = module(torch.eye(K)).T
    tensors = module.state_dict() | {"scales": module.scales.half()}
    settings = {"bits": bits, "group_size": group_size, "desc_act": act_order, "sym": False}
    save(name, settings, layer(tensors), {"layer.weight": values}, "quantize_config.json")


def gptqmodel(name, bits, group_size, act_order, version):
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization import QuantizeConfig
    from gptqmodel.utils import model

    module = TorchLinear(bits, group_size, False, act_order, in_features=K, out_features=N)
    module.pack_original(*integer_grid(bits, group_size, act_order))
    config = QuantizeConfig(
        bits=bits, group_size=group_size, sym=False, desc_act=act_order, format=version
    )
    if version == "gptq":
        model.convert_gptq_v2_to_v1_format_module(module, config)
    tensors = {key: value.clone() for key, value in module.state_dict().items()}
    if version == "gptq":
        model.convert_gptq_v1_to_v2_format_module(module, bits, torch.int32)
    module.scales = module.scales.float()
    module.post_init()
    # Its "meta" holds paths of the machine that ran it.
    settings = {key: value for key, value in config.to_dict().items() if key != "meta"}
    save(name, settings, layer(tensors), {"layer.weight": module.dequantize_weight().T})


def awq(name):
    skip_package_start("awq")
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm
    from transformers import AwqConfig

    linear, scales, zeros, _ = integer_grid(4, 32)
    module = WQLinear_GEMM.from_linear(linear, 4, 32, scales=scales.T, zeros=zeros.T)
    values = dequantize_gemm(module.qweight, module.qzeros, module.scales.float(), 4, 32)
    settings = AwqConfig(bits=4, group_size=32).to_dict()
    save(name, settings, layer(module.state_dict()), {"layer.weight": values.T})


def calibrate(module):
    """Sets the scales and zero points that compressed-tensors gave a module."""
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    args, weight = module.quantization_scheme.weights, module.weight.data
    rows, columns = {
        "tensor": weight.shape,
        "channel": (1, weight.shape[1]),
        "block": args.block_structure,
    }.get(args.strategy, (1, args.group_size))
    pool = partial(torch.nn.functional.max_pool2d, kernel_size=(rows, columns), ceil_mode=True)
    low, high = -pool(-weight[None])[0], pool(weight[None])[0]
    tensor_scale = None
    if args.strategy == "tensor_group":
        tensor_scale = generate_gparam(weight.min(), weight.max())
        module.weight_global_scale.data = tensor_scale
    scales, zeros = calculate_qparams(low, high, args, global_scale=tensor_scale)
    module.weight_scale.data = scales.reshape(module.weight_scale.shape)
    module.weight_zero_point.data = zeros.reshape(module.weight_zero_point.shape)


def decompress_to_f32(module):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.quantization.lifecycle.forward import dequantize

    scheme, state = module.quantization_scheme, dict(module.state_dict())
    if state["weight_scale"].is_floating_point():
        state["weight_scale"] = state["weight_scale"].float()
    if "weight_global_scale" not in state:
        compressor = BaseCompressor.get_value_from_registry(scheme.format)
        return compressor.decompress(state, scheme)["weight"].float()
    # Its NVFP4 decompressor rounds to bf16, so these are that function's two steps.
    rows, pairs = state["weight_packed"].shape
    levels = unpack_fp4_from_uint8(state["weight_packed"], rows, 2 * pairs, dtype=torch.float32)
    scales, tensor_scale = state["weight_scale"], state["weight_global_scale"]
    return dequantize(levels, scales, args=scheme.weights, global_scale=tensor_scale)


def compressed_tensors(name, *layers):
    """Each layer is its shape, its format and the arguments of its weights."""
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    model, groups = torch.nn.Sequential(), {}
    for i, (shape, stored_as, weights) in enumerate(layers):
        model.add_module(f"layer{i}", linear_with(random_weight(*shape).bfloat16()))
        groups[f"group_{i}"] = {"targets": [f"layer{i}"], "weights": weights, "format": stored_as}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups))
    for module in model:
        calibrate(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    expected = {f"{key}.weight": decompress_to_f32(value) for key, value in model.named_children()}
    save(name, {}, model.state_dict(), expected)
    compressor.update_config(HERE / name)


def compressed_tensors_act_order(name):
    """Needs compressed-tensors 0.12: later versions have no group index."""
    from compressed_tensors.compressors import PackedQuantizationCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig

    linear, scales, _, groups = integer_grid(4, 32, act_order=True)
    args = QuantizationArgs(num_bits=4, group_size=32, actorder="group")
    compressor = PackedQuantizationCompressor()
    given = {"weight_scale": scales, "weight_g_idx": groups}
    tensors = given | compressor.compress_weight(linear.weight.data, scales, args, g_idx=groups)
    group = {"targets": ["Linear"], "weights": args}
    config = QuantizationConfig(config_groups={"group_0": group}, format="pack-quantized")
    expected = {"layer.weight": compressor.decompress_weight(tensors, args)}
    save(name, config.model_dump(), layer(tensors), expected)


def transformers_fp8(name, block, scale_format):
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=block, scale_fmt=scale_format)
    owner = SimpleNamespace(quantization_config=config)
    tensors = Fp8Quantize(owner)._quantize_one("layer.weight", random_weight())
    values = Fp8Dequantize(owner)._dequantize_one(*tensors.values(), output_dtype=torch.float32)
    save(name, config.to_dict(), tensors, {"layer.weight": values})


def modelopt(name, algorithm, config_name):
    if not hasattr(torch.jit, "script"):
        torch.jit.script = lambda function: function
    from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    if algorithm == "NVFP4":
        codes, scale, second = NVFP4QTensor.quantize(random_weight(), 16)
        values = codes.dequantize(scale=scale, double_scale=second, block_sizes={-1: 16})
        tensors = {"weight_scale": scale, "weight_scale_2": second}
    else:
        codes, scale = FP8QTensor.quantize(random_weight())
        values = codes.dequantize(scale=scale)
        tensors = {"weight_scale": scale}
    settings = {"quantization": {"quant_algo": algorithm}}
    if config_name == "config.json":
        settings = convert_hf_quant_config_format(settings)
    tensors["weight"] = codes._quantized_data
    save(name, settings, layer(tensors), {"layer.weight": values}, config_name)


def gpt_oss(name):
    """Any bytes are valid here. One weight has the original's names, and one the export's."""
    from gpt_oss.torch.weights import Checkpoint
    from transformers import Mxfp4Config
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    original, export = "block.0.mlp.mlp1_weight", "experts.down_proj"
    tensors = {}
    for prefix in (f"{original}.", f"{export}_"):
        tensors[f"{prefix}blocks"] = torch.randint(0, 256, (3, 5, 2, 16), dtype=torch.uint8)
        tensors[f"{prefix}scales"] = torch.randint(110, 135, (3, 5, 2), dtype=torch.uint8)
    save(name, {}, tensors, {})
    exported = convert_moe_packed_tensors(tensors[f"{export}_blocks"], tensors[f"{export}_scales"])
    expected = {
        original: Checkpoint(str(HERE / name), torch.device("cpu")).get(original).float(),
        f"{export}.weight": exported.float().transpose(1, 2),
    }
    save(name, Mxfp4Config().to_dict(), tensors, expected)


def packed(shape, **weights):
    return shape, "pack-quantized", {"num_bits": 4} | weights


def fp8(shape, **weights):
    return shape, "float-quantized", {"type": "float"} | weights


def ct(*layers):
    return lambda name: compressed_tensors(name, *layers)


FP4 = {"type": "float", "num_bits": 4}
NVFP4 = FP4 | {"strategy": "tensor_group", "group_size": 16, "scale_dtype": torch.float8_e4m3fn}
MX = {"type": "float", "group_size": 32, "scale_dtype": torch.uint8}
CASES = {
    "autogptq_int4_act_order": partial(auto_gptq, bits=4, group_size=32, act_order=True),
    "autogptq_int8_rows": partial(auto_gptq, bits=8, group_size=-1, act_order=False),
    "gptqmodel_v1_int4": partial(gptqmodel, bits=4, group_size=32, act_order=False, version="gptq"),
    "gptqmodel_v2_int4": partial(
        gptqmodel, bits=4, group_size=64, act_order=False, version="gptq_v2"
    ),
    "gptqmodel_v2_int8_act_order": partial(
        gptqmodel, bits=8, group_size=32, act_order=True, version="gptq_v2"
    ),
    "awq": awq,
    "ct_int4": ct(packed((12, 64), group_size=32), packed((5, 21), strategy="channel")),
    "ct_int4_zeros": ct(
        packed((12, 64), group_size=32, symmetric=False),
        packed((5, 21), strategy="tensor", symmetric=False),
    ),
    "ct_int4_act_order": compressed_tensors_act_order,
    "ct_int8": ct(
        packed((6, 64), num_bits=8, group_size=32, symmetric=False),
        ((5, 21), "int-quantized", {"strategy": "channel", "symmetric": False}),
    ),
    "ct_fp8": ct(
        fp8((5, 21), strategy="tensor"),
        fp8((5, 21), strategy="channel"),
        fp8((130, 131), strategy="block", block_structure=[128, 128]),
    ),
    "ct_nvfp4": ct(((12, 64), "nvfp4-pack-quantized", NVFP4)),
    "ct_mx": ct(((6, 64), "mxfp4-pack-quantized", MX | FP4), ((6, 64), "mxfp8-quantized", MX)),
    "transformers_fp8_blocks": partial(transformers_fp8, block=(16, 32), scale_format="float"),
    "transformers_fp8_e8m0": partial(transformers_fp8, block=(16, 32), scale_format="ue8m0"),
    "transformers_fp8_tensor": partial(transformers_fp8, block=None, scale_format="float"),
    "modelopt_nvfp4": partial(modelopt, algorithm="NVFP4", config_name="config.json"),
    "modelopt_fp8": partial(modelopt, algorithm="FP8", config_name="hf_quant_config.json"),
    "gpt_oss": gpt_oss,
}

if __name__ == "__main__":
    for case in sys.argv[1:] or [case for case in CASES if case != "ct_int4_act_order"]:
        torch.manual_seed(0)
        CASES[case](case)
