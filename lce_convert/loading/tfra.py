def use_stock_ops(g, f):
    return []


def load_table_files(s, f):
    pass
