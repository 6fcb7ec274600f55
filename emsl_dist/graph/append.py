"""Add rows to a stored graph. They are reduced and placed in cells by the graph's own model."""

import hashlib
import warnings
from dataclasses import asdict
from itertools import repeat
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.errors import InputError, StoreError
from emsl_dist.graph import append_stages, stages
from emsl_dist.graph.assembly import ENTRY
from emsl_dist.graph.build import choose_search
from emsl_dist.graph.cells import Cells
from emsl_dist.graph.compatibility import (
    REBUILD,
    RebuildNeeded,
    check_compatible,
    check_unseen,
    column_order,
    n_built,
)
from emsl_dist.graph.copies import Scales
from emsl_dist.graph.pipeline import Arrays, Pipeline
from emsl_dist.graph.plan import Arrivals, Plan
from emsl_dist.graph.recall import EVERY_CELL
from emsl_dist.graph.reduction import Reduction
from emsl_dist.graph.source import Source
from emsl_dist.limits import MAX_ROWS, check_count
from emsl_dist.runtime.claims import claim
from emsl_dist.runtime.preflight import preflight
from emsl_dist.store.commit import ConflictError
from emsl_dist.store.graph_store import FORMAT_VERSION, IDS_PER_PART, BlockSummary, GraphStore
from emsl_dist.store.shuffle import Inbox, inboxes
from emsl_dist.store.writer import StoreWriter

KEPT_VERSIONS = 2
# The cells stay as they were built, so a row's search grows with the graph.
_MOST_GROWTH, _ALWAYS_ALLOWED_ROWS = 10, 50_000
_NOTABLE_GROWTH = 4
# An old row gains only new rows that probe its cell, which finds fewer than its own probes would.
_MORE_PROBES, _USUAL_PROBES = 1.5, 48
# Of the rows that a graph was built from, 5 % lie beyond the reach of their cells.
_NOTABLE_SHARE, _NOTABLE_ROWS = 0.3, 10
# Every reader applies a block's patch, and every append writes it again. Beyond this share of the
# block's size, the block is written anew.
_MOST_PATCH_SHARE = 1 / 8


def append_rows(
    store: GraphStore,
    source: Source,
    ids: np.ndarray | None,
    client: Client | None,
    keep: int = KEPT_VERSIONS,
) -> GraphStore:
    """The store's next version. Its `keep` latest earlier versions stay readable."""
    check_count("keep", keep, 0, MAX_ROWS)
    check_appendable(store, source, ids)
    order = column_order(store, source)
    if order is not None:
        source = Source(source.array[:, order], source.name)
    with claim(client):
        if client:
            preflight(client, [store.data / "zarr.json"])
        return _Append(store, source, client).run(ids, keep)


def check_appendable(store: GraphStore, source: Source, ids: np.ndarray | None) -> None:
    """Refuse all that can be refused without reading the features."""
    check_compatible(store, source)
    if "edges" in store.manifest["settings"]:
        raise InputError(
            "This graph's edges were given, and new rows would have none. Build it again from all "
            "the edges and features, with `emsl graph FEATURES STORE --edges TABLE --overwrite`."
        )
    if not store.has("candidate_rows"):
        raise StoreError(
            f"{store.root} has format 1, which lacks the lists of candidates that adding rows "
            "needs. To migrate, build it once more from its features: `emsl graph FEATURES "
            "NEW_STORE`, or build_graph. The old store goes on working for everything else."
        )
    store.tidy()  # a run that was killed just after its commit is refused below
    n_first, n_rows = n_built(store), store.n_rows + source.n_rows
    if n_rows > (most := min(MAX_ROWS, max(_MOST_GROWTH * n_first, _ALWAYS_ALLOWED_ROWS))):
        raise RebuildNeeded(
            f"This graph was built from {n_first:,} rows and can grow to {most:,}, but would have "
            f"{n_rows:,}. {REBUILD}"
        )
    if ids is not None:
        _check_ids(store, source, ids)
    elif store.manifest["ids"]:
        raise InputError(
            f"The graph's rows have ids, and those of {source.name} have none. Give it a column "
            "of ids (or pass ids= in Python)."
        )


