"""The notebook guide, run cell by cell in a real Jupyter kernel."""

import nbclient
import nbformat
from support.manual import DOCS, blocks

CELLS = [block.text for block in blocks(DOCS / "guides" / "notebook.md", "python")]


def outputs_of(cells, folder):
    """What each cell shows when a new kernel has run them all."""
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=folder, timeout=200, extra_arguments=["--HistoryManager.enabled=False"])
    return [
        "\n".join(output.get("text") or output.data.get("text/html", "") for output in cell.outputs)
        for cell in notebook.cells
    ]


def test_it_shows_progress_and_the_result_and_resumes_in_a_new_kernel(tmp_path):
    evolved, evaluated, _ = outputs_of(CELLS, tmp_path)
    [again] = outputs_of(CELLS[:1], tmp_path)

    assert '<progress value="1.000" max="1"></progress> finished' in evolved
    assert "improved on 12 sealed test tasks" in evolved and "<pre>Repeat the text in capitals." in evolved
    assert "improved Repeat the text in capitals." in evaluated
    assert "improved on 8 validation tasks" in evaluated
    assert "already finished" in again and "improved on 12 sealed test tasks" in again


def test_the_proposer_that_reads_its_examples_finds_the_edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = CELLS[0].replace('lambda request: {"prompt.md": "Repeat the text in capitals."}', "propose")

    exec(CELLS[2] + first, names := {})

    assert names["result"].files == {"prompt.md": "Repeat the text. Use capitals."}
