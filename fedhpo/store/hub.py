"""The files of a Hugging Face model, in a folder or on the hub, read through transformers."""

import contextlib
import functools
import importlib
import logging
import os
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from fedhpo.errors import ConfigError, logger

T = TypeVar("T")
Stamps = tuple[tuple[str, int, int], ...]

_SHOWN_CHARACTERS = 300  # of a library's message


def library(name: str) -> Any:
    """The package `transformers` or `peft`."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ConfigError(
            f"A model of the type @transformers needs {name} ({error}). pip install 'fedhpo[text]'"
        ) from None


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Keep the libraries' notes and progress bars from the terminal."""
    bars = library("transformers").utils.logging
    had_bars = bars.is_progress_bar_enabled()
    levels = {log: log.level for log in map(logging.getLogger, ("transformers", "huggingface_hub"))}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        bars.disable_progress_bar()
        for log in levels:
            log.setLevel(logging.CRITICAL)
        try:
            yield
        finally:
            for log, level in levels.items():
                log.setLevel(level)
            if had_bars:
                bars.enable_progress_bar()


def stamps(name: str) -> Stamps:
    """Differs once the files of a folder do, so that what was read of them can be kept."""
    files = sorted(filter(Path.is_file, Path(name).glob("*"))) if os.path.isdir(name) else []
    return tuple((file.name, file.stat().st_size, file.stat().st_ctime_ns) for file in files)


def fetch(name: str, part: str, load: Callable[..., T]) -> T:
    """What `load`, a `from_pretrained`, reads. Only what is not on this machine is downloaded."""
    place, is_folder = f"model.type: {name}", os.path.isdir(name)
    if os.path.isabs(name) and not is_folder:
        raise ConfigError(f"{place} is no folder. Name one that save_pretrained has written.")
    if is_folder and not os.path.isfile(os.path.join(name, "config.json")):
        raise ConfigError(f"{place} has no config.json. Name a folder of save_pretrained's.")
    read = functools.partial(load, name, trust_remote_code=False)
    with quietly():
        try:
            if not is_folder:
                with contextlib.suppress(Exception):
                    return read(local_files_only=True)
                logger.info("Downloading the %s of %s from the Hugging Face hub.", part, name)
                # Otherwise a thread asks the hub to convert weights of the older format.
                os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
            return read(local_files_only=is_folder)
        except Exception as error:  # each kind of damage raises a type of its own
            raise ConfigError(f"{place}: {_cause(error, part, is_folder)}") from error


def _cause(error: Exception, part: str, is_folder: bool) -> str:
    told = " ".join(str(error).split())
    if "trust_remote_code" in told:
        return "it needs code of its own, which is never run. Build it and pass it as model=."
    if "Weights only load failed" in "".join(traceback.format_exception(error)):  # or in its cause
        return "its weights are a pickle of more than tensors. Save them as safetensors."
    way_out = (
        "Save the model and its tokenizer there with save_pretrained."
        if is_folder
        else "There is no such folder either. Check the name and the connection."
    )
    return f"its {part} cannot be loaded ({told[:_SHOWN_CHARACTERS]}). {way_out}"


def config_of(name: str) -> Any:
    """The model's configuration, with a token to pad with, which a decoder may lack."""
    config = fetch(name, "configuration", library("transformers").AutoConfig.from_pretrained)
    text = config.get_text_config()

    def candidates() -> Iterator[Any]:
        yield getattr(text, "pad_token_id", None)
        with contextlib.suppress(ConfigError):  # rows may come as tokens, without a tokenizer
            yield tokenizer_of(name).pad_token_id
            yield tokenizer_of(name).eos_token_id
        yield getattr(text, "eos_token_id", None)

    known = range(getattr(text, "vocab_size", 0))
    config.pad_token_id = text.pad_token_id = next(
        (token for token in candidates() if isinstance(token, int) and token in known), 0
    )
    return config


def tokenizer_of(name: str) -> Any:
    """The model's tokenizer."""
    return _tokenizer(name, stamps(name))


@functools.lru_cache(maxsize=4)
def _tokenizer(name: str, _: Stamps) -> Any:
    automatic = library("transformers").AutoTokenizer

    def load(*name: str, **options: Any) -> Any:
        tokenizer = automatic.from_pretrained(*name, **options)
        if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:  # made up, for lack of files
            raise FileNotFoundError("there is no vocabulary")
        return tokenizer

    return fetch(name, "tokenizer", load)
