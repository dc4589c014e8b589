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


def save(name, settings, tensors, expected, config_name="config.json", model=None):
    folder = HERE / name
    folder.mkdir(exist_ok=True)
    config = settings
    if config_name == "config.json":
        config = (model or {}) | {"quantization_config": settings}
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


def auto_round(name, packing, sym):
    """With GPTQ's packing, a second layer has settings of its own."""
    from auto_round.export.export_to_autoround.export import dynamic_import_quant_linear_for_packing
    from transformers import AutoRoundConfig

    grids = {"layer0": (4, 32)} | ({} if "awq" in packing else {"layer1": (8, K)})
    tensors, expected = {}, {}
    for key, (bits, size) in grids.items():
        linear, scales, zeros, _ = integer_grid(bits, size, lowest_zero=1)
        if sym:
            linear.weight.data += ((zeros - 2 ** (bits - 1)) * scales).repeat_interleave(size, 1)
            zeros = torch.full_like(zeros, 2 ** (bits - 1))
        packer = dynamic_import_quant_linear_for_packing(packing, bits, size, sym)
        if "awq" in packing:
            from auto_round.export.export_to_awq.utils import dequantize_gemm

            module = packer.from_linear(linear, bits, size, scales=scales.T, zeros=zeros.T)
            values = dequantize_gemm(module.qweight, module.qzeros, module.scales.float(), 4, size)
        else:
            module = packer(bits, size, K, N, bias=False)
            module.device = "cpu"
            module.pack(linear, scales, zeros, None, device="cpu")
            values = module.float()(torch.eye(K))
        tensors |= layer(module.state_dict() | {"scales": module.scales.half()}, key)
        expected[f"{key}.weight"] = values.T
    extra = {key: {"bits": bits, "group_size": size} for key, (bits, size) in grids.items()}
    config = AutoRoundConfig(4, 32, sym, packing_format=packing, extra_config=extra)
    save(name, config.to_dict(), tensors, expected)


