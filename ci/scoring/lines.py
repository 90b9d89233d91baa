"""Porting bugs, each one edit of one line. Does the failure name that line?"""

import importlib.util
import sys
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import keras
import numpy as np

import jitconform as jc

from .ported import originals, ports

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Bug:
    model: str
    right: str
    wrong: str
    check: str = "values"


encoder, convnet, recurrent, bert = (partial(Bug, model) for model in ("encoder", "convnet", "recurrent", "bert"))
HALVED = "(lambda y: y / 2 + jax.lax.stop_gradient(y) / 2)"

# fmt: off
BUGS = [
    encoder("nn.LayerNorm(1e-5)", "nn.LayerNorm()"),
    encoder("x @ fused + biases", "x @ fused"),
    encoder("reshape(batch, length, 2, 8).transpose(0, 2, 1, 3)", "reshape(batch, 2, length, 8)"),
    encoder("k.mT / 8**0.5", "k.mT / 16**0.5"),
    encoder("k.mT / 8**0.5", "k.mT"),
    encoder("jnp.tri(length, dtype", "jnp.tri(length, k=1, dtype"),
    encoder("nn.softmax(scores, -1)", "nn.softmax(scores, -2)"),
    encoder("shares @ v", "shares.mT @ v"),
    encoder("mixed.transpose(0, 2, 1, 3).reshape", "mixed.reshape"),
    encoder('reshape(16, 16) + w["attention_output', 'reshape(16, 16).T + w["attention_output'),
    encoder("x = x + attention", "x = normed + attention"),
    encoder("x.var(-1, keepdims=True)", "x.var(-1, keepdims=True, ddof=1)"),
    encoder("variance + 1e-3", "variance + 1e-6"),
    encoder("approximate=False", "approximate=True"),
    encoder("x = x + apply(nn.Dense(16)", "x = apply(nn.Dense(16)"),
    encoder("x.mean(1)", "x[:, 0]"),
    encoder("return nn.softmax(logits)", "return nn.sigmoid(logits)"),
    encoder("mean = x.mean(-1, keepdims=True)", "mean = jax.lax.stop_gradient(x.mean(-1, keepdims=True))", "gradients"),
    encoder("shares @ v", f"{HALVED}(shares) @ v", "gradients"),
    convnet("x / 127.5 - 1", "x / 128 - 1"),
    convnet('2, "SAME"), w, "stem"', '2, 1), w, "stem"'),
    convnet("epsilon=1e-3", "epsilon=1e-5"),
    convnet("nn.leaky_relu(x, 0.3)", "nn.leaky_relu(x)"),
    convnet(".reshape(3, 3, 1, 4)", ".reshape(3, 3, 1, 4)[::-1, ::-1]"),
    convnet("nn.hard_silu(x)", "nn.silu(x)"),
    convnet("count_include_pad=False", "count_include_pad=True"),
    convnet("x.reshape(len(x), -1)", "x.transpose(0, 3, 1, 2).reshape(len(x), -1)"),
    convnet("nn.hard_silu(x)", "x * jax.lax.stop_gradient(nn.hard_sigmoid(x))", "gradients"),
    recurrent("nn.sigmoid(f) * c", "nn.sigmoid(f + 1) * c"),
    recurrent("nn.sigmoid(i) * jnp.tanh(g)", "nn.sigmoid(g) * jnp.tanh(i)"),
    recurrent("nn.sigmoid(o) * jnp.tanh(c)", "nn.sigmoid(o) * c"),
    recurrent("given + h @", "given + c @"),
    recurrent("update, reset = nn.sigmoid(xz + hz)", "update, reset = nn.hard_sigmoid(xz + hz)"),
    recurrent("xh + reset * hh", "reset * (xh + hh)"),
    recurrent("update * h + (1 - update) * candidate", "(1 - update) * h + update * candidate"),
    recurrent('w["gru_cell/bias"][1]', 'w["gru_cell/bias"][0]'),
    recurrent("nn.sigmoid(f) * c", "nn.sigmoid(f) * jax.lax.stop_gradient(c)", "gradients"),
    recurrent("nn.log_softmax(scores)", "nn.softmax(scores)"),
    # These edit a copy of the file in which transformers has Flax's BERT.
    bert("inputs_embeds + token_type_embeddings + position_embeds", "inputs_embeds + position_embeds"),
    bert('position_embeddings(position_ids.astype("i4"))', 'position_embeddings(position_ids.astype("i4") + 1)'),
    bert("word_embeddings(input_ids.astype(\"i4\"))", "word_embeddings(input_ids.astype(\"i4\")) * 384**0.5"),
    bert("            key_states = self.key(hidden_states)", "            key_states = self.query(hidden_states)"),
    bert("query_states = self.query(hidden_states)", "query_states = self.query(hidden_states) * 1.01"),
    bert("                attention_mask > 0,", "                attention_mask >= 0,"),
    bert('"...hqk,...khd->...qhd"', '"...hkq,...khd->...qhd"'),
    bert("attn_output.reshape(attn_output.shape[:2]", "attn_output.mT.reshape(attn_output.shape[:2]"),
    bert("self.LayerNorm(hidden_states + input_tensor)", "self.LayerNorm(hidden_states) + input_tensor"),
    bert("        hidden_states = self.activation(hidden_states)\n        return hidden_states",
         "        hidden_states = nn.gelu(hidden_states)\n        return hidden_states"),
    bert("self.LayerNorm(hidden_states + attention_output)", "self.LayerNorm(hidden_states)"),
    bert("cls_hidden_state = hidden_states[:, 0]", "cls_hidden_state = hidden_states[:, -1]"),
]
# fmt: on


