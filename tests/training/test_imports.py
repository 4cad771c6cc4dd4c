"""How the modules of `coadapt.training` depend on each other."""

import grimp


def test_no_training_modules_import_each_other_in_a_circle():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph("coadapt", exclude_type_checking_imports=False, cache_dir=None)
    modules = graph.find_descendants("coadapt.training")

    circles = [
        " -> ".join([module, *chain])
        for module in sorted(modules)
        for imported in sorted(graph.find_modules_directly_imported_by(module) & modules)
        if (chain := graph.find_shortest_chain(imported, module))
    ]

    assert "coadapt.training.slots" in modules
    assert circles == []
