"""The import linter orders the folders. This holds the files within them to the same rule."""

from graphlib import TopologicalSorter

import grimp


def test_no_files_import_one_another_in_a_circle_even_for_their_types():
    graph = grimp.build_graph("girm", "analysis", "study", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules) > 100
