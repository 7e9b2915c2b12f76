"""How many bits a quantised model spends on each part's weights, and on its KV cache."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from storagebench.models.config import Config, mapping, read_json, shown, whole_number
from storagebench.models.parameters import Part, Role
from storagebench.units import MIB

PLAIN_BITS = 16
_MAX_SCHEME_BYTES = 64 * MIB
# Bits a weight, with its share of the scales, by `quant_method` or ModelOpt's `quant_algo`.
_FORMAT_BITS = {
    **dict.fromkeys(("fp8", "fbgemm_fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "int8"), 8.0),
    **dict.fromkeys(("nvfp4", "nvfp4_awq", "w4a16_nvfp4"), 4.5),
    **dict.fromkeys(("int4_awq", "w4a16_awq", "w4a8_awq"), 4.125),
    **dict.fromkeys(("mxfp4", "fp4"), 4.25),
    "mxfp8": 8.25,
}
_SKIP_LISTS = (
    "ignore",
    "ignored_layers",
    "exclude_modules",
    "modules_to_not_convert",
    "llm_int8_skip_modules",
)
_KV_KEYS = ("kv_cache_scheme", "kv_cache_quant_algo")
_FEED_FORWARD = (Role.DENSE, Role.SHARED_EXPERTS, Role.EXPERTS)
_LINEAR = (Role.ATTENTION, *_FEED_FORWARD)
# Schemes name modules by path, glob or regular expression, and paths differ between families.
# So a name is placed by the words in it: the first of these that matches gives its roles.
_MODULE_WORDS = tuple(
    (re.compile(words), roles)
    for words, roles in (
        (r"vision|visual|audio|projector|patch_merge|mtp|embed|norm|bias|index|conv1d", ()),
        (r"router|gate\W*$|eh_proj|in_proj_[ab]|latent_proj", ()),
        (r"lm_head|^head$", (Role.HEAD,)),
        (r"shared_expert", (Role.SHARED_EXPERTS,)),
        (r"expert", (Role.EXPERTS,)),
        (r"attn|attention|\b(in|out|q|k|v|o|qkv)_proj", (Role.ATTENTION,)),
        (r"(mlp|ffn|feed_forward|moe)\W*$", _FEED_FORWARD),
        (r"(gate|up|down)\W*_proj", (Role.DENSE,)),
        (r"^linear$|layers\W+\d+\W*$", _LINEAR),
    )
)
# The bits of a role in one layer, or in every layer under None.
_Bits = dict[tuple[Role, int | None], float]


class Quantization:
    """The config's `quantization_config`, and ModelOpt's `hf_quant_config.json` beside it."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._scheme = mapping("quantization_config", config.get("quantization_config"))
        stem = config.path.name.removesuffix("config.json")
        if (beside := config.path.with_name(f"{stem}hf_quant_config.json")).is_file():
            document = read_json(beside, _MAX_SCHEME_BYTES)
            self._scheme = mapping("quantization", document.get("quantization")) | self._scheme
        self._scheme |= mapping("quantization", self._scheme.get("quantization"))

    def kv_dtype(self) -> Literal["fp8", "int8"] | None:
        """The cache's element type, where the scheme sets one."""
        for key, value in self._scheme.items():
            if "kv" not in key.lower() or not value or str(value).lower() == "none":
                continue
            name = str(value).lower()
            if isinstance(value, dict):
                prefix = "int" if value.get("type") == "int" else "fp"
                name = f"{prefix}{value.get('num_bits')}".removesuffix(".0")
            if key in _KV_KEYS and name in ("fp8", "int8"):
                return "fp8" if name == "fp8" else "int8"
            self._config.warn(
                f"Its quantisation has a {key[:40]} that is not known, {shown(value)}; "
                "the cache is counted at 16 bits unless a type is given."
            )
        return None

    def weights_bytes(self, parts: Sequence[Part]) -> int | None:
        """The size of the quantised weights. None if the scheme is not understood."""
        try:
            rules = list(self._rules())
        except _UnknownFormat as error:
            self._config.warn(f"Its quantisation is not known ({error}), nor its weights' size.")
            return None
        total_bits = 0.0
        for part in parts:
            keys = ((part.role, part.layer), (part.role, None))
            found = (rule[key] for rule in rules for key in keys if key in rule)
            total_bits += part.parameters * next(found, PLAIN_BITS)
        return int(total_bits / 8)

    def _rules(self) -> Iterator[_Bits]:
        """The rules that give each part's bits, the most specific first."""
        scheme = self._scheme
        method = str(scheme.get("quant_method")).lower()
        if listed := mapping("quantized_layers", scheme.get("quantized_layers")):
            bits: _Bits = {}
            for module, own in listed.items():
                algorithm = mapping("quantized_layers", own).get("quant_algo")
                bits |= self._bits_of([module], _format_bits("quant_algo", algorithm))
            yield bits
            yield self._bits_of(["Linear"], _FORMAT_BITS.get(method, PLAIN_BITS))
            return
        for key in _SKIP_LISTS:
            yield self._bits_of(scheme.get(key), PLAIN_BITS)
        if expert_dtype := self._config.get("expert_dtype"):
            yield {(Role.EXPERTS, None): _format_bits("expert_dtype", expert_dtype)}
        if groups := mapping("config_groups", scheme.get("config_groups")):
            rules = [self._group_rule(mapping("config_groups", group)) for group in groups.values()]
            # A group for every linear module yields to the groups that name theirs.
            yield from sorted(rules, key=lambda rule: all((r, None) in rule for r in _LINEAR))
        elif scheme:
            # MXFP4 is applied to experts alone.
            yield self._bits_of(["experts" if method == "mxfp4" else "Linear"], self._bits(method))

    def _group_rule(self, group: dict[str, Any]) -> _Bits:
        if not (weights := mapping("weights", group.get("weights"))):
            return {}
        bits: float = whole_number("num_bits", weights.get("num_bits"))
        if size := _group_size(weights):
            bits += (8 if weights.get("type") == "float" and size <= 32 else 16) / size
        elif str(self._scheme.get("quant_algo")).lower() in _FORMAT_BITS:
            bits = _format_bits("quant_algo", self._scheme["quant_algo"])
        return self._bits_of(group.get("targets") or ["Linear"], bits)

    def _bits(self, method: str) -> float:
        scheme = self._scheme
        if algorithm := scheme.get("quant_algo"):
            return _format_bits("quant_algo", algorithm)
        if scheme.get("load_in_4bit"):
            # bitsandbytes keeps a scale for every 64 weights: 32 bits, or 8 if quantised again.
            return 4.125 if scheme.get("bnb_4bit_use_double_quant") else 4.5
        if scheme.get("load_in_8bit"):
            return 8
        if (stated := scheme.get("bits")) in (2, 3, 4, 5, 6, 8):
            # As in GPTQ and AWQ, each group has a 16-bit scale and a zero point.
            size = _group_size(scheme)
            return float(stated + ((16 + stated) / size if size else 0))
        return _format_bits("quant_method", method)

    def _bits_of(self, modules: object, bits: float) -> _Bits:
        found: _Bits = {}
        for module in modules if isinstance(modules, list) else ():
            name = str(module)[:200].lower().replace("\\.", ".").replace("[.]", ".")
            roles = next((roles for words, roles in _MODULE_WORDS if words.search(name)), ())
            if roles == _FEED_FORWARD and self._config.switch("enable_moe_block"):
                roles = (Role.DENSE,)
            if roles and re.search(r"layers\.(?!\(?\[0-9\][+*])[(\[]+(\?:)?\[?\d", name):
                self._config.warn(
                    f"Its quantisation picks layers by a pattern that is not read, {shown(module)}."
                )
                continue
            layer = re.search(r"layers\.([0-9]{1,6})", name)
            found |= {(role, int(layer[1]) if layer else None): bits for role in roles}
        return found


class _UnknownFormat(Exception):
    pass


def _format_bits(key: str, name: object) -> float:
    if (bits := _FORMAT_BITS.get(str(name).lower())) is None:
        raise _UnknownFormat(f"{key} {shown(name)}")
    return bits


def _group_size(scheme: dict[str, Any]) -> int:
    """How many weights share a scale; 0 where it is a whole row, which GPTQ writes as -1."""
    size = scheme.get("group_size")
    return 0 if size in (None, -1) else whole_number("group_size", size)
