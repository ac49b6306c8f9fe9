"""A job laid out as dask graphs, with nothing computed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from dask.delayed import Delayed
from dask.utils import format_bytes

from sigemd_dask.cpus import using_threads
from sigemd_dask.design import Design, NothingToCompare, Row, refuse_if_nothing_is_left
from sigemd_dask.engine.gathering import Blocks, BlocksInMemory, BlocksOnDisk
from sigemd_dask.engine.memory import PAUSING_SHARE, workers_in_use
from sigemd_dask.engine.passes import Engine
from sigemd_dask.engine.workers import active_client, wait_for_workers
from sigemd_dask.io.inputs import Inputs
from sigemd_dask.methods.common.base import Columns, Findings, Graph, Job
from sigemd_dask.methods.common.sample_use import omission_notes, sample_table
from sigemd_dask.network.vote import GeneNetwork
from sigemd_dask.result import Result
from sigemd_dask.results.distributions import Distributions
from sigemd_dask.results.origin import Origin
from sigemd_dask.results.output import Output
from sigemd_dask.results.record import note_vote
from sigemd_dask.results.table import ROWS_AT_ONCE, BlockTable, TableLayout, consume

BYTES_PER_ROW = 140


@dataclass(frozen=True, repr=False)
class Plan:
    """A run that is laid out but not computed, as `plan` returns it.

    Leaving `with plan(...) as planned:` removes its temporary store, if the input needed one.
    """

    job: Job
    graph: Graph
    layout: TableLayout
    options: dict[str, Any]
    notes: tuple[str, ...]
    outputs: tuple[Output, ...]
    inputs: Inputs
    origin: Origin
    network: GeneNetwork | None
    make_engine: Callable[[], Engine]
    threads: int | None
    # If sample="auto" chose samples: the plan by cells, in case computing shows that no comparison can use them.
    fallback: Callable[[], "Plan"] | None

    @property
    def stages(self) -> tuple[str, ...]:
        """The names of the stages, in order. Each is an attribute that can be computed alone, such as `plan.emd`."""
        return (*self.graph.stages, "table")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "graph" or name not in self.graph.stages:
            raise AttributeError(f"A plan has no attribute {name!r}.")
        return self.graph.stages[name]()

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.graph.stages]

    def __enter__(self) -> "Plan":
        return self

    def __exit__(self, *error: object) -> None:
        """Remove the temporary store, if the input needed one. Garbage collection does so too."""
        self.job.dataset.close()

    def __repr__(self) -> str:
        dataset, design = self.job.dataset, self.job.design
        by_sample = "" if self.options["sample"] is None else f" by {self.options['sample']!r}"
        return (
            f"Plan of {self.options['method']}: {len(design.comparisons):,} comparison(s) of "
            f"{design.n_used:,} cells{by_sample}, {len(dataset.selected_genes):,} genes in "
            f"{len(self.graph.blocks):,} block(s)\nStages: {', '.join(self.stages)}"
        )

    @property
    def table(self) -> Delayed:
        """The finished table: the global correction over every block."""
        engine = self.job.engine
        layout, rows = engine.share("layout", self.layout), engine.share("rows", self.job.design.rows)
        return engine.call("table", _assemble, layout, self.graph.blocks, rows, self.graph.findings)

    def compute(self) -> Result:
        """Run every stage, and write the result to `out` if that was given."""
        with using_threads(self.threads):
            try:
                return self._compute()
            except NothingToCompare:
                if self.fallback is None:
                    raise
            return self.fallback().compute()

    def _compute(self) -> Result:
        blocks, findings = self._fitted()._compute_blocks()
        design = self.job.design
        rows, skipped = _tested_and_skipped(design.rows, findings)
        skipped = [*design.skipped, *skipped]
        result = Result(
            consume(self.layout, blocks, rows)
            if isinstance(blocks, BlocksInMemory)
            else BlockTable(self.layout, blocks, rows),
            comparisons=self._describe(design, rows, findings),
            skipped=_label_frame([row for row, _ in skipped]).assign(reason=[reason for _, reason in skipped]),
            samples=sample_table(design, findings.samples, findings.skipped),
            notes=(*self.notes, *findings.notes, *omission_notes(design, findings.samples, rows)),
            options=self.options,
            details=dict(findings.details) | ({"sample_chosen": True} if self.fallback else {}),
            scale=self.job.dataset.as_given.scale,
            inputs=self.inputs,
            distributions=Distributions.of_job(
                self.job, self.layout.genes, findings.normalization, self.options.get("bin_size"), self.origin
            ),
        )
        if self.network is not None:
            note_vote(result, self.network)
        with self.origin.borrowing(self.job.dataset):
            for output in self.outputs:
                output.write(result)
        return result

    def dry_run(self) -> str:
        """What `compute` would take: blocks, tasks, bytes and memory."""
        engine, dataset = self.job.engine, self.job.dataset
        entries = [int(dataset.survey.entries[genes].sum()) for genes in engine.blocks]
        nothing = dataset.read(dataset.selected_genes[:0])
        size = sum(entries) * (nothing.cells.itemsize + nothing.values.itemsize)
        tasks, spared = engine.count_tasks(self._outputs)
        need, rows = engine.footprint, self._table_rows
        limits = ", ".join(f"{format_bytes(int(need.of(n) / PAUSING_SHARE))} for {n}" for n in (1, 4, 16))
        return "\n".join(
            [
                repr(self).partition("\n")[0],
                f"Entries: {sum(entries):,} ({format_bytes(size)} once decoded), at most {max(entries):,} in a block",
                f"Tasks: {tasks:,}" + (f", of which the checkpoint spares {spared:,}" if spared else ""),
                f"Projected memory: {format_bytes(need.per_process)}, plus {format_bytes(need.per_thread)} a thread",
                f"Least memory limit of a worker: {limits} threads",
                f"Table: {rows:,} rows, about {format_bytes(rows * BYTES_PER_ROW)} if it is loaded whole",
            ]
        )

    def _fitted(self) -> "Plan":
        """A plan does not wait in a cluster's queue, so its blocks may prove too large for the workers that come."""
        if (client := active_client()) is None:
            return self
        wait_for_workers(client)
        need = self.job.engine.footprint
        if need.suits(workers_in_use(need)):
            return self
        job = replace(self.job, engine=self.make_engine())
        return replace(self, job=job, graph=self.layout.method.graph(job))

    @property
    def _table_rows(self) -> int:
        return len(self.job.design.rows) * len(self.layout.genes)

    @cached_property
    def _outputs(self) -> list[Delayed]:
        findings = self.graph.findings
        return [
            *self.graph.blocks,
            findings if isinstance(findings, Delayed) else self.job.engine.share("found", findings),
        ]

    def _compute_blocks(self) -> tuple[Blocks, Findings]:
        engine, found = self.job.engine, []
        # A large table stays on disk if it is likely to be read only in pieces: to be written, or for its markers.
        stays_on_disk = (self.outputs or self.options["pairwise"]) and self._table_rows > ROWS_AT_ONCE
        blocks = BlocksOnDisk(engine.scratch) if stays_on_disk else BlocksInMemory([*map(len, engine.blocks)])

        def receive(position: int, value: Any) -> None:
            if position < len(self.graph.blocks):
                blocks.add(position, value)
            else:
                found.append(value)

        engine.compute(self._outputs, receive, "Testing genes")
        return blocks, found[0]

    def _describe(self, design: Design, rows: list[Row], findings: Findings) -> pd.DataFrame:
        cells_group, cells_reference = design.side_sizes
        facts = {"cells_group": cells_group, "cells_reference": cells_reference, **findings.by_comparison}
        mirror = self.layout.method.mirror(facts)
        numbers, mirrored = [row.comparison for row in rows], [row.mirrored for row in rows]
        return _label_frame(rows).assign(
            **{name: np.where(mirrored, mirror[name][numbers], facts[name][numbers]) for name in facts}
        )


def _assemble(layout: TableLayout, blocks: list[Columns], rows: tuple[Row, ...], findings: Findings) -> pd.DataFrame:
    gathered = BlocksInMemory([columns["neg_log10_p"].shape[1] for columns in blocks])
    for position, columns in enumerate(blocks):
        gathered.add(position, columns)
    return consume(layout, gathered, _tested_and_skipped(rows, findings)[0])


def _tested_and_skipped(rows: tuple[Row, ...], findings: Findings) -> tuple[list[Row], list[tuple[Row, str]]]:
    tested = [row for row in rows if row.comparison not in findings.skipped]
    skipped = [(row, findings.skipped[row.comparison]) for row in rows if row.comparison in findings.skipped]
    refuse_if_nothing_is_left(tested, skipped)
    return tested, skipped


def _label_frame(rows: list[Row]) -> pd.DataFrame:
    names = ["group", "reference", *(["within"] if rows and rows[0].within is not None else [])]
    return pd.DataFrame({name: [getattr(row, name) for row in rows] for name in names})
