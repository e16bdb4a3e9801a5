"""A MkDocs hook: the README is the site's first page."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme = Path(config.config_file_path).with_name("README.md").read_text("utf-8")
    within = re.sub(r"\[([^]]+)]\((?!docs/)[^)]+\)", r"\1", readme)  # the site has no file outside docs/
    files.append(File.generated(config, "index.md", content=within.replace("](docs/", "](")))
    return files
