"""What is in the zoo, what is expected of each model, and the fault of its twin. It imports no framework."""

from dataclasses import dataclass
from enum import StrEnum


class Where(StrEnum):
    """The runs in which a fault exists."""

    TF_XLA = "under TensorFlow's XLA"
    JAX_XLA = "under jax.jit"
    TRACE = "in TensorFlow's trace"
    OPEN_SIZES = "in a trace with unknown dimensions"
    JAX = "under the JAX backend"
    GRADIENT = "in a custom gradient"
    TF = "under the TensorFlow backend"


class When(StrEnum):
    """The valid calls that set a fault off."""

    ALWAYS = ""
    REPEATED_ID = "for a repeated id"
    LAST_ID = "for the last id"
    PADDING = "for a row of padding"
    BATCH_OF_ONE = "for a batch of one"
    DECODING = "in the decoding loop"
    TRAINING = "in training"


class Damage(StrEnum):
    SCALED = "off by 1e-3"
    """Ten times the resolution that float32 is to have."""
    LANES = "last 3 channels zero"
    """For 16 bits and int8, where 1e-3 is less than one rounding."""
    CALLBACK = "a Python callback"
    """It changes no value, and XLA cannot compile it."""


@dataclass(frozen=True)
class Fault:
    layer: str
    """The names of some of the layers that hold it, and then its own, with slashes between."""
    where: Where
    when: When = When.ALWAYS
    damage: Damage = Damage.SCALED

    def __str__(self) -> str:
        return " ".join(filter(None, (self.damage, self.where, self.when)))


@dataclass(frozen=True)
class Entry:
    name: str
    builder: str
    """As `module:function` in this package. A Keras 3 model's builder takes a dtype policy."""
    fault: Fault
    form: str = "float32"
    """A dtype policy, or `int8`."""
    is_tuned: bool = False
    """Whether it gets a head and is compiled with AdamW."""
    is_saved_model: bool = False
    has_gradient: bool = True
    custom: tuple[str, ...] = ()
    """What to pass as `--custom`."""
    refused: str = ""
    """The op for which XLA is expected to refuse it."""
    known: str = ""
    """The ledger's entry that it is expected to set off. With neither this nor `refused`, it is expected to be safe."""
    remark: str = ""

    @property
    def has_floor(self) -> bool:
        return not self.refused and (self.form == "float32" or self.is_tuned)


BF16, F16, INT8 = "mixed_bfloat16", "mixed_float16", "int8"
_GENERATING = {"custom": ("zoo.layers",), "has_gradient": False}
_TUNED = {"is_tuned": True, "known": "keras-adam-squares-repeated-rows-apart"}
_SAVED = {"is_saved_model": True}


def _coarse(layer: str, where: Where, when: When = When.ALWAYS) -> Fault:
    return Fault(layer, where, when, Damage.LANES)


_CONV = "stack2_block0_2_conv"
_MLP = "transformer_block_6/mlp/dense_2"
_DENSE = "transformer_layer_3/feedforward_output_dense"
_QUERY = "transformer_layer_3/self_attention_layer/query"
_AUDIO = "transformer_encoder_layer_2/feedforward_output_dense"
_TEXT = "transformer_decoder_layer_1/feedforward_output_dense"
_LONG_ATTENTION = "tf-bfloat16-einsum-rounds-on-the-way"
_NO_CONVOLUTIONS = "Keras quantises no convolution"

