def freeze_lookups(graph, log):
    pass
