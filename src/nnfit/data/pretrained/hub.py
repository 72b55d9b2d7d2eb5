"""Finding a backbone's files, on the Hugging Face Hub or in a folder, and storing them in a run."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from nnfit.errors import UserError
from nnfit.networks.backbones import library
from nnfit.runs.files import replacing

CONFIG = "config.json"
WEIGHT_FILES = "model*.safetensors*"  # one file, or several and their index
FETCHED = [WEIGHT_FILES, "*.json", "*.txt", "*.model"]  # the last two are vocabularies
LONGEST_WAIT = 86_400  # seconds. The Hub's HTTP client overflows on a timeout of over 24 days

_copies: dict[tuple[str, str], Path] = {}  # this process's latest, by checksum and name


def fetch(name: str, is_for_images: bool) -> Path:
    """The folder of this name, or that of the Hub's model, which is downloaded only once."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if folder.exists() or name.startswith((".", "/", "~")) or name.count("/") > 1:
            raise UserError(f"model.backbone={name} is neither a folder nor a name on the Hub.")
        folder = _download(_timm_id(name) if is_for_images else name)
    if not (folder / CONFIG).is_file():
        raise UserError(f"model.backbone={name} has no {CONFIG}, so it is no saved model.")
    if not _has_weights(folder):
        raise UserError(
            f"model.backbone={name} has no model.safetensors. Other weight files are pickles, "
            "which can run code, and are not read. Convert it, or choose another."
        )
    return folder.absolute()


def checksum(folder: Path) -> str:
    """Of the config and the weights."""
    digests = b""
    for path in _model_files(folder):
        with path.open("rb") as file:
            digests += hashlib.file_digest(file, "sha256").digest()
    return hashlib.sha256(digests).hexdigest()[:32]


def store(source: Path, folder: Path, checksum: str) -> None:
    """Copy the config and the weights. The jobs of a sweep share one copy, through hard links."""
    folder.mkdir(exist_ok=True)
    for path in _model_files(source):
        with replacing(folder / path.name) as draft:
            try:
                os.link(_copies[checksum, path.name], draft)
            except KeyError, OSError:
                shutil.copyfile(path, draft)  # no link, since the user may overwrite their own
        _copies[checksum, path.name] = (folder / path.name).absolute()


def _model_files(folder: Path) -> list[Path]:
    return [folder / CONFIG, *sorted(folder.glob(WEIGHT_FILES))]


def _has_weights(folder: Path) -> bool:
    return any(folder.glob(WEIGHT_FILES))


def _timm_id(name: str) -> str:
    """timm's own names, such as resnet18, stand for one of its models on the Hub."""
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if "/" in name:
        return name
    with suppress(RuntimeError):  # an unknown tag
        if (found := library("timm").models.get_pretrained_cfg(name)) and found.hf_hub_id:
            return found.hf_hub_id
    raise UserError(
        f"model.backbone={name} is neither a folder nor a timm model with pretrained weights. "
        "timm.list_pretrained() lists those."
    )


def _download(name: str) -> Path:
    download = library("huggingface_hub").snapshot_download
    settings = library("huggingface_hub.constants")
    settings.HF_HUB_ETAG_TIMEOUT = min(settings.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT)
    with suppress(OSError, ValueError):
        if _has_weights(
            kept := Path(download(name, allow_patterns=FETCHED, local_files_only=True))
        ):
            return kept
    try:
        return Path(download(name, allow_patterns=FETCHED))
    except Exception as error:  # the client passes on those of its HTTP library
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"model.backbone={name} could not be downloaded: {cause}\nCheck its name and the "
            f"connection, and set HF_TOKEN for a private model. Or run `hf download {name} "
            "--local-dir FOLDER` on another machine, and give model.backbone=FOLDER."
        ) from None
