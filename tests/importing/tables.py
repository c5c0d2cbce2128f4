"""One small graph as clean tables, and what tests compare of an imported one."""

from tests.graphs import stored_edges

NODES = "id,a,b,label,split\n10,0.5,1,café,train\n20,1.25,-2,thé,val\n30,3,4,café,test\n40,0,0,,\n"
EDGES = "src,dst,w,time\n10,20,0.5,86400000000\n30,20,2,172800000000\n30,30,1.5,0\n"
DATES = "src,dst,w,time\n10,20,0.5,{}\n30,20,2,{}\n30,30,1.5,{}\n"


def facts(graph):
    store = graph._store
    values = [
        store.whole(rows, each.name).tolist()
        for rows in store.row_types
        for each in rows.attributes
    ]
    splits = [store.split(store.nodes, name).tolist() for name in ("train", "val", "test")]
    return (
        graph.node_ids.to_pylist(),
        stored_edges(store),
        values,
        graph.classes,
        store.target(store.nodes).tolist(),
        splits,
    )


def attributes(graph):
    """By name, each in the order of the nodes or of the stored edges."""
    store = graph._store
    return {
        each.name: store.whole(rows, each.name).tolist()
        for rows in store.row_types
        for each in rows.attributes
    }


def named_edges(graph):
    ids = graph.node_ids.to_pylist()
    return sorted((ids[src], ids[dst]) for src, dst in stored_edges(graph._store))