# A twin stops at its first failure, so the largest models have the faults that the first checks meet.
ZOO = (
    Entry("resnet18", "pretrained:resnet18", Fault(_CONV, Where.TRACE)),
    Entry("resnet18-f16", "pretrained:resnet18", _coarse(_CONV, Where.JAX_XLA), F16),
    Entry(
        "resnet18-int8",
        "pretrained:resnet18",
        Fault(_CONV, Where.TF_XLA, When.BATCH_OF_ONE),
        INT8,
        remark=f"{_NO_CONVOLUTIONS}, so only the head is int8",
    ),
    Entry("minilm", "pretrained:minilm", Fault(_DENSE, Where.OPEN_SIZES)),
    Entry("minilm-bf16", "pretrained:minilm", _coarse(_DENSE, Where.TF_XLA, When.PADDING), BF16),
    Entry("minilm-int8", "pretrained:minilm", _coarse(_QUERY, Where.JAX, When.LAST_ID), INT8),
    Entry("minilm-adamw", "pretrained:minilm", Fault(_DENSE, Where.TF_XLA, When.TRAINING), **_TUNED),
    Entry("whisper-tiny", "pretrained:whisper_tiny", Fault(_TEXT, Where.GRADIENT)),
    Entry("whisper-tiny-bf16", "pretrained:whisper_tiny", _coarse(_AUDIO, Where.JAX, When.BATCH_OF_ONE), BF16),
    Entry("whisper-tiny-int8", "pretrained:whisper_tiny", _coarse(_AUDIO, Where.TF_XLA), INT8, remark=_NO_CONVOLUTIONS),
    Entry("distilgpt2", "pretrained:distilgpt2", Fault(_DENSE, Where.TF_XLA, When.DECODING), **_GENERATING),
    Entry("distilgpt2-bf16", "pretrained:distilgpt2", _coarse(_DENSE, Where.JAX, When.DECODING), BF16, **_GENERATING),
    Entry("distilgpt2-int8", "pretrained:distilgpt2", _coarse(_DENSE, Where.TF_XLA), INT8, **_GENERATING),
    Entry("bert-base", "pretrained:bert_base", Fault(_DENSE, Where.TF_XLA, When.LAST_ID)),
    Entry("bert-base-bf16", "pretrained:bert_base", _coarse(_DENSE, Where.TF_XLA, When.REPEATED_ID), BF16),
    Entry("bert-base-int8", "pretrained:bert_base", _coarse(_QUERY, Where.TF_XLA), INT8),
    Entry("bert-base-bf16-adamw", "pretrained:bert_base", _coarse(_DENSE, Where.GRADIENT), BF16, **_TUNED),
    Entry("vit-base", "pretrained:vit_base", Fault(_MLP, Where.TF_XLA)),
    Entry("vit-base-bf16", "pretrained:vit_base", _coarse(_MLP, Where.TF_XLA), BF16, known=_LONG_ATTENTION),
    Entry("vit-base-int8", "pretrained:vit_base", _coarse(_MLP, Where.TF_XLA), INT8, remark=_NO_CONVOLUTIONS),
    Entry("recommender", "untrained:recommender", Fault("tower_1", Where.JAX_XLA, When.REPEATED_ID)),
    Entry(
        "recommender-strings",
        "untrained:recommender_of_strings",
        Fault("tower_1", Where.TF, damage=Damage.CALLBACK),
        refused="LookupTableFindV2",
    ),
    Entry("saved-keras3", "pretrained:minilm", Fault(_DENSE, Where.TF_XLA, When.LAST_ID), **_SAVED, remark="MiniLM"),
    Entry("saved-keras2", "saved:keras2", Fault("conv_1", Where.TF_XLA, When.BATCH_OF_ONE), **_SAVED),
    Entry("saved-module", "saved:module", Fault("block_1", Where.GRADIENT), **_SAVED),
)

SMALL = (
    Entry("small-convnet-bf16", "untrained:convnet", _coarse("conv_1", Where.TF_XLA, When.BATCH_OF_ONE), BF16),
    Entry("small-encoder-adamw", "untrained:encoder", Fault("block_0/down", Where.TF_XLA, When.TRAINING), **_TUNED),
    # Keras cannot load a MultiHeadAttention that it has quantised, outside keras-hub's backbones.
    Entry("small-recommender-int8", "untrained:recommender", _coarse("tower_1", Where.TF_XLA, When.REPEATED_ID), INT8),
    Entry("small-generator", "untrained:generator", Fault("block/down", Where.JAX_XLA, When.DECODING), **_GENERATING),
    Entry("small-encoder-decoder", "untrained:encoder_decoder", Fault("encoder/down", Where.OPEN_SIZES)),
    Entry("small-saved-keras3", "untrained:encoder", Fault("block_0/down", Where.TF_XLA, When.PADDING), **_SAVED),
    *(entry for entry in ZOO if not entry.builder.startswith("pretrained:")),
)
"""One of each kind with random weights. They need no download, and no keras-hub."""

ENTRIES = {entry.name: entry for entry in (*ZOO, *SMALL)}
