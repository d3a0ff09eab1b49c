import pytest

from tocsin_trainer.history import ReadOptions, read_history


@pytest.fixture
def read(tmp_path):
    """Reads text or bytes as a file. `labels` may be text too."""

    def read(content, name="export.csv", labels=None, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if labels is not None:
            options["labels"] = tmp_path / "events.csv"
            options["labels"].write_text(labels, encoding="utf-8")
        return read_history([path], ReadOptions(**options))

    return read