def score(bug: Bug) -> tuple[bool, str]:
    """Whether the right line is named, and the report. A bug that changes nothing stands for the honest twin."""
    module = importlib.import_module("transformers.models.bert.modeling_flax_bert") if bug.model == "bert" else ports
    source = Path(module.__file__).read_text()
    line = source[: source.index(bug.right)].count("\n") + 1
    with TemporaryDirectory() as folder:
        (file := Path(folder, "port.py")).write_text(source.replace(bug.right, bug.wrong, 1))
        spec = importlib.util.spec_from_file_location(f"{module.__name__}_edited", file)
        sys.modules[spec.name] = edited = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(edited)
        report = jc.check(**_options(bug.model, edited), checks=bug.check, frameworks="jax")
    first = report.results[0].first_difference
    places = (f"{first.place.file}:{first.place.line}", first.place.caller) if first and first.place else ("", "")
    # A wrong argument to a helper shows in the helper's line, and the message names the call beside it.
    is_in_helper = places[0] == f"{file}:{ports.apply.__code__.co_firstlineno + 2}" and module is ports
    is_named = places[is_in_helper] == f"{file}:{line}"
    return report.ok if bug.right == bug.wrong else is_named, f"planted at line {line}: {report}"


def twins(bugs: list[Bug]) -> list[Bug]:
    return list(dict.fromkeys(Bug(bug.model, "", "", bug.check) for bug in bugs))


def _options(name: str, edited) -> dict:
    if name != "bert":
        model, weights, args = _original(name)
        return {"tf": model, "jax": partial(getattr(edited, name), weights), "args": args}
    original, port = _pretrained(), edited.FlaxBertModel.from_pretrained(PRETRAINED)
    ids = np.int32([[101, 2023, 2003, 1037, 3231, 102, 0, 0], [101, 1996, 4937, 2938, 2006, 1996, 13523, 102]])
    functions = {"tf": lambda ids, mask: original(ids, mask).to_tuple(), "jax": lambda *x: port(*x).to_tuple()}
    return {**functions, "args": (ids, np.int32(ids > 0))}


@cache
def _original(name: str):
    keras.utils.set_random_seed(0)
    return getattr(originals, name)()


@cache
def _pretrained():
    from transformers import TFBertModel

    return TFBertModel.from_pretrained(PRETRAINED, use_safetensors=True)