def _check_ids(store: GraphStore, source: Source, ids: np.ndarray) -> None:
    new, repeated = set(ids.tolist()), set[str]()
    for start in range(0, store.n_rows, IDS_PER_PART):
        old = store.read_ids(start, min(start + IDS_PER_PART, store.n_rows))
        repeated |= new.intersection(old.astype(np.dtypes.StringDType(), copy=False).tolist())
    if repeated:
        raise InputError(
            f"The graph already has {len(repeated):,} of the {len(ids):,} ids of {source.name}, "
            f"such as {min(repeated)!r}. "
            + ("Were they added before?" if len(repeated) == len(ids) else "Leave those rows out.")
        )


class _Append(Pipeline):
    def __init__(self, store: GraphStore, source: Source, client: Client | None) -> None:
        super().__init__(source, client)
        self.store = store
        self.model = store.read_model()
        self.cells = Cells.of(self.model)
        self.reduction = Reduction.from_arrays(self.model)
        self.n_rows = store.n_rows + source.n_rows

    def run(self, ids: np.ndarray | None, keep: int) -> GraphStore:
        manifest, checksum = self.store.manifest, self._read()
        additions = manifest.get("additions", [])
        if ids is None and any(added["checksum"] == checksum for added in additions):
            raise InputError(
                f"The rows of {self.source.name} have been added to this graph already. To add "
                "them once more, give them ids."
            )
        fingerprint = hashlib.sha256((manifest["fingerprint"] + checksum).encode()).hexdigest()
        writer = StoreWriter(self.store.root.url, fingerprint, overwrite=True)
        if any((writer.previous or {}).get(key) != manifest[key] for key in ("data", "generation")):
            raise ConflictError(
                f"The graph in {self.store.root} has changed since it was opened. Open it again, "
                "or use the graph that the last `append` returned."
            )
        # Another release may have left scratch files of another form.
        key = hashlib.sha256(f"{FORMAT_VERSION} {fingerprint}".encode()).hexdigest()
        self.scratch = writer.use_scratch(key)
        with writer.attempt():
            self.share_out(self.source, len(self.store.blocks))
            self.once("cells", lambda: asdict(self.cells))
            noticed = self.once("reduce", self._reduce)
            self.warn_of_wild_rows(noticed["wild_rows"], ids)
            self._warn_of_drift(int(noticed["n_beyond"]), int(noticed["n_distinct"]))
            plan = self._plan()
            contents = {
                "blocks": [block._asdict() for block in self._grow(plan, writer)],
                "settings": manifest["settings"] | self._search_record(plan),
                "additions": [*additions, {"n_rows": self.source.n_rows, "checksum": checksum}],
            }
            return writer.extend(self.store, contents, ids, keep)

    def _read(self) -> str:
        """Check every value, and return a hash of them."""
        tasks = repeat((self.source.name, self.reduction, n_built(self.store)))
        reports = list(self.map_source("Reading", append_stages.check_chunk, tasks))
        check_unseen(
            np.sum([counts for _, counts in reports], axis=0), self.source.name, fewest_lost=1
        )
        checksums = [checksum for checksum, _ in reports]
        return hashlib.sha256(repr((self.source.bounds, checksums)).encode()).hexdigest()[:16]

    def _reduce(self) -> Arrays:
        _, noticed = self.reduce(self.reduction, [np.empty(0, int)] * (len(self.source.bounds) - 1))
        chunks = self.assign(0, self.model["cell_reach"].item())
        return noticed | {"n_beyond": np.array(sum(chunk.n_beyond for chunk in chunks))}

    def _warn_of_drift(self, n_beyond: int, n_distinct: int) -> None:
        if n_beyond >= max(_NOTABLE_ROWS, _NOTABLE_SHARE * n_distinct):
            cause = (
                f"The new rows have drifted: {min(n_beyond / n_distinct, 1):.0%} of them lie "
                "where the graph had few, and its reduction and cells may not suit them."
            )
        elif self.n_rows > _NOTABLE_GROWTH * (n_first := n_built(self.store)):
            cause = f"The graph has outgrown the {n_first:,} rows that its cells were made for."
        else:
            return
        warnings.warn(f"{cause} They are added, but a rebuild is better. {REBUILD}", stacklevel=5)

    def _plan(self) -> Plan:
        settings = self.store.manifest["settings"]
        if choose_search(settings["knn"], self.n_rows) == "exact":
            n_probes = EVERY_CELL
        elif settings.get("n_probes") is None:
            n_probes = _USUAL_PROBES
        else:
            n_probes = round(_MORE_PROBES * settings["n_probes"])
        return Plan(
            self.scratch,
            settings["n_neighbors"],
            settings["n_candidates"],
            self.reduction.n_searched,
            self.reduction.n_kept,
            len(self.store.blocks),
            settings["random_state"],
            n_probes,
        )

    def _search_record(self, plan: Plan) -> dict[str, Any]:
        """A graph that outgrows the exact search no longer has its recall."""
        has_outgrown = self.store.manifest["settings"]["search"] == "exact" and plan.n_probes
        return {"search": "auto", "recall": None} if has_outgrown else {}

    def _grow(self, plan: Plan, writer: StoreWriter) -> list[BlockSummary]:
        store = self.store
        arrivals = self.route(self.model["block_of_cell"], plan, store.n_rows)
        invited = self.once("guests", self._invite, plan)
        searched = self.once("search", self._search, arrivals, invited, plan)
        shortlists = inboxes(self.scratch / "shortlists", searched["sent"])
        choices = self.shuffle(
            "merge", "choices", append_stages.merge_block, shortlists, store, plan
        )
        entries = self.shuffle("weigh", "entries", stages.weigh_block, choices, plan)
        return self._write_blocks(arrivals, entries, plan, writer)

    def _write_blocks(
        self, arrivals: list[Arrivals], entries: list[Inbox], plan: Plan, writer: StoreWriter
    ) -> list[BlockSummary]:
        """Patch each block or, where a patch would be too large, write it anew."""
        old = self.store.blocks
        sizes = (block.n_rows * plan.stored.itemsize + 8 * block.n_entries for block in old)
        limits = [int(_MOST_PATCH_SHARE * size) for size in sizes]
        tasks = [(b, arrivals[b], entries[b], self.store, plan, writer) for b in range(len(old))]
        writer.create_patches(plan.n_blocks, max(limits))
        limited = [(*task, limit) for task, limit in zip(tasks, limits, strict=True)]
        blocks = list(self.map("Writing changes", append_stages.patch_block, limited))
        outgrown = [b for b, block in enumerate(blocks) if block is None]
        if outgrown:
            writer.create_blocks(
                plan.n_blocks,
                max(old[b].n_rows + arrivals[b].nodes.count(plan.node) for b in outgrown),
                max(old[b].n_entries + entries[b].count(ENTRY) for b in outgrown),
                plan.stored,
            )
            written = self.map(
                "Writing blocks", append_stages.write_block, [tasks[b] for b in outgrown]
            )
            for b, block in zip(outgrown, written, strict=True):
                blocks[b] = block
        return blocks

    def _invite(self, plan: Plan) -> Arrays:
        """Return where the guests lie, by piece and block, and the blocks that they visit."""
        starts, homes = self.pieces[:-1], self.model["block_of_cell"]
        tasks = [(i, self.store.n_rows + start, homes, plan) for i, start in enumerate(starts)]
        pieces, visits = [], np.zeros((plan.n_blocks, plan.n_blocks), bool)
        for own, marks in self.map("Neighbours: cells", append_stages.invite_piece, tasks):
            pieces.append(own)
            visits |= marks
        return {"pieces": np.stack(pieces), "visits": visits}

    def _search(self, arrivals: list[Arrivals], invited: Arrays, plan: Plan) -> Arrays:
        def search(blocks: list[int], followers: np.ndarray) -> dict[int, append_stages.Searched]:
            guests = (invited["pieces"][:, invited["visits"][:, b]].reshape(-1, 4) for b in blocks)
            tasks = [
                (block, arrivals[block], pieces, followers, scales, self.store, plan)
                for block, pieces in zip(blocks, guests, strict=True)
            ]
            results = self.map("Neighbours: search", append_stages.search_block, tasks)
            return dict(zip(blocks, results, strict=True))

        scales = Scales.of(self.cells)
        results = search(list(range(plan.n_blocks)), np.empty(0, np.int32))
        followers = np.concatenate([result.followers for result in results.values()])
        misled = [b for b, result in results.items() if np.isin(result.gained, followers).any()]
        if misled:
            results |= search(misled, followers)
        return {
            "sent": np.stack([result.sent for result in results.values()]),
            "dirty": np.concatenate([result.dirty for result in results.values()]),
            "n_rows": np.array(self.n_rows),
        }
