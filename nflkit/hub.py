"""A model's files, from a folder or from the Hugging Face Hub."""

from pathlib import Path

from nflkit.errors import UserError


def fetch(name: str, revision: str | None, *filenames: str) -> Path:
    """The first of these files that the model has."""
    if Path(name).is_absolute():
        for filename in filenames:
            if (Path(name) / filename).is_file():
                return Path(name) / filename
    else:
        import huggingface_hub as hub

        try:
            for filename in filenames:
                if isinstance(cached := hub.try_to_load_from_cache(name, filename, revision=revision), str):
                    return Path(cached)
            for filename in filenames:
                try:
                    return Path(hub.hf_hub_download(name, filename, revision=revision))
                except hub.errors.EntryNotFoundError as error:
                    if isinstance(error, hub.errors.LocalEntryNotFoundError):  # not absent: out of reach
                        raise
        except Exception as error:  # the client's errors share no base class
            raise UserError(
                f"cannot download the model {name} ({type(error).__name__}): check its name and the network,"
                " or give --model a local folder"
            ) from error
    raise UserError(f"the model {name} has no {' or '.join(filenames)}: save it with transformers' save_pretrained")
