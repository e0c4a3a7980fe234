"""A model's files, whether it is a Hugging Face id, a folder or a file in one. No model code is ever run."""

from pathlib import Path

from infersweep.errors import InputError


def local_folder(model: str) -> Path | None:
    path = Path(model).expanduser()
    return path if path.is_dir() else path.parent if path.is_file() else None


def model_file(model: str, name: str) -> Path | None:
    """None if the model has no such file."""
    if folder := local_folder(model):
        return folder / name if (folder / name).is_file() else None
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.GatedRepoError:
        cause = "is gated on Hugging Face. Accept its terms and set HF_TOKEN"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = "is neither a folder here nor a Hugging Face model that you can read. Check the name and HF_TOKEN"
    except OSError:
        cause = f"has no cached {name}, and Hugging Face cannot be reached or does not offer it. Check the network"
    raise InputError(f"{model!r} {cause}, or give a local folder.")
