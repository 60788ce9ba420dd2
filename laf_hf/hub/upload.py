"""Pushing a model with its own card. Transformers' method would replace the card with a blank one."""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitInfo, HfApi
from huggingface_hub.errors import RemoteEntryNotFoundError

from laf_hf.hub.card import CARD_NAME, write_card
from laf_hf.hub.folder import HELPER_FILES


class Uploads:
    """`push_to_hub` for a class that has `config` and `save_pretrained`."""

    def push_to_hub(
        self: Any,
        repo_id: str,
        *,
        commit_message: str | None = None,
        commit_description: str | None = None,
        private: bool | None = None,
        token: bool | str | None = None,
        revision: str | None = None,
        create_pr: bool = False,
        max_shard_size: int | str | None = "50GB",
        tags: list[str] | None = None,
    ) -> CommitInfo:
        """Upload what `save_pretrained` writes, in one commit. A card that was edited on the Hub stays."""
        api = HfApi(token=token)
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        if revision is not None and not revision.startswith("refs/pr"):
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        if tags:
            self.config.card["tags"] = list(dict.fromkeys([*self.config.card.get("tags", []), *tags]))
        with TemporaryDirectory() as folder:
            self.save_pretrained(folder, max_shard_size=max_shard_size or "50GB")
            with suppress(RemoteEntryNotFoundError):
                shutil.copyfile(api.hf_hub_download(repo_id, CARD_NAME, revision=revision), Path(folder, CARD_NAME))
            write_card(self.config, folder, repo_id)
            return api.upload_folder(
                repo_id=repo_id,
                folder_path=folder,
                commit_message=commit_message or "Upload model",
                commit_description=commit_description,
                revision=revision,
                create_pr=create_pr,
                # A single file left from an earlier push would be loaded in place of new shards, and a
                # helper as if it were this model's.
                delete_patterns=["model*.safetensors", "model.safetensors.index.json", *HELPER_FILES],
            )
