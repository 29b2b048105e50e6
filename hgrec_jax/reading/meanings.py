"""A text column of an item table, as vectors from a sentence-embedding model."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hgrec_jax.data.item_table import ItemColumn, ItemTable
from hgrec_jax.errors import HgrecError, import_extra, unknown_name

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def with_meanings(table: ItemTable, embed: str | None, embedder: str | None) -> ItemTable:
    """With one more column, which has the vectors of the column `embed`. A blank cell gets none."""
    if embed is None:
        if embedder is not None:
            raise HgrecError("a sentence model needs a column to read; name it with embed= or --items-embed")
        return table
    with_text = [name for name, column in table.columns.items() if column.kind != "vectors"]
    if embed not in with_text:
        raise unknown_name("column of text in the item table:", embed, with_text)
    table = replace(table, embed=embed, embedder=embedder or EMBEDDER)
    rows, texts = pd.factorize(table.columns[embed].cells)
    vectors = _vectors(texts.tolist(), embedder or EMBEDDER)
    vectors[texts == ""] = np.nan
    column = ItemColumn.of("vectors", vectors[rows])
    return replace(table, columns=table.columns | {str(table.column_of_meanings): column})


def _vectors(texts: list[str], embedder: str) -> np.ndarray:
    library = import_extra("sentence_transformers", "text")
    try:
        model = library.SentenceTransformer(embedder)
    except (OSError, ValueError) as error:
        raise HgrecError(
            f"cannot load the sentence model {embedder!r}; give a model's name on Hugging Face, or a folder "
            "that holds one, with embedder= or --items-embedder"
        ) from error
    return np.array(model.encode(texts, normalize_embeddings=True, show_progress_bar=False), np.float32)