def gptqmodel_fp8(name):
    """Each scale is a power of two, so that dividing by it equals multiplying by its reciprocal."""
    from gptqmodel.nn_modules.qlinear.fp8 import TorchFP8Linear
    from gptqmodel.quantization.config import FP8Config

    blocks = {"weight_scale_method": "block", "weight_block_size": [16, 32]}
    tensors, expected = {}, {}
    for key, (rows, columns), options in (("layer0", (1, K), {}), ("layer1", (16, 32), blocks)):
        weight = torch.rand(N, K) * 896 - 448
        weight[::rows, ::columns] = 448
        steps = 2.0 ** -torch.randint(6, 14, (N // rows, K // columns))
        weight *= torch.kron(steps, torch.ones(rows, columns))
        module = TorchFP8Linear(8, -1, True, False, K, N, **options)
        module.pack_original(linear_with(weight), None, None)
        tensors |= layer(module.state_dict(), key)
        expected[f"{key}.weight"] = module.dequantize_weight(dtype=torch.float32).T
    settings = FP8Config(dynamic={"+:layer1": blocks}).to_dict()
    del settings["meta"]
    save(name, settings, tensors, expected)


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


def transformers_fp8(name, block, scale_format, key="layer.weight", experts=None):
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=block, scale_fmt=scale_format)
    owner = SimpleNamespace(quantization_config=config)
    weight = torch.stack([random_weight() for _ in range(experts)]) if experts else random_weight()
    tensors = Fp8Quantize(owner)._quantize_one(key, weight)
    values = Fp8Dequantize(owner)._dequantize_one(*tensors.values(), output_dtype=torch.float32)
    save(name, config.to_dict(), tensors, {key: values})


def deepseek_v4(name):
    """Blocks of fp8 beside an expert of fp4, for which any bytes are valid."""
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=(16, 32), scale_fmt="ue8m0")
    owner = SimpleNamespace(quantization_config=config)
    exponents = torch.randint(110, 135, (N, K // 32), dtype=torch.uint8)
    layers = {
        "attn.wq": Fp8Quantize(owner)._quantize_one("weight", random_weight()).values(),
        "experts.0.w1": (
            torch.randint(-128, 128, (N, K // 2), dtype=torch.int8),
            exponents.view(torch.float8_e8m0fnu),
        ),
    }
    tensors, expected = {}, {}
    for key, (codes, scale) in layers.items():
        tensors |= layer({"weight": codes, "scale": scale}, key)
        expected[f"{key}.weight"] = Fp8Dequantize(owner)._dequantize_one(
            codes, scale, torch.float32
        )
    save(name, config.to_dict(), tensors, expected, model={"expert_dtype": "fp4"})


def modelopt_layer(algorithm):
    """The tensors of a random layer, and its values."""
    if not hasattr(torch.jit, "script"):
        torch.jit.script = lambda function: function
    from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP8QTensor, NVFP4QTensor

    tensors = {}
    if algorithm == "NVFP4":
        codes, scale, second = NVFP4QTensor.quantize(random_weight(), 16)
        values = codes.dequantize(scale=scale, double_scale=second, block_sizes={-1: 16})
        tensors["weight_scale_2"] = second
    elif algorithm == "FP8_PB_WO":
        blocks = {-1: 16, -2: 16}
        codes, scale = FP8QTensor.quantize(random_weight(), block_sizes=blocks)
        values = codes.dequantize(scale=scale, block_sizes=blocks)
        scale = scale[:, None, :, None]
    else:
        owner = MXFP8QTensor if algorithm == "MXFP8" else FP8QTensor
        codes, scale = owner.quantize(random_weight())
        values = codes.dequantize(scale=scale)
    return tensors | {"weight": codes._quantized_data, "weight_scale": scale}, values


def modelopt(name, algorithm, config_name):
    tensors, values = modelopt_layer(algorithm)
    from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format

    settings = {"quantization": {"quant_algo": algorithm}}
    if config_name == "config.json":
        settings = convert_hf_quant_config_format(settings)
    save(name, settings, layer(tensors), {"layer.weight": values}, config_name)


def modelopt_mixed(name):
    tensors, expected, formats = {}, {}, {}
    for algorithm, size in (("FP8", 0), ("NVFP4", 16), ("FP8_PB_WO", 16), ("MXFP8", 32)):
        key = algorithm.lower()
        stored, expected[f"{key}.weight"] = modelopt_layer(algorithm)
        tensors |= layer(stored, key)
        formats |= layer({"quantization": key, "awq_block_size": size}, key)
    from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
    from modelopt.torch.export.quant_utils import process_layer_quant_config

    settings = {"quantization": process_layer_quant_config(formats)}
    save(name, convert_hf_quant_config_format(settings), tensors, expected)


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
    "gptqmodel_fp8": gptqmodel_fp8,
    "awq": awq,
    "auto_round_gptq": partial(auto_round, packing="auto_round:auto_gptq", sym=True),
    "auto_round_own": partial(auto_round, packing="auto_round", sym=False),
    "auto_round_awq": partial(auto_round, packing="auto_round:auto_awq", sym=False),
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
    "transformers_fp8_experts": partial(
        transformers_fp8, block=(16, 32), scale_format="float", key="experts.down_proj", experts=2
    ),
    "transformers_deepseek_v4": deepseek_v4,
    "modelopt_mixed": modelopt_mixed,
    "modelopt_nvfp4": partial(modelopt, algorithm="NVFP4", config_name="config.json"),
    "modelopt_fp8": partial(modelopt, algorithm="FP8", config_name="hf_quant_config.json"),
    "gpt_oss": gpt_oss,
}

if __name__ == "__main__":
    for case in sys.argv[1:] or [case for case in CASES if case != "ct_int4_act_order"]:
        torch.manual_seed(0)
        CASES[case](case)
