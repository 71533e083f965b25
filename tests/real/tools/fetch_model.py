"""Downloads a SmolLM2 model and writes it as an F16 GGUF file, which llama.cpp can serve.

Usage: fetch_model.py HUB_NAME FOLDER. The files land in FOLDER/NAME, the GGUF as model.gguf.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 that the weights are stored in)
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors.numpy import load_file


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], folder: Path) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(folder / "tokenizer_config.json")["chat_template"])


def interleave_halves(rows: NDArray[Any], heads: int) -> NDArray[Any]:
    """Transformers rotates a head's two halves against each other, llama.cpp its adjacent rows."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def add_weights(writer: gguf.GGUFWriter, config: dict[str, Any], folder: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in load_file(folder / "model.safetensors").items():
        if heads := rotated.get(name.split(".")[-2]):
            weights = interleave_halves(weights, heads)
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if gguf_name is None:
            raise SystemExit(f"{name} is not a tensor of the llama architecture")
        # llama.cpp takes the norms in F32 only.
        writer.add_tensor(gguf_name, weights.astype(np.float16 if weights.ndim > 1 else np.float32))


def main(hub_name: str, models: str) -> None:
    folder = Path(models, hub_name.split("/")[-1])
    wanted = ["*config.json", "tokenizer.json", "special_tokens_map.json", "model.safetensors"]
    snapshot_download(hub_name, local_dir=folder, allow_patterns=wanted)
    config = read_json(folder / "config.json")
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config, folder)
    add_weights(writer, config, folder)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
