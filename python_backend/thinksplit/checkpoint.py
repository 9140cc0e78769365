"""A model's small files: tokenizer, chat template and configs. Weights are the engine's business.

`tokenizer.json` is read directly, because transformers can rebuild it wrongly from the class name.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from thinksplit.errors import SetupError
from thinksplit.textfile import read_json_object, read_text

_TEMPLATE_FILES = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
}
_SMALL_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    *_TEMPLATE_FILES.values(),
    "chat_template.json",
    "config.json",
    "generation_config.json",
]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    tokenizer: Tokenizer
    special_tokens: dict[str, str]
    """By the names that chat templates use: `bos_token`, `eos_token` and so on."""
    chat_template: str | None
    config: dict[str, Any]
    generation_config: dict[str, Any]
    add_bos_token: bool | None = None
    """What `tokenizer_config.json` says, if it says anything."""

    @classmethod
    def open(cls, model: str | Path, chat_template: str | Path | None = None) -> "Checkpoint":
        """Read a folder or a hub model. `chat_template` is a file that replaces the model's own."""
        folder = find_folder(str(model))
        settings = _optional(folder / "special_tokens_map.json")
        settings |= _optional(folder / "tokenizer_config.json")
        template = read_text(chat_template) if chat_template else _own_template(folder, settings)
        return cls(
            folder=folder,
            tokenizer=_load_tokenizer(folder, model),
            special_tokens=_special_tokens(settings),
            chat_template=template,
            config=read_config(folder),
            generation_config=_optional(folder / "generation_config.json"),
            add_bos_token=settings.get("add_bos_token"),
        )

    @property
    def eos_ids(self) -> tuple[int, ...]:
        """Every end token that the files declare, the tokenizer's own first."""
        own = self.special_tokens.get("eos_token")
        listed = self.generation_config.get("eos_token_id")
        ids = [self.tokenizer.token_to_id(own) if own else None]
        ids += listed if isinstance(listed, list) else [listed]
        return tuple(dict.fromkeys(each for each in ids if isinstance(each, int)))

    @property
    def text_config(self) -> dict[str, Any]:
        """The language model's config, which a vision-language checkpoint nests in its own."""
        return self.config.get("text_config") or self.config.get("llm_config") or self.config

    @property
    def context_length(self) -> int | None:
        """What the architecture allows. A tokenizer's `model_max_length` is often not that."""
        config = self.text_config
        length = config.get("max_position_embeddings") or config.get("n_positions")
        return length if isinstance(length, int) else None


def read_config(folder: Path) -> dict[str, Any]:
    return _optional(folder / "config.json")


def find_folder(model: str) -> Path:
    """The folder itself, or the cache's folder with the small files of a model on the hub."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path.resolve()
    if path.exists() or model.startswith(("/", ".", "~")):
        raise SetupError(f"the model {model!r} is not a folder")

    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class NoBar(tqdm):
        """The hub draws a bar even for files that it has cached."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]

    try:
        return Path(snapshot_download(model, allow_patterns=_SMALL_FILES, tqdm_class=NoBar))
    except Exception as error:  # The hub's errors share no base across its HTTP libraries.
        raise SetupError(
            f"the model {model!r} is neither a folder nor to be had from the Hugging Face hub: "
            f"{_hub_cause(error)}"
        ) from error


def _hub_cause(error: Exception) -> str:
    """The hub's own first line is often a bare status, which is 401 even for a mistyped name."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    if isinstance(error, GatedRepoError):
        return "it is gated; accept its terms on its page there, and set HF_TOKEN"
    if isinstance(error, RepositoryNotFoundError):
        return "check its spelling, or set HF_TOKEN if it is private"
    return str(error).strip().partition("\n")[0]


def _load_tokenizer(folder: Path, model: str | Path) -> Tokenizer:
    path = folder / "tokenizer.json"
    if not path.is_file():
        raise SetupError(f"{model} has no tokenizer.json; name one that has with --tokenizer")
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing more specific.
        raise SetupError(f"{path}: {error}") from None
    # Some files carry their training run's settings, which would cut or pad prompts in silence.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _optional(path: Path) -> dict[str, Any]:
    return read_json_object(path) if path.is_file() else {}


def _special_tokens(settings: dict[str, Any]) -> dict[str, str]:
    tokens = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token")
    }
    return {name: text for name, text in tokens.items() if isinstance(text, str)}


def _own_template(folder: Path, settings: dict[str, Any]) -> str | None:
    named = _named_templates(folder, settings)
    default, for_tools = named.get("default"), named.get("tool_use")
    if not (default and for_tools):
        return default or for_tools
    # As in transformers, requests with tools get the second. Jinja drops a template's last newline.
    for_tools, default = for_tools.removesuffix("\n"), default.removesuffix("\n")
    return f"{{% if tools %}}\n{for_tools}{{%+ else %}}\n{default}{{%+ endif %}}"


def _named_templates(folder: Path, settings: dict[str, Any]) -> dict[str, str]:
    paths = {name: folder / file for name, file in _TEMPLATE_FILES.items()}
    if paths["default"].is_file():
        return {name: read_text(path) for name, path in paths.items() if path.is_file()}
    template = (_optional(folder / "chat_template.json") | settings).get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}
    named = template if isinstance(template, dict) else {"default": template}
    return {name: text for name, text in named.items() if isinstance(text, str)}
