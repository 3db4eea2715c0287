"""What a board's page needs to put any two of its entries side by side."""

from typing import Any

from mpc_bench.leaderboard.boards import Board, BoardGroup, Row
from mpc_bench.leaderboard.pairing import paired_keys
from mpc_bench.reports import drawing
from mpc_bench.reports.scores import seed_cells

_FACTS = "GFLOPs", "Parameters", "Inputs", "Origin"


def comparison_of(dataset: BoardGroup, board: Board) -> dict[str, Any]:
    """As compare.js reads it. The entries are in the board's order, and the ranked score is the first."""
    ranking = board.shown[board.ranked_column]
    every = list(dict.fromkeys([ranking, *board.shown, *board.further]))
    lines = [(score, "mean") for score in every] + [(ranking, scope) for scope in board.scopes("groups/")]
    scores = [
        {
            "name": f"{score.name} {scope.partition('/')[2]}".strip(),
            "key": score.key,
            "factor": score.factor,
            "higherIsBetter": score.higher_is_better,
            "isRanked": (score, scope) == lines[0],
            "parts": _parts(board, scope) if score.key in paired_keys(board.rules) else None,
        }
        for score, scope in lines
    ]
    entries = []
    for row in board.rows:
        assert row.entry is not None
        cells = [seed_cells(row.entry.runs, scope, [score])[0] for score, scope in lines]
        entries.append(
            {
                "entry": row.entry.place.stem,
                "name": row.name,
                "scores": [cell.values[0] if cell.values else None for cell in cells],
                "behind": [ranking.factor * bound for bound in row.behind] if row.behind else None,
                "facts": _facts(row),
                "objects": row.entry.objects,
                "completions": {
                    each.id: each.prediction.model_dump()
                    for each in row.entry.completions
                    if each.id in dataset.credits
                },
            }
        )
    colours = {"input": drawing.INPUT, "prediction": drawing.PREDICTION, "truth": drawing.GROUND_TRUTH}
    return {
        "scores": scores,
        "facts": _FACTS,
        "entries": entries,
        "objects": _objects(dataset, board),
        "colours": colours,
    }


def _parts(board: Board, scope: str) -> list[list[str]] | None:
    """The lists of categories whose objects are resampled together."""
    names = [name.partition("/")[2] for name in board.scopes("categories/")]
    if scope != "mean":
        names = [name for name in names if (name in board.unseen) == (scope == "groups/unseen")]
    if not board.rules.has_intervals:
        return None
    return [names] if board.rules.average == "samples" else [[name] for name in names]


def _facts(row: Row) -> list[dict[str, Any]]:
    assert row.entry is not None
    values = row.entry.flops, row.entry.parameters, None, None
    origin = row.implementation.replace("imple", "imple\N{SOFT HYPHEN}")  # too long for a column on a phone
    texts = row.gflops, row.parameters, row.inputs, origin
    return [{"text": text, "value": value} for text, value in zip(texts, values, strict=True)]


def _objects(dataset: BoardGroup, board: Board) -> list[dict[str, Any]]:
    """The inputs and the ground truths, as a verified entry has them if any does."""
    found: dict[str, dict[str, Any]] = {}
    for row in sorted(board.rows, key=lambda row: row.verification is None):
        for each in row.entry.completions if row.entry else ():
            if each.id in dataset.credits:
                clouds = {"partial": each.partial.model_dump(), "groundTruth": each.ground_truth.model_dump()}
                found.setdefault(each.id, {"id": each.id, "credit": dataset.credits[each.id], **clouds})
    return list(found.values())
