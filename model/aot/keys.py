"""From the keys of published AOT checkpoints to our names."""

import re

# Saved but never read, or (the window index) a constant that we compute.
_UNUSED = re.compile(
    r"patch_wise_id_banks\.3\.|id_norms\.3\.|LSTT\.mask_token|.*\.relative_position_index$"
)

# Every rule that matches is applied, in this order.
_RULES = (
    # Swin
    (r"^encoder\.patch_embed\.proj", "encoder.patch"),
    (r"^encoder\.patch_embed\.norm", "encoder.patch_norm"),
    (r"^encoder\.layers\.(\d)\.blocks\.(\d+)\.(attn\.|mlp\.)?", r"encoder.stages.\1.\2."),
    (r"relative_position_bias_table", "bias_table"),
    (r"^encoder\.layers\.(\d)\.downsample", r"encoder.merges.\1"),
    (r"^encoder\.norm(\d)", r"encoder.norms.\1"),
    # ResNet, and the pyramid's residual blocks
    (r"^encoder\.conv1", "encoder.stem.conv"),
    (r"^encoder\.bn1", "encoder.stem.norm"),
    (r"\.downsample\.1\.|\.gn3\.", ".shortcut.norm."),
    (r"\.downsample\.(0\.)?", ".shortcut.conv."),
    (r"\.conv(\d)\.", r".step\1.conv."),
    (r"\.[bg]n(\d)\.", r".step\1.norm."),
    (r"\.res1\.", ".0."),
    (r"\.res2\.", ".1."),
    # MobileNet, whose first block has no expansion
    (r"^encoder\.features\.0\.", "encoder.stem."),
    (r"^encoder\.features\.18\.", "encoder.head."),
    (r"(features\.1)\.conv\.0\.", r"\1.depthwise."),
    (r"(features\.1)\.conv\.1\.", r"\1.project.conv."),
    (r"(features\.1)\.conv\.2\.", r"\1.project.norm."),
    (r"\.conv\.0\.", ".expand."),
    (r"\.conv\.1\.", ".depthwise."),
    (r"\.conv\.2\.", ".project.conv."),
    (r"\.conv\.3\.", ".project.norm."),
    (r"(stem|head|expand|depthwise)\.0\.", r"\1.conv."),
    (r"(stem|head|expand|depthwise)\.1\.", r"\1.norm."),
    # Blocks
    (r"^MSLSTT\.layers_list\.0|^LSTT\.layers", "blocks"),
    (r"^MSLSTT\.layers_list\.1\.0", "blocks.2"),
    (r"^MSLSTT\.layers_list\.2\.0", "blocks.3"),
    (r"short_term_attn\.relative_emb_k", "local.relative_key"),
    (r"short_term_attn\.relative_emb_v", "local.relative_value"),
    (r"(long|short|self)(_term)?_attn\.dw_conv\.conv", r"\1_mix"),
    (r"(long|short|self)(_term)?_attn\.projection", r"\1_out"),
    (r"self_attn\.linear_", "self_"),
    (r"\.linear_", "."),
    (r"ID_KV\.", "identity."),
    (r"\.(ID|id)_", ".identity_"),
    (r"QV\.", "query_value."),
    (r"QK?\.", "query."),
    (r"_K\.", "_key."),
    (r"V(\d?)\.", r"value\1."),
    (r"U(\d?)\.", r"gate\1."),
    (r"\.linear1", ".expand"),
    (r"\.linear2", ".contract"),
    (r"activation\.gn", "expanded_norm"),
    (r"activation\.conv", "expanded_conv"),
    (r"^(MS)?LSTT\.decoder_norms\.(\d)(\.gn)?", r"block_norms.\2"),
    # Identity banks
    (r"^(patch_wise_id_bank|id_norm)\.", r"\1s.0."),
    (r"^patch_wise_id_banks\.(\d)", r"identity_banks.\1.conv"),
    (r"^id_norms\.(\d)", r"identity_banks.\1.norm"),
    # Decoders
    (r"^encoder_projector", "adapters.0"),
    (r"^decoder\.adapter_16x", "adapters.1"),
    (r"^decoder\.adapter_8x", "adapters.2"),
    (r"^decoder\.adapter_4x", "adapters.3"),
    (r"^decoder\.conv_in|^MSLSTT\.convs_in", "gather"),
    (r"^MSLSTT\.convs_out", "refine"),
    (r"^decoder\.conv_16x", "refine.0"),
    (r"^decoder\.conv_8x", "refine.1"),
    (r"^decoder\.conv_4x", "refine.2"),
    (r"^conv_output1", "finish"),
    (r"^conv_output2|^decoder\.conv_out", "classify"),
    (r"\.gn\.", ".norm."),
)


def our_name(key: str) -> str | None:
    """None for a tensor that no network reads."""
    if _UNUSED.match(key):
        return None
    for pattern, replacement in _RULES:
        key = re.sub(pattern, replacement, key)
    return key
